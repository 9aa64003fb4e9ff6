"""Scenes that are sensed from a pyramid of tiles."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from ave_env import AVEError, Layout, open_scenes
from ave_env.episodes import Setup
from ave_env.scenes import LargeScene, load_scene, pack, reduced
from ave_env.scenes.images import faults
from ave_env.scenes.tiles import cache, open_tiled
from ave_env.scenes.tiles.pyramid import TILE_BYTES, TileFile, shrunk
from ave_env.support import to_numpy
from blobs import Blobs
from helpers import ROOT, TORCH_DEVICES, assert_same, ave, noise, python, save
from large import mosaic, write_repeating, write_tiled

PHOTO = mosaic(1531, 2203)
MOTIF = np.kron(noise(4, 4), np.ones((64, 64, 1), np.uint8))


def sensor(data, fit="keep", resampling="area", **options):
    """A function from boxes (T, 3) to the first scene's patches."""
    source = open_scenes(data, unlabelled=True)
    setup = Setup(source, None, 1, fit=fit, resampling=resampling, **{"scene_size": 100_000} | options)
    slots = setup.cache.acquire(np.array([0]))
    return lambda boxes: to_numpy(setup.patches(slots, Layout.repeat(np.array(boxes), 1)))[0]


def exact(pixels, box, size=16):
    """The mean over each output pixel's footprint, with grey outside. The box is in pixels."""

    def weights(start, length):
        edges = start + box[2] * np.arange(size + 1)[:, None] / size
        return np.diff((edges - np.arange(length)).clip(0, 1), axis=0) / (box[2] / size)

    left, top, side = np.floor(box).astype(int)
    pixels = pixels[top : top + side + 2, left : left + side + 2]
    down = weights(box[1] - top, len(pixels))
    across = weights(box[0] - left, pixels.shape[1])
    return np.einsum("iy,yxc,jx->ijc", down, pixels - 128.0, across, optimize=True) + 128


def random_boxes(count, shape, smallest=16, seed=0):
    rng = np.random.default_rng(seed)
    sides = np.geomspace(smallest, min(shape), count)
    return np.column_stack([rng.random((count, 2)) * (np.array(shape[::-1]) - sides[:, None]), sides])


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    return {
        "array": [PHOTO],
        "flat": write_tiled(folder / "flat.tif", PHOTO, tile=(128, 512)),
        "sub-images": write_tiled(folder / "sub.tif", PHOTO, (1, 2, 3), compression="lzw"),
        "pages, by fours": write_tiled(folder / "pages.tif", PHOTO, (2, 4), (240, 240), pages=True),
    }


@pytest.mark.parametrize("form", ["array", "flat", "sub-images", "pages, by fours"])
def test_patches_agree_with_an_exact_area_resize(forms, form):
    boxes = np.vstack([random_boxes(24, PHOTO.shape[:2]), [0, 0, 2203], [1000, 1000, 1200]])
    patches = sensor(forms[form])(boxes / 2203)
    errors = np.abs(patches - np.stack([exact(PHOTO, box) for box in boxes]))
    assert errors.mean() < 1.5 and errors.mean((1, 2, 3)).max() < 3 and np.percentile(errors, 99) < 12
    assert errors[boxes[:, 2] < 6 * 16].max() <= 1  # which are cut from the image itself


@pytest.mark.parametrize("resampling", ["area", "bilinear"])
@pytest.mark.parametrize("fit", ["keep", "crop", "pad", "squash"])
def test_close_glimpses_are_those_of_the_whole_scene_held_in_memory(fit, resampling):
    scene = PHOTO[:900, :1100]
    boxes = np.vstack([random_boxes(40, (30, 30), 0.3) * [33, 33, 1], [0, 0, 20], [985, 985, 15]]) / 1000
    boxes[:, 2] *= 0.9
    whole = sensor([scene], fit, resampling, scene_size=2048)(boxes)
    assert_same(sensor([scene], fit, resampling)(boxes), whole, 1)


@given(st.floats(0, 1), st.floats(0, 1), st.floats(1, 10), st.sampled_from(["area", "bilinear"]), st.booleans())
def test_no_pixel_outside_a_box_affects_its_patch(tmp_path_factory, x, y, octaves, resampling, stored):
    scene = noise(1030, 1100)
    side = 2**octaves
    left, top = (x, y) * (np.array([1100, 1030]) - side)
    touched = np.s_[int(top) : int(np.ceil(top + side)), int(left) : int(np.ceil(left + side))]
    other = 255 - scene
    other[touched] = scene[touched]
    folder = tmp_path_factory.getbasetemp()
    patches = [
        sensor(write_tiled(folder / "leak.tif", each, (1, 2)) if stored else [each], resampling=resampling)(
            np.array([[left, top, side]]) / 1100
        )
        for each in (scene, other)
    ]
    assert_same(*patches)


def test_levels_that_a_file_lacks_are_made_once_and_without_bias(tmp_path, monkeypatch):
    scene = noise(300, 9000)
    pyramid = load_scene(open_scenes(write_tiled(tmp_path / "a.tif", scene)), 0, 100_000, "keep").pyramid
    top = pyramid.whole(6)
    assert np.abs(top[:4, :140] - shrunk(scene.astype(np.float32), 6)[:4, :140]).max() < 1
    assert abs(top[:4, :140].mean() - scene[:256, :8960].mean()) < 0.1
    monkeypatch.setattr(pyramid.image, "read", None)
    assert_same(pyramid.whole(3), shrunk(scene, 3))


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_a_full_cache_changes_nothing_and_large_and_small_scenes_mix(monkeypatch, device):
    scenes = [PHOTO, noise(40, 60), PHOTO[::-1, :1600], PHOTO[:1000, ::-1], PHOTO[300:, 300:1300]]
    keywords = {"data": scenes, "model": None, "fit": "keep", "min_side": 1 / 200, "resampling": "area", "budget": 16}
    roomy = gym.make_vec("AVE/Photos-v0", 2, **keywords)
    monkeypatch.setattr(cache, "LEAST_BYTES", 10 * TILE_BYTES)
    tight = gym.make_vec("AVE/Photos-v0", 2, cache_bytes=0, tensors=True, device=device, **keywords)
    assert_same(roomy.reset(seed=0)[0], tight.reset(seed=0)[0])
    for actions in np.random.default_rng(0).uniform(-1, 1, (40, 2, 3)):
        assert_same(roomy.step(actions)[0], tight.step(actions)[0], 1)
    held = tight.unwrapped.adapter.setup.cache
    assert len(held.scenes) < len(scenes) and np.count_nonzero(held.tiles.tiles.tables) < 10


def test_scene_size_bounds_a_pyramid_and_its_overview_has_the_scenes_shape(forms):
    for form, shape in (("array", (1459, 2100)), ("sub-images", (766, 1102))):
        scene = load_scene(open_scenes(forms[form]), 0, 2100, "keep")
        assert scene.pyramid.shape == shape and scene.picture.shape == (534, 768, 3)
        assert np.abs(scene.picture - reduced(PHOTO, 534, 768).astype(int)).mean() < 4
    assert not isinstance(load_scene(open_scenes([PHOTO]), 0, 4096, "crop"), LargeScene)


def test_a_slide_and_a_pyramid_by_another_writer_have_their_levels_found(tmp_path):
    import pyvips

    pyvips.Image.new_from_array(PHOTO).tiffsave(str(tmp_path / "a.tif"), tile=True, pyramid=True, compression="jpeg")
    assert open_tiled(tmp_path / "a.tif").levels[:4] == (0, 1, 2, 3)
    with tifffile.TiffWriter(tmp_path / "b.svs") as tiff:  # Aperio's order: the image, a thumbnail, levels, the label
        for step, tile, about in ((1, (240, 240), ""), (8, None, ""), (4, (240, 240), ""), (9, None, "\nlabel")):
            tiff.write(PHOTO[::step, ::step], tile=tile, description=f"Aperio Image Library{about}", metadata=None)
    assert open_tiled(tmp_path / "b.svs").levels == (0, 2)
    assert open_scenes(tmp_path / "b.svs").image(0, 300).shape == (383, 551, 3)


CAPPED = """
import resource, sys, gymnasium, numpy as np, ave_env
from ave_env import AVEError
def play(path, **keywords):
    env = gymnasium.make("AVE/Photos-v0", data=path, model=None, fit="keep", resampling="area", **keywords)
    env.reset()
    return [env.step(np.array(action))[0]["patches"][:8] for action in ([0, 0, -1], [1, 1, 1])][-1]
np.save(sys.argv[1] + ".npy", play(sys.argv[1], min_side=16 / 50_000))
play(sys.argv[1])
for path in sys.argv[2:]:
    for size in (448, 100_000):
        try:
            play(path, scene_size=size)
        except AVEError as error:
            print(error)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(not (ROOT / "/proc/self/status").exists(), reason="needs Linux, to read the peak of memory")
def test_a_50000_px_tiff_is_seen_to_its_last_pixel_and_broken_ones_are_refused_in_little_memory(tmp_path):
    whole = write_repeating(tmp_path / "whole.tif", 50_000, MOTIF)
    data = whole.read_bytes()
    (tmp_path / "half.tif").write_bytes(data[: len(data) // 3])
    with tifffile.TiffFile(whole) as tiff:
        (tmp_path / "levels.tif").write_bytes(data[: tiff.series[0].levels[2].keyframe.offset])
    with tifffile.TiffFile(shutil.copy(whole, tmp_path / "wide.tif"), mode="r+") as tiff:
        tiff.pages.first.tags["ImageWidth"].overwrite(1_000_001)
    broken = {"half": "truncated", "levels": "truncated", "wide": "limit is 1,000,000"}
    *messages, peak = python("-c", CAPPED, whole, *(tmp_path / f"{name}.tif" for name in broken)).splitlines()
    for (name, cause), message in zip([each for each in broken.items() for _ in range(2)], messages, strict=True):
        assert f"{name}.tif" in message and cause in message
    assert int(peak) < 2**20
    patches = np.load(f"{whole}.npy")
    assert np.abs(patches[:4] - MOTIF.mean((0, 1))).max() < 3
    corner = np.arange(50_000 - 32, 50_000) % 256
    assert_same(np.vstack([np.hstack(patches[4:6]), np.hstack(patches[6:])]), MOTIF[corner[:, None], corner])


def test_a_slide_at_the_limit_is_seen_whole_and_to_its_last_pixel(tmp_path):
    path = write_repeating(tmp_path / "long.tif", 1_000_000, MOTIF, height=4096)
    near, far = sensor(path, scene_size=1_000_000)([[0.999984, 0, 16e-6], [0.5, 0, 0.004096]])
    assert_same(near, MOTIF[:16, 48:64], 1)  # 999,984 is 48 past a multiple of 256
    assert np.abs(far - MOTIF.mean((0, 1))).mean() < 1
    assert load_scene(open_scenes(path), 0, 1_000_000, "keep").picture.shape == (3, 768, 3)


def test_tiles_on_disk_survive_a_fork_and_a_read_only_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AVE_CACHE", str(tmp_path / "file" / "cache"))
    tiles = TileFile()
    tiles.put(7, noise(256, 256, 7))
    with monkeypatch.context() as patch:
        patch.setattr("os.getpid", lambda: -1)
        tiles.put(2, noise(256, 256, 2))
    tiles.put(900, noise(256, 256, 900))
    for number in (2, 7, 900):
        assert_same(tiles.get(number), noise(256, 256, number))


def test_a_tile_that_is_damaged_is_named_when_it_is_read_and_the_rest_still_serve(tmp_path):
    path = write_tiled(tmp_path / "a.tif", PHOTO, compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages.first.dataoffsets[0] + 99)
        file.write(bytes(99))
    sense = sensor(path)
    boxes = np.array([[0, 0, 16], [512, 512, 16]]) / 2203
    with pytest.raises(AVEError, match=r"Can't read .*a\.tif"):
        sense(boxes)
    assert_same(sense(boxes[1:])[0], PHOTO[512:528, 512:528])


def test_pack_streams_an_image_that_is_too_large_to_open_into_a_pyramid(tmp_path, monkeypatch, capsys):
    save(tmp_path / "in" / "a.png", PHOTO)
    save(tmp_path / "in" / "b.png", PHOTO[:30, :50])
    save(tmp_path / "in" / "c.png", PHOTO[:900, :800])
    monkeypatch.setattr(faults, "MAX_PIXELS", 10**6)
    with pytest.raises(AVEError, match="ave pack --fit keep"):
        sensor(tmp_path / "in")
    out = tmp_path / "pack"
    assert ave("pack", "--data", tmp_path / "in", "--fit", "keep", "--out", out) == 0
    assert {path.name for path in out.glob("*.tif")} == {"00000000.tif", "00000002.tif"}
    packed = open_scenes(out)
    assert json.loads((out / "pack.json").read_text())["format"] == 3 and packed.tiled(0).levels == (0, 1, 2, 3, 4)
    assert_same(load_scene(packed, 0, 100_000, "keep").pyramid.whole(0), PHOTO)
    assert_same(load_scene(packed, 1, 100_000, "keep").picture, PHOTO[:30, :50])
    assert load_scene(packed, 2, 450, "keep").picture.shape == (450, 400, 3)
    (out / "00000002.tif").unlink()
    with pytest.raises(AVEError, match=r"00000002\.tif is missing"):
        packed.image(2, 448)
    (tmp_path / "cut.png").write_bytes((tmp_path / "in" / "a.png").read_bytes()[:2_000_000])
    assert ave("pack", "--data", tmp_path / "cut.png", "--fit", "keep", "--out", tmp_path / "other") == 2
    assert "cut.png" in capsys.readouterr().err and not list((tmp_path / "other").glob("*.tif"))


@pytest.mark.parametrize(("fit", "size", "zoom"), [("keep", 448, 1), ("keep", 9999, 20), ("crop", 9999, 20)])
def test_objects_and_masks_keep_their_places_through_a_pack(tmp_path, fit, size, zoom):
    class Wide(Blobs):
        def image(self, index, size):
            return super().image(index, size)[::2].repeat(zoom, 0).repeat(zoom, 1)

    pack(Wide(3), tmp_path, size, fit)
    for index in range(3):
        ours, own = (load_scene(source, index, size, fit) for source in (open_scenes(tmp_path), Wide(3)))
        assert ours.extent == own.extent and (ours.masks(16) != own.masks(16)).mean() < 0.02
        assert_same(ours.objects, own.objects, 1e-6)
        assert_same(ours.pixels, own.pixels)


def test_a_stored_pack_of_format_3_opens():
    stored = open_scenes(ROOT / "tests/formats/3/pack")
    scenes = [load_scene(stored, index, 100_000, stored.fit) for index in range(2)]
    assert [int(scenes[0].picture.sum()), int(scenes[1].pyramid.whole(0).sum())] == [671640, 113385480]
    assert [(scene.extent, len(scene.objects)) for scene in scenes] == [((1, 0.5), 1), ((1, 0.5), 2)]
    assert [(stored.masks(index) >= 0).sum() for index in range(2)] == [36, 72]
