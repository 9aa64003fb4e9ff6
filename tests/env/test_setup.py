"""Settings that must travel with an environment, and sources that stand for others."""

import inspect
import warnings

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ave_env import AVEError, Geometry, Needle, SceneSource, action_to_glimpse, glimpse_to_action, open_scenes
from ave_env.episodes.setup import Setup
from ave_env.scenes import load_scene
from ave_env.scenes.derived import RandomCrops, Subset, sample
from blobs import Blobs, ColourMapper
from helpers import assert_same, noise


@given(st.floats(1e-4, 0.2), st.integers(1, 5), st.floats(0, 1))
def test_every_legal_box_has_an_action_and_no_warning(min_side, grid, zoom):
    geometry = Geometry(min_side)
    side = (min_side * grid) ** zoom
    box = np.array([0.3 * (1 - side), 1 - side, side])
    with warnings.catch_warnings(action="error"):
        assert_same(action_to_glimpse(glimpse_to_action(box, grid, geometry), grid, geometry), box, 1e-6)


@pytest.mark.parametrize(("side", "zoom"), [(1 / 20, 1), (1.5, -1)])
def test_a_side_that_no_action_reaches_is_clipped_with_a_warning(side, zoom):
    with pytest.warns(UserWarning, match="No action reaches"):
        assert glimpse_to_action(np.array([0, 0, side]))[2] == zoom


def test_min_side_is_the_models_unless_it_is_given():
    for keywords, side in (({}, 1 / 16), ({"min_side": 1 / 100}, 1 / 100)):
        env = gym.make("ave_env:AVE/Search-v0", data=Blobs(), model=ColourMapper(), **keywords)
        env.reset(seed=0)
        assert env.step([0, 0, 1])[0]["boxes"][0, 2] == pytest.approx(side) == env.unwrapped.geometry.min_side
    with pytest.raises(AVEError, match="don't fit across"):
        gym.make("ave_env:AVE/Photos-v0", model=None, min_side=0.6)


def test_a_setup_keeps_every_setting_over_other_scenes():
    options = {"task": "search", "resampling": "bilinear", "fit": "pad", "scene_size": 32, "min_side": 0.01}
    first = Setup(Blobs(), ColourMapper(), 2, tensors=True, encoding_bytes=7, **options)
    second = first.over(Blobs(5))
    assert (second.spec, second.fit, second.device, second.adapted.encoder.codes.max_bytes) == (
        first.spec,
        "pad",
        "cpu",
        7,
    )
    assert second.cache.pixels.shape[1] == 32 and second.task.metric == "hit" and len(second.task.source) == 5


def test_objects_are_given_for_just_the_scenes_that_have_them():
    class Patchy(Blobs):
        def objects(self, index):
            return super().objects(index) if index else None

    envs = gym.make_vec("ave_env:AVE/COCO-v0", 3, data=Patchy(), model=None)
    for scenes in ([0, 1, 2], [1, 0, 2]):
        info = envs.reset(options={"scene": scenes})[1]
        assert info["_objects"].tolist() == [scene > 0 for scene in scenes] and len(info["objects"][2]) == 3


def test_a_reward_function_without_a_model_is_refused():
    with pytest.raises(AVEError, match="model is None"):
        gym.make("ave_env:AVE/Needle-v0", model=None, reward=lambda step: step.done)


def test_a_derived_source_passes_on_everything():
    source = Blobs()
    source.fit = "pad"
    source.default_model = "painter"
    subset = Subset(source, np.array([7, 2]))
    assert all(getattr(subset, name) == getattr(source, name) for name in inspect.get_annotations(SceneSource))
    assert (subset.name(1), subset.label(1)) == ("2", source.label(2))
    assert_same(subset.image(1, size=64), source.image(2, 64))
    assert_same(subset.masks(1), source.masks(2))
    assert_same(subset.objects(1), source.objects(2))


@pytest.mark.parametrize("fit", ["crop", "pad", "squash"])
@pytest.mark.parametrize("index", range(6))
def test_objects_and_masks_stay_on_their_pixels_under_any_crop_and_fit(index, fit):
    class Wide(SceneSource):
        def __len__(self):
            return 1

        def image(self, index, size):
            return np.where(self.masks(index)[..., None] == 0, np.uint8([255, 0, 0]), np.uint8(0))

        def masks(self, index):
            masks = np.full((200, 320), -1)
            masks[70:120, 100:170] = 0
            return masks

        def objects(self, index):
            return np.array([[100 / 320, 70 / 200, 70 / 320, 50 / 200, 0]])

    scene = load_scene(RandomCrops(Wide(), 0.7, seed=0), index, 100, fit)
    red = (scene.pixels[..., 0] > 128) & (scene.pixels[..., 1] == 0)
    rows, columns = red.nonzero()
    assert_same(100 * scene.objects[0, :4], [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1], 2)
    assert ((scene.masks(100) == 0) != red).sum() < 0.12 * red.sum()
    assert (scene.masks(100) == -2).any() == (fit == "pad")


def test_generated_scenes_make_their_own_training_scenes_whatever_wraps_them():
    training = sample(open_scenes("needle:distractors=3"), 5, seed=0).training_scenes()
    assert training == Needle("train", distractors=3)
    assert open_scenes("needle", unlabelled=True).training_scenes().labelled == "none"
    assert open_scenes([noise()]).training_scenes() is None


def test_a_subclass_of_needle_has_no_fingerprint():
    assert Needle().fingerprint() and type("Other", (Needle,), {})().fingerprint() is None


def test_generated_scenes_take_slots_of_their_own_size_whatever_their_order():
    class Growing(SceneSource):
        generated = True

        def __len__(self):
            return 3

        def image(self, index, size):
            return noise(20 + 15 * index, 20 + 15 * index)

    cache = Setup(Growing(), None, 3).cache
    batch = cache.batch(cache.acquire(np.arange(3)))
    assert cache.pixels.shape[1] < 100
    for index in range(3):
        assert_same(batch.image(index), Growing().image(index, 0))
