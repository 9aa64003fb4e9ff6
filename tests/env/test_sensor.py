import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from ave_env.geometry.boxes import Layout, unit_grid
from ave_env.geometry.layouts import random_patches
from ave_env.scenes import SceneBatch
from ave_env.sensor.canvas import paint
from ave_env.sensor.cutting import RESAMPLINGS, sense_layout
from ave_env.support.arrays import on_device
from helpers import TORCH_DEVICES, assert_same, noise

SIZE = 96
SCENE = noise(SIZE, SIZE)
seeds = st.integers(0, 2**31)


@st.composite
def whole_pixel_boxes(draw, smallest=1):
    side = draw(st.integers(smallest, SIZE))
    return draw(st.integers(0, SIZE - side)), draw(st.integers(0, SIZE - side)), side


def cut(scene, box, resampling, size=16):
    return sense_layout(SceneBatch.stack([scene]), Layout.repeat(np.array([box]), 1), size, resampling)[0, 0]


def as_tensors(scenes, device):
    return SceneBatch(on_device(scenes.pixels, device), on_device(scenes.sizes, device), scenes.slots)


@given(whole_pixel_boxes())
def test_bilinear_is_within_a_grey_level_of_opencv_and_torch(box):
    x, y, side = box
    crop = SCENE[y : y + side, x : x + side]
    ours = cut(SCENE, np.array(box) / SIZE, "bilinear").astype(float)
    by_torch = F.interpolate(torch.tensor(crop).permute(2, 0, 1)[None].float(), (16, 16), mode="bilinear")
    assert np.abs(ours - cv2.resize(crop, (16, 16), interpolation=cv2.INTER_LINEAR)).max() <= 1
    assert np.abs(ours - by_torch[0].permute(1, 2, 0).numpy()).max() <= 0.51


@given(whole_pixel_boxes(smallest=16))
def test_area_is_within_a_grey_level_of_opencv(box):
    x, y, side = box
    expected = cv2.resize(SCENE[y : y + side, x : x + side], (16, 16), interpolation=cv2.INTER_AREA)
    assert_same(cut(SCENE, np.array(box) / SIZE, "area"), expected, 1)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("resampling", RESAMPLINGS)
@given(seed=seeds, patch_size=st.sampled_from([1, 4, 7, 16]))
def test_the_two_paths_agree_on_fractional_boxes(device, resampling, seed, patch_size):
    rng = np.random.default_rng(seed)
    scenes = SceneBatch.stack([noise(*rng.integers(1, 90, 2), seed + n) for n in range(3)])
    layout = Layout.stack([random_patches(int(rng.integers(1, 9)), (0.03, 1), rng) for _ in range(3)])
    on_torch = sense_layout(as_tensors(scenes, device), layout, patch_size, resampling)
    assert_same(sense_layout(scenes, layout, patch_size, resampling), on_torch, 1)


@pytest.mark.parametrize("on_torch", [False, True])
@pytest.mark.parametrize("resampling", RESAMPLINGS)
@given(seed=seeds, on_grid=st.booleans())
def test_no_pixel_outside_a_box_affects_its_patch(on_torch, resampling, seed, on_grid):
    rng = np.random.default_rng(seed)
    scene = noise(98, 98)
    box = rng.choice(unit_grid(14)) if on_grid else random_patches(1, (0.02, 0.9), rng)[0]
    low = np.floor(box[:2] * 98 + 1e-3).astype(int)
    high = np.ceil((box[:2] + box[2]) * 98 - 1e-3).astype(int)
    other = 255 - scene
    other[low[1] : high[1], low[0] : high[0]] = scene[low[1] : high[1], low[0] : high[0]]
    scenes = SceneBatch.stack([scene, other])
    patches = sense_layout(
        as_tensors(scenes, "cpu") if on_torch else scenes, Layout.repeat(box[None], 2), 16, resampling
    )
    assert_same(patches[0], patches[1])


@pytest.mark.parametrize("resampling", RESAMPLINGS)
def test_a_threaded_batch_equals_its_scenes_one_by_one(resampling, monkeypatch):
    monkeypatch.setattr("ave_env.support.threads.thread_count", lambda: 3)
    rng = np.random.default_rng(0)
    images = [noise(50, 70, seed) for seed in range(8)]
    layout = Layout.stack([random_patches(300, (0.05, 1), rng) for _ in images])
    together = sense_layout(SceneBatch.stack(images), layout, 16, resampling)
    for row, image in enumerate(images):
        assert_same(
            together[row],
            sense_layout(SceneBatch.stack([image]), Layout.repeat(layout.boxes[row], 1), 16, resampling)[0],
            1,
        )


@pytest.mark.parametrize("box", [(np.nan, 0, 1), (5, -5, 1e9), (1, 1, 0), (0, 0, -1), (0, np.inf, np.nan)])
def test_the_kernel_stays_in_its_own_scene_whatever_the_box(box):
    scenes = SceneBatch.stack([np.full((20, 20, 3), grey, np.uint8) for grey in (0, 77, 255)])
    for resampling in RESAMPLINGS:
        assert (sense_layout(scenes, Layout.repeat(np.array([box]), 3), 16, resampling)[1] == 77).all()


def test_the_full_grid_paints_the_scene_back():
    layout = Layout.repeat(unit_grid(6), 1)
    assert_same(paint(sense_layout(SceneBatch.stack([SCENE]), layout), *layout, SIZE)[0], SCENE)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@given(seed=seeds)
def test_the_canvas_puts_sharp_over_blurry_in_any_order_on_both_paths(device, seed):
    rng = np.random.default_rng(seed)
    layout = Layout.repeat(rng.permutation(np.vstack([random_patches(5, (0.3, 1), rng), [[0.5, 0.25, 1 / 6]]])), 1)
    patches = sense_layout(SceneBatch.stack([SCENE]), layout)
    canvas = paint(patches, *layout, SIZE)
    assert_same(canvas[0, 24:40, 48:64], SCENE[24:40, 48:64])
    assert_same(canvas, paint(patches[:, ::-1], layout.boxes[:, ::-1], layout.mask, SIZE))
    assert_same(canvas, paint(on_device(patches, device), *layout, SIZE), 1)
