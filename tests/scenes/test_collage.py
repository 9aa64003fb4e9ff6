"""Collages, and the Needle that a colour-blind person can play."""

import zlib

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2lab

from ave_env import AVEError, Needle, open_scenes
from ave_env.scenes import Collage, Crop, reduced
from ave_env.scenes.generators import collage_of
from ave_env.scenes.generators.collage import SUBJECTS
from ave_env.scenes.generators.needle import GREY, PALETTES
from ave_env.scenes.generators.samples import photograph
from blobs import Blobs
from helpers import CLASSES, COLOURS, assert_same, class_folders, noise, save


def thumbnail(pixels):
    return reduced(np.ascontiguousarray(pixels), 6, 6).astype(float)


@given(st.integers(0, 2**31 - 2), st.floats(1 / 16, 1 / 4), st.integers(0, 4))
def test_each_box_holds_a_whole_photograph_of_its_class(index, target, distractors):
    scenes = Collage(size=600, target=target, distractors=distractors)
    pixels = scenes.image(index, 448)
    objects = scenes.objects(index)
    assert (
        pixels.shape == (400, 600, 3) and objects[:, 4].tolist() == scenes.label(index) and len({*objects[:, 4]}) == 2
    )
    for *box, label in objects.tolist():
        shown = thumbnail(Crop(*box).pixels(pixels))
        known = [thumbnail(part.pixels(photograph(file))) for file, part in SUBJECTS[scenes.classes[int(label)]]]
        assert min(np.abs(shown - each[:, ::way]).mean() for each in known for way in (1, -1)) < 2


def test_scenes_follow_from_their_split_and_number_alone_at_any_size():
    small, large = (open_scenes(f"Collage:size={size}") for size in (384, 1536))
    assert_same(small.image(5, 448), open_scenes("collage:size=384").image(5, 448))
    assert_same(small.objects(5), large.objects(5), 1 / 200)
    assert np.abs(thumbnail(small.image(5, 448)) - thumbnail(large.image(5, 448))).max() < 4
    splits = [open_scenes("collage", split) for split in ("train", "val", "test")]
    assert len({each.objects(0).tobytes() for each in splits}) == 3 and len(splits[0]) > 10**9
    assert len({each.fingerprint() for each in (*splits, small)}) == 4 and splits[1].training_scenes() == splits[0]


def test_it_suggests_search_on_scenes_in_their_own_shape_and_owns_up_to_its_four_photographs():
    env = gym.make("AVE/Search-v0", data="collage", model=None)
    info = env.reset(seed=0)[1]
    assert env.unwrapped.geometry.extent == pytest.approx((1, 2 / 3), abs=0.003)
    assert info["goal"] in [label for *_, label in info["objects"]]
    assert env.unwrapped.scenes.default_task == "search" and "only 4 photographs" in env.unwrapped.scenes.note


def test_it_pastes_each_image_of_a_folder_once_under_its_own_label(tmp_path):
    scenes = open_scenes(f"collage:from={class_folders(tmp_path / 'Odd, name')},size=300")
    assert (len(scenes), scenes.labelled, scenes.default_task, scenes.training_scenes()) == (12, "single", None, None)
    for index in range(12):
        ((*box, label),) = scenes.objects(index).tolist()
        assert label == scenes.label(index) == index // 4 and "12 images" in scenes.note
        colour = Crop(*box).pixels(scenes.image(index, 448)).mean((0, 1))
        assert np.abs(colour - 0.6 * np.array(COLOURS[CLASSES[index // 4]]) - 51).max() < 3
    before = scenes.fingerprint()
    save(tmp_path / "Odd, name" / "red" / "red0.png", noise())
    assert before != open_scenes(f"collage:size=300,from={tmp_path / 'Odd, name'}").fingerprint()


def test_a_training_scene_on_a_reused_background_has_its_image_in_a_new_place(tmp_path, monkeypatch):
    monkeypatch.setattr(collage_of, "BACKGROUNDS", 1)
    scenes = open_scenes(f"collage:from={class_folders(tmp_path)},size=192", "train")
    indices = range(12, 52)
    images = [scenes.image(index, 192) for index in indices]
    background = np.median(images, axis=0).astype(np.uint8)
    for index, image in zip(indices, images, strict=True):
        ((*box, label),) = scenes.objects(index).tolist()
        colour = Crop(*box).pixels(image).mean((0, 1))
        assert label == scenes.label(index) == index % 12 // 4
        assert np.abs(colour - 0.6 * np.array(COLOURS[CLASSES[int(label)]]) - 51).max() < 3
        Crop(*box).pixels(image)[:] = Crop(*box).pixels(background)
        assert_same(image, background)
    assert len({scenes.objects(index)[0, :2].tobytes() for index in indices}) > 30


def test_the_boxes_of_pasted_data_go_with_it():
    scenes = open_scenes("collage:from=blobs:Blobs,target=0.5,distractors=0", "train")
    assert scenes.default_task == "search" and scenes.label(22) == Blobs().label(2) and len(scenes.objects(22)) == 3
    for x, y, width, height, label in scenes.objects(22).tolist():
        inside = Crop(x, y, width, height).pixels(scenes.image(22, 448))[8:-8, 8:-8]
        assert (inside == COLOURS[CLASSES[int(label)]]).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("size=big", "can't be 'big'"),
        ("size=99999", "size must be"),
        ("distractors=999", "distractors must be"),
        ("target=nan", "target must be"),
        ("form=x", "Did you mean 'from'"),
        ("from=samples", "no labels"),
        ("from=no/such", "doesn't exist"),
        ("from=", "Unknown data"),
    ],
)
def test_a_wrong_setting_is_refused(options, cause):
    with pytest.raises(AVEError, match=cause):
        open_scenes(f"collage:{options}")


# Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
DICHROMATS = [
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]


def least_difference(palette):
    """Between the target and any other tile or the ground, in CIELAB, for the dichromat who sees the least."""
    linear = (np.array([*PALETTES[palette], [GREY] * 3]) / 255) ** 2.2
    seen = [rgb2lab((linear @ np.transpose(eye)).clip(0, 1) ** (1 / 2.2)) for eye in DICHROMATS]
    return min(np.linalg.norm(colours[1:] - colours[0], axis=1).min() for colours in seen)


def test_the_colour_blind_needle_stands_out_and_the_usual_one_is_as_released():
    assert least_difference("usual") < 20 and least_difference("colour-blind") > 35
    usual = Needle("val", similarity=0.3)
    assert usual.fingerprint() == "2a849881df897525"
    assert zlib.crc32(b"".join(usual.image(index, 0).tobytes() for index in range(9))) == 1004622731
    plain = open_scenes("needle:palette=colour-blind")
    assert plain.fingerprint() != Needle("val").fingerprint()
    assert_same(plain.objects(3), usual.objects(3))
    target = Crop(*plain.objects(3)[0, :4].tolist()).pixels(plain.image(3, 0))
    assert np.abs(target.mean((0, 1)) - PALETTES["colour-blind"][0]).max() < 12
