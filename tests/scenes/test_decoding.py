import errno
import itertools
import shutil
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from ave_env import AVEError, Needle, SceneSource, open_scenes
from ave_env.scenes import MAX_SIDE, RandomCrops, Unlabelled, pack
from ave_env.scenes.files import listing
from ave_env.scenes.generators.collage_of import CollageOf
from ave_env.scenes.images import decode
from ave_env.scenes.loaded.cache import SceneCache
from ave_env.scenes.loaded.scene import load_scene
from ave_env.scenes.packs import reading, writing
from ave_env.scenes.readers import parquet_table
from blobs import Blobs
from forms import write_parquet
from helpers import assert_same, ave, class_folders, noise, png_bytes, save

RGB = np.full((24, 32, 3), (200, 100, 50), np.uint8)
GREY = np.full((24, 32, 3), 100, np.uint8)


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.fromarray(GREY[..., 0]), "JPEG", GREY),
        (Image.fromarray(RGB).convert("CMYK"), "JPEG", RGB),
        (Image.fromarray(RGB).convert("RGBA"), "PNG", RGB),
        (Image.new("RGBA", (32, 24), (0, 0, 0, 155)), "PNG", GREY),  # over white
        (Image.fromarray(RGB).quantize(4), "GIF", RGB),
        (Image.fromarray(np.full((24, 32), 100 * 257, np.uint16)), "PNG", GREY),
        (Image.fromarray(np.full((24, 32), 100 * 257, np.uint16)), "TIFF", GREY),
        (Image.fromarray(RGB), "WEBP", RGB),
    ],
)
def test_any_colour_mode_and_format_reads_rightly_under_any_name(tmp_path, image, kind, expected):
    image.save(tmp_path / "ÉTÉ.JPEG", kind, quality=100) if kind in ("JPEG", "WEBP") else image.save(
        tmp_path / "ÉTÉ.JPEG", kind
    )
    assert np.abs(open_scenes(tmp_path).image(0, 448).astype(int) - expected).max() <= 2


@pytest.mark.parametrize(("name", "options"), [("half.png", {}), ("half.jpg", {}), ("half.jpg", {"progressive": True})])
def test_a_truncated_image_is_named(tmp_path, name, options):
    Image.fromarray(noise(100, 100)).save(file := tmp_path / name, **options)
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(AVEError, match=name):
        open_scenes(tmp_path).image(0, 448)


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"keep_rgb": True}]
)
def test_a_jpeg_has_the_pixels_that_pillow_gives(tmp_path, options):
    Image.fromarray(noise(37, 53)).save(file := tmp_path / "a.jpg", **options)
    assert_same(decode(file, 448), np.asarray(Image.open(file)))


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    data = bytearray(png_bytes(noise(1, 1)))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(AVEError, match="128,000,000 pixels"):
        decode(bytes(data), 448, "huge")


@pytest.mark.parametrize("fit", ["crop", "squash", "pad"])
def test_a_scene_is_reduced_but_never_enlarged(fit):
    source = open_scenes([noise(20, 20), noise(300, 200)])
    assert [load_scene(source, index, 64, fit).pixels.shape for index in (0, 1)] == [(20, 20, 3), (64, 64, 3)]


class Numbered(SceneSource):
    """A billion scenes, each of which shows its own number."""

    def __init__(self):
        self.decoded = []
        self.threads = set()

    def __len__(self):
        return 10**9

    def image(self, index, size):
        self.decoded.append(index)
        self.threads.add(threading.current_thread())
        return np.full((8, 8, 3), index % 251, np.uint8)

    def label(self, index):
        return index % 251


def test_the_cache_is_bounded_decodes_ahead_and_never_mixes_scenes_up():
    envs = gym.make_vec(
        "AVE/ImageNet-v0", 8, data=(source := Numbered()), model=None, budget=4, scene_size=8, cache_bytes=0
    )
    envs.reset(seed=0)
    for _ in range(40):
        seen, _, ended, _, info = envs.step(np.zeros((8, 3)))
        assert not ended.any() or (seen["patches"][:, 0, 0, 0, 0] == info["label"]).all()
    assert len(envs.unwrapped.adapter.setup.cache.pixels) == 16
    assert len(source.decoded) == len(set(source.decoded)) and threading.current_thread() not in source.threads


def test_the_cache_evicts_only_what_is_idle_and_oldest():
    cache = SceneCache(source := Numbered(), 8, "crop", 3, 0, None)
    held = cache.acquire(np.array([1, 1]))
    for index in (2, 3, 2, 4, 2, 1):
        cache.release(cache.acquire(np.array([index])))
    assert source.decoded == [1, 2, 3, 4] and (cache.pixels[held] == 1).all()


def test_a_remembered_listing_notices_a_new_file(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "REMEMBER_FROM", 1)
    first = listing.list_images(class_folders(tmp_path, 2))
    with monkeypatch.context() as patch:
        patch.setattr(listing, "_scan", None)
        assert listing.list_images(tmp_path) == first
    save(tmp_path / "red" / "new.png", noise())
    assert "red/new.png" in listing.list_images(tmp_path).paths()


def test_a_fingerprint_survives_a_copy_but_not_an_edit(tmp_path):
    original = open_scenes(class_folders(tmp_path / "first")).fingerprint()
    copy = shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copy)
    assert open_scenes(copy).fingerprint() == original
    file = copy / "red/red0.png"
    file.write_bytes(file.read_bytes()[::-1])
    assert open_scenes(copy).fingerprint() != original


def test_a_fingerprint_sees_parquet_images_change_places_far_into_the_file(tmp_path):
    first = [noise(200, 200)] * 4
    plain = np.zeros((9, 9, 3), np.uint8)
    prints = set()
    sizes = set()
    for rest in ([plain, plain, *first[:2]], [*first[:2], plain, plain]):
        write_parquet(tmp_path / "a.parquet", first + rest, [0] * 8)
        prints.add(open_scenes(tmp_path).fingerprint())
        sizes.add((tmp_path / "a.parquet").stat().st_size)
    assert (len(prints), len(sizes)) == (2, 1)


def test_small_parquet_data_is_read_once_in_any_order(tmp_path, monkeypatch):
    write_parquet(tmp_path / "a.parquet", [noise(300, 300)] * 40, [0] * 40)
    scenes = open_scenes(tmp_path)
    reads = []
    reopen = parquet_table._open
    monkeypatch.setattr(parquet_table, "_open", lambda file: reads.append(file) or reopen(file))
    for index in (*range(0, 40, 2), *range(1, 40, 2)):
        scenes.image(index, 300)
    assert len(reads) == 20


def test_a_pack_resumes_and_equals_its_source(yolo, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(writing, "SHARD", 3)
    write = writing.write_shard
    out = tmp_path / "pack"
    with monkeypatch.context() as patch:
        patch.setattr(
            writing, "write_shard", lambda path, *rest: write(path, *rest) if path.stem == "000000" else 1 / 0
        )
        with pytest.raises(ZeroDivisionError):
            ave("pack", "--data", yolo, "--out", out)
    with pytest.raises(AVEError, match="only partly packed"):
        open_scenes(out)
    finished = (out / "000000.safetensors").stat().st_mtime_ns
    assert ave("pack", "--data", yolo, "--out", out) == 0
    assert (out / "000000.safetensors").stat().st_mtime_ns == finished
    assert (out / "000000.safetensors").stat().st_mode == (out / "pack.json").stat().st_mode
    ours = open_scenes(out)
    theirs = open_scenes(yolo)
    for index in range(4):
        assert (ours.label(index), ours.name(index)) == (theirs.label(index), theirs.name(index))
        packed_scene, own = (load_scene(source, index, 448, source.fit) for source in (ours, theirs))
        assert_same(packed_scene.pixels, own.pixels)
        assert_same(packed_scene.objects, own.objects, 1e-6)
    assert ave("pack", "--data", yolo, "--out", out, "--size", 16) == 2
    assert "other data or settings" in capsys.readouterr().err
    with pytest.raises(AVEError, match="Unknown fit 'crop'"):
        gym.make("AVE/COCO-v0", data=out, model=None, fit="crop")


def test_a_pack_checks_free_space_first(folders, tmp_path, monkeypatch, capsys):
    usage = writing.shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(writing.shutil, "disk_usage", lambda _: usage)
    assert ave("pack", "--data", folders, "--out", tmp_path / "pack") == 2
    assert "GB free" in capsys.readouterr().err and not (tmp_path / "pack").exists()


def test_a_disk_that_fills_stops_a_pack_with_a_message_and_it_goes_on_later(folders, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(reading, "save_file", full)
        assert ave("pack", "--data", folders, "--out", tmp_path / "pack") == 2
    assert "No space left" in capsys.readouterr().err
    assert ave("pack", "--data", folders, "--out", tmp_path / "pack") == 0


def test_a_pack_begun_under_the_first_limit_on_size_is_finished_as_it_was_begun(tmp_path):
    pack(Blobs(2), tmp_path, 100_000, "keep")
    finished = (tmp_path / "pack.json").read_text()
    (tmp_path / "000000.safetensors").unlink()
    assert ave("pack", "--data", "blobs:Blobs", "--fit", "keep", "--out", tmp_path) == 2  # which has 20 scenes
    pack(Blobs(2), tmp_path, MAX_SIDE, "keep")
    assert (tmp_path / "pack.json").read_text() == finished


class Crowded(Blobs):
    """Its objects are crowds too."""

    crowds = Blobs.objects

    def image(self, index, size):
        return super().image(index, size)[::2]

    def undecided(self, index):
        return [index % 3]


@pytest.mark.parametrize("fit", ["crop", "keep"])
def test_crowds_go_wherever_objects_do(tmp_path, fit):
    pack(Crowded(4), tmp_path, 64, fit)
    for source in (open_scenes(tmp_path), RandomCrops(Crowded(4), 0.5, 0, 1), CollageOf(source=Crowded(4), size=96)):
        for index in range(4):
            scene = load_scene(source, index, 64, fit)
            assert_same(scene.crowds, scene.objects, 1e-6)
            assert list(source.undecided(index)) == [index % 3]
    assert Unlabelled([Crowded()]).crowds(0) is None and not Unlabelled([Crowded()]).undecided(0)


def test_a_users_source_is_squashed_if_it_has_boxes_or_masks():
    boxed = type("Boxed", (Blobs,), {"masks": SceneSource.masks})
    masked = type("Masked", (Blobs,), {"objects": SceneSource.objects})
    told = type("Told", (Blobs,), {"fit": "pad"})
    assert [kind().fit for kind in (boxed, masked, told, Numbered, Needle)] == [
        "squash",
        "squash",
        "pad",
        "crop",
        "crop",
    ]


class Mixing:
    """Each draw has another class, which its pixels show."""

    def __init__(self, side):
        self.side = side
        self.draws = itertools.count()

    def __len__(self):
        return 1

    def __getitem__(self, index):
        label = next(self.draws) % 250
        return np.full((self.side, self.side, 3), label, np.uint8), label


def test_a_data_set_that_augments_gives_pixels_and_a_label_of_one_draw():
    source = open_scenes(Mixing(800))
    scenes = list(ThreadPoolExecutor(3).map(lambda _: load_scene(source, 0, 9999, "crop"), range(6)))
    assert len({scene.label for scene in scenes}) == 6
    for scene in scenes:
        assert scene.pyramid.tile(0)[0, 0, 0] == scene.pyramid.whole(2)[0, 0, 0] == scene.label


def test_an_episode_is_scored_by_the_label_of_its_own_draw():
    source = open_scenes(Mixing(8))
    envs = [gym.make("AVE/ImageNet-v0", data=source, model=None, budget=4, scene_size=8) for _ in range(2)]
    for env in envs * 2:
        env.reset(seed=0)
        seen, *_, info = env.step(np.zeros(3))
        assert seen["patches"][0, 0, 0, 0] == info["label"]


def test_needle_scenes_are_seeded_split_and_as_described():
    train = Needle()
    test = Needle("test")
    assert_same(train.image(5, 128), Needle().image(5, 128))
    assert not {train.image(n, 128).tobytes() for n in range(100)} & {test.image(n, 128).tobytes() for n in range(100)}
    assert np.bincount([test.label(index) for index in range(2000)]).min() > 150
    x, y, width, height, label = test.objects(0)[0] * [128, 128, 128, 128, 1]
    assert (width, height, label) == (8, 8, test.label(0))
    assert_same(test.image(0, 128)[int(y) : int(y) + 8, int(x) : int(x) + 8].mean((0, 1)), [190, 80, 80], 12)
    tiles = np.ptp(Needle(noise=0, distractors=20).image(0, 128), axis=2) > 0
    assert tiles.sum() == 21 * 64
    assert open_scenes("needle:distractors=16, target=0.05") == Needle("val", distractors=16, target=0.05)


def test_one_pass_stays_in_a_few_slots_and_scenes_that_come_again_are_kept():
    decoded = []

    class Counted(SceneSource):
        def __len__(self):
            return 12

        def image(self, index, size):
            decoded.append(index)
            return np.full((8, 8, 3), index, np.uint8)

    cache = SceneCache(Counted(), 8, "crop", 2, 2**20, None)
    slots = []
    for index in list(range(12)) * 4:
        held = cache.acquire(np.array([index]))
        assert (cache.batch(held).image(0) == index).all()
        slots += held.tolist()
        cache.release(held)
    assert set(slots[:12]) == {0, 1} and len(decoded) <= 24
