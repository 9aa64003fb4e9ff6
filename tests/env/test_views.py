"""Observers that read views, beliefs that aren't logits, and goals that are text."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ave_agents import Policy
from ave_agents.policies import Central, Move, Shuffled
from ave_agents.referee import Referee
from ave_env import AVEError, ObserverSpec, Task, glimpse_to_action, open_scenes
from ave_env.episodes import MAX_SCENE_SIZE, Setup
from ave_env.geometry import rectangle_around, view_layout
from ave_env.observers import object_array
from helpers import assert_same, noise

PICTURES = [noise(300, 400, 0), noise(1000, 900, 1)]


class Brightest:
    """Believes in the brightest red that it has been shown, and says so in words."""

    def __init__(self, squashes=False):
        sizes = {"patch_size": 8, "glimpse_grid": 8, "scene_size": MAX_SCENE_SIZE, "min_side": 1e-4}
        self.spec = ObserverSpec("brightest", (), belief="text", squashes=squashes, **sizes)
        self.pictures = []
        self.asked = []

    def encode_views(self, pictures):
        self.pictures += pictures
        return [int(picture[..., 0].max()) for picture in pictures]

    def believe(self, views, goals):
        self.asked.append(goals)
        return [str(max((view.code or 0 for view in own), default=0)) for own in views], np.full(len(views), 0.5)

    def gflops(self, counts):
        return counts / 64


class HowBright(Task):
    default_fit = "keep"

    def goals(self, scene):
        return ["How bright?", "Really?"]

    def truths(self, scenes, goals):
        return object_array(["255"] * len(scenes))

    def outcome(self, belief, truth):
        return belief.astype(float) / truth.astype(float)

    def tally_path(self, path, truth, scenes):
        return {"looks": path.steps.max(1) + 1}


class Looks(Policy):
    gets_observations = False
    env_settings: ClassVar = {"opening": False}

    def __init__(self, *rectangles):
        self.rectangles = rectangles

    def choose_steps(self, game):
        self.briefing = game.briefing
        for rectangle in self.rectangles:
            in_pixels = np.tile(rectangle, (game.briefing.count, 1))
            yield Move(game.briefing.views(in_pixels / game.briefing.sizes.max(1, keepdims=True)))


def referee_with(observer):
    return Referee(Setup(open_scenes(PICTURES, unlabelled=True), observer, 2, task=HowBright), np.arange(2))


@given(st.floats(0, 0.5), st.floats(0.01, 0.5), st.floats(0.01, 0.5), st.integers(64, 900), st.booleans())
def test_a_view_is_the_rectangle_that_was_asked_for(corner, width, height, tokens, squashed):
    boxes = view_layout((corner, corner, width, height), tokens, squashed)
    assert len(boxes) <= tokens
    assert_same(rectangle_around(boxes), np.array([corner, corner, width, height]), 1e-5)
    assert squashed or len(boxes) * boxes[0, 2] ** 2 >= 0.999 * width * height


@pytest.mark.parametrize("squashes", [False, True])
def test_a_view_is_pillows_crop_of_the_pictures_own_pixels(squashes):
    observer = Brightest(squashes)
    with referee_with(observer) as referee:
        referee.play(Looks((100, 50, 48, 24)), 64)
    assert len(observer.pictures) == 2  # Two goals share each view.
    for view, picture in zip(observer.pictures, PICTURES, strict=True):
        assert view.shape[1] / view.shape[0] == (1 if squashes else 2)
        crop = Image.fromarray(picture[50:74, 100:148])
        assert_same(view, np.array(crop.resize(view.shape[1::-1], Image.Resampling.BICUBIC)))


def test_the_cache_saves_passes_and_no_cost_and_no_belief_is_formed_unread():
    observer = Brightest(squashes=True)
    looks = (0, 0, 64, 64), (64, 0, 64, 64), (0, 0, 64, 64)
    with referee_with(observer) as referee:
        first, again = (referee.outcomes(referee.play(Looks(*looks), 192)) for _ in range(2))
    assert_same(first, again)
    assert len(observer.pictures) == 4
    assert observer.asked == [["How bright?", "Really?"] * 2] * 2
    assert (first["gflops"] == 3.5).all() and (first["pixels"] == 3 * 64 * 64).all() and (first["looks"] == 3).all()


def test_only_a_privileged_policy_knows_its_scene():
    fair, knowing = Looks((0, 0, 64, 64)), Looks((0, 0, 64, 64))
    knowing.privileged = True
    with referee_with(Brightest()) as referee:
        referee.play(fair, 64)
        referee.play(knowing, 64)
    assert fair.briefing.indices is None and fair.briefing.scene_names is None and fair.briefing.targets is None
    assert knowing.briefing.indices.tolist() == [0, 0, 1, 1] and knowing.briefing.scene_names[2] == "1"
    assert fair.briefing.goal_texts[:2] == ("How bright?", "Really?")
    assert fair.briefing.sizes[1:3].tolist() == [[400, 300], [900, 1000]]


def test_shuffled_views_cover_the_same_share_of_another_shape():
    with referee_with(Brightest()) as referee:
        boxes, mask = referee.play(Shuffled(Looks((0, 0, 200, 150))), 64).layout
    assert_same(rectangle_around(boxes[2, mask[2]]), np.array([0, 0, 0.45, 0.5]), 1e-5)


def test_patches_that_form_no_picture_are_refused():
    with referee_with(Brightest()) as referee, pytest.raises(AVEError, match="reads each step as one picture"):
        referee.play(Central(), 28)


def test_a_budget_may_tile_a_gigapixel():
    with referee_with(Brightest()) as referee:
        assert (referee.play(Looks((0, 0, 64, 64)), 10**7).tokens == 64).all()


def test_without_a_likelihood_dense_rewards_add_up_to_the_outcome():
    env = gym.make("AVE/Photos-v0", data=PICTURES, unlabelled=True, task=HowBright, model=Brightest(), budget=128)
    env.reset(seed=0)
    state = env.unwrapped.clone_state()
    rewards = []
    for _ in range(2):
        env.unwrapped.restore_state(state)
        steps = [env.step(np.array([0, 0, zoom], np.float32)) for zoom in (-1, 0)]
        rewards.append([step[1] for step in steps])
    assert rewards[0] == rewards[1] and min(rewards[0]) > 0
    assert sum(rewards[0]) == pytest.approx(steps[-1][4]["score"])


@pytest.mark.parametrize("fit", ["keep", "crop", "squash"])
def test_with_no_model_the_closest_glimpse_has_the_pictures_own_pixels(fit):
    picture = noise(2048, 2048)
    sizes = {"patch_size": 64, "glimpse_grid": 1, "budget": 1}
    env = gym.make("AVE/Photos-v0", data=[picture], model=None, fit=fit, **sizes)
    env.reset(seed=0)
    assert_same(env.step(np.array([-1, -1, 1], np.float32))[0]["patches"][0], picture[:64, :64], 1)


def test_a_rectangle_is_no_glimpse():
    with pytest.raises(AVEError, match="A glimpse is square"):
        glimpse_to_action(np.array([0.1, 0.1, 0.3, 0.2]))
