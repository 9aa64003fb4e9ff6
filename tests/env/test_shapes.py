"""Scenes that keep their shape."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_policies import ByActions

from ave_agents import Planner
from ave_agents.policies import Attention, Central, Edge, Greedy, Grid, Oracle, Random, Shuffled
from ave_agents.referee import Referee
from ave_agents.tuning import Fixed, Tuning, Zoom
from ave_env import AVEError, Geometry, SceneSource, action_to_glimpse, glimpse_to_action
from ave_env.episodes import Setup
from ave_env.geometry import central_layout, edge_layout, edge_map, grid_layout, pyramid_cells, split, zoom_layout
from ave_env.gym import PyramidActions, VectorPyramidActions
from ave_env.observers import resolve_observer
from ave_env.scenes import load_scene
from blobs import Blobs, ColourMapper
from helpers import assert_same, noise

SHAPES = [(32, 64), (64, 48), (64, 64), (16, 64)]
EXTENTS = np.array(SHAPES)[:, ::-1] / 64
extents = st.tuples(st.floats(0.01, 1), st.booleans()).map(lambda drawn: (1.0, drawn[0])[:: 1 if drawn[1] else -1])


class Shaped(SceneSource):
    labelled = "none"

    def __len__(self):
        return len(SHAPES)

    def image(self, index, size):
        return noise(*SHAPES[index], index)


class CutBlobs(Blobs):
    """Each scene is the top-left of one with blobs."""

    fit = "keep"

    def image(self, index, size):
        height, width = SHAPES[index % 4]
        return super().image(index, size)[:height, :width]

    def objects(self, index):
        rows = super().objects(index) / np.array([*EXTENTS[index % 4]] * 2 + [1], np.float32)
        return rows[(rows[:, :2] < 1).all(1)]


def shaped(count=None, **keywords):
    keywords = {"data": Shaped(), "model": None, "fit": "keep", "patch_size": 4, "min_side": 1 / 16} | keywords
    return gym.make_vec("AVE/Photos-v0", count, **keywords) if count else gym.make("AVE/Photos-v0", **keywords)


def legal(boxes, extent):
    """Inside the scene or, along an axis on which it can't fit, at the scene's start."""
    return (boxes[..., :2] <= np.maximum(np.array(extent) - boxes[..., 2:], 0) + 1e-5).all() and boxes.min() >= 0


def glimpse_of(patches):
    return np.vstack([np.hstack(patches[:2]), np.hstack(patches[2:4])])


@pytest.mark.parametrize("tensors", [False, True])
def test_the_corner_actions_show_each_scenes_own_corners_pixel_for_pixel(tensors):
    envs = shaped(4, tensors=tensors)
    for x, y in [(-1, -1), (1, -1), (-1, 1), (1, 1)]:
        envs.reset(options={"scene": np.arange(4)})
        patches = np.asarray(envs.step(np.tile([x, y, 1.0], (4, 1)))[0]["patches"])
        for index in range(4):
            corner = Shaped().image(index, 64)[slice(8) if y < 0 else slice(-8, None)]
            assert_same(glimpse_of(patches[index]), corner[:, :8] if x < 0 else corner[:, -8:])
    assert_same(envs.unwrapped.geometry.extent, EXTENTS, 1e-9)


def test_the_whole_scene_glimpse_is_grey_where_it_sticks_out():
    env = shaped(patch_size=32, scene_size=64)
    env.reset(options={"scene": 0})
    assert env.unwrapped.geometry.extent == (1, 0.5)
    whole = glimpse_of(env.step(np.array([0.3, 0.9, -1]))[0]["patches"])
    assert_same(whole[:32], Shaped().image(0, 64))
    assert (whole[32:] == 128).all()


def test_scene_size_bounds_the_longer_side_and_follows_a_closer_zoom():
    assert load_scene(Shaped(), 0, 32, "keep").picture.shape == (16, 32, 3)
    assert load_scene(Shaped(), 1, 448, "keep").picture.shape == (64, 48, 3)
    sizes = [Setup(Shaped(), None, 1, fit=fit, min_side=1 / 50).spec.scene_size for fit in ("keep", "pad")]
    assert sizes == [50 * 16] * 2
    with pytest.raises(AVEError, match="scene_size"):
        shaped(scene_size=1_000_001)


@given(st.lists(extents, min_size=1, max_size=4), st.integers(0, 99))
def test_every_action_gives_a_legal_box_which_has_an_action(shapes, seed):
    geometry = Geometry(extent=np.array(shapes))
    boxes = action_to_glimpse(np.random.default_rng(seed).uniform(-1, 1, (len(shapes), 9, 3)), 2, geometry)
    assert all(map(legal, boxes, shapes))
    assert_same(action_to_glimpse(glimpse_to_action(boxes, 2, geometry), 2, geometry), boxes, 1e-9)


def test_boxes_for_the_wrong_number_of_scenes_are_refused():
    with pytest.raises(AVEError, match="a row for each"):
        glimpse_to_action(pyramid_cells(2), 2, Geometry(extent=EXTENTS))


@given(extents, st.integers(1, 300))
def test_layouts_cover_the_scene_and_spend_nothing_outside_it(extent, budget):
    points = np.random.default_rng(budget).random((200, 1, 2)) * extent
    edges = noise(224, 224)[..., 0] > 200
    grid = grid_layout(budget, extent)
    for boxes in (grid, central_layout(budget, extent), edge_layout(budget, edges, Geometry(extent=extent))):
        assert len(boxes) <= budget and legal(boxes, extent)
        assert ((boxes[:, :2] <= points + 1e-5) & (points <= boxes[:, :2] + boxes[:, 2:] + 1e-5)).all(2).any(1).all()
    assert np.ceil(np.array(extent) / (0.999 * grid[0, 2])).prod() > budget, "a finer grid would have fitted"
    assert legal(zoom_layout(budget, 0.6, extent), extent)


def test_a_scenes_border_is_no_edge():
    scene = np.full((64, 64, 3), 128, np.uint8)
    scene[:32] = 255
    assert edge_map(scene).any() and not edge_map(scene, (1, 0.5)).any()


def test_a_pyramids_cell_is_seen_whole_wherever_it_lies_in_the_scene():
    envs = VectorPyramidActions(shaped(4), levels=3, overlap=True)
    single = PyramidActions(shaped(), levels=3, overlap=True)
    for choice, cell in enumerate(pyramid_cells(3, overlap=True)):
        envs.reset(options={"scene": np.arange(4)})
        single.reset(options={"scene": 1})
        boxes = envs.step(np.full(4, choice))[0]["boxes"][:, :4]
        assert_same(single.step(choice)[0]["boxes"][:4], boxes[1])
        corners = np.minimum(cell[:2], np.maximum(EXTENTS - cell[2], 0))
        assert_same(boxes, split(np.hstack([corners, np.full((4, 1), cell[2])]), 2), 1e-6)


def test_policies_stay_inside_scenes_of_every_shape_and_greedy_finds_the_blobs():
    setup = Setup(CutBlobs(40), ColourMapper(), 40, task="search")
    tuning = Tuning(setup, CutBlobs(8), all_scenes=True)
    with Referee(setup, np.arange(40)) as referee:
        for policy in (Grid(), Central(), Edge(), Zoom(tuning), Fixed(tuning), Random(), Oracle(), Shuffled(Greedy())):
            played = referee.play(policy, 16)
            tokens = 1 if isinstance(policy, Planner) else 4
            for boxes, mask, index in zip(*played.layout, referee.indices, strict=True):
                assert legal(boxes[mask][::tokens] * [1, 1, tokens**0.5], EXTENTS[index % 4]), policy
        for policy in (Grid(), Central()):
            stepped = referee.play(ByActions(policy), 16).layout
            planned = referee.play(policy, 16).layout
            assert_same(stepped.boxes[stepped.mask], planned.boxes[planned.mask], 1e-5)
        outcomes = referee.outcomes(referee.play(Greedy(), 32))
    assert outcomes["outcome"].mean() > 0.8
    assert (outcomes["answer"] < EXTENTS[outcomes["scene"] % 4]).all()


def test_attention_opens_no_patch_that_is_outside_the_scene(observer):
    with Referee(Setup(Shaped(), observer, 4, fit="keep"), np.arange(4)) as referee:
        glimpses = referee.play(Attention(), 40).layout.boxes[:, ::4]
    assert all(len(np.unique(own, axis=0)) == len(own) for own in glimpses[[0, 2]])


def test_the_map_offers_nothing_outside_the_scene_and_the_answer_is_never_there():
    class DrawnToGrey(ColourMapper):
        def update(self, state, codes, boxes, mask):
            belief, state = super().update(state, codes, boxes, mask)
            belief.logits[:, :, 8:] = 20
            return belief, state

    env = gym.make("AVE/Search-v0", data=CutBlobs(), model=DrawnToGrey(), observation="map", budget=4)
    first = next(index for index in range(0, 20, 4) if len(CutBlobs().objects(index)))
    belief, seen = env.reset(options={"scene": first})[0]["map"]
    assert belief[:8].all() and not belief[8:].any() and seen[8:].all() and not seen[:8].any()
    env.step(np.array([0, 0, -1.0]))
    assert env.unwrapped.adapter.episodes.belief().logits.max() < 20


def test_psnr_counts_only_the_scene():
    white = [np.full((*shape, 3), 255, np.uint8) for shape in [(224, 224), (56, 224)]]
    env = gym.make_vec("AVE/Reconstruct-v0", 2, data=white, fit="keep", model=resolve_observer("painter"))
    env.reset(options={"scene": np.arange(2)})
    episodes = env.unwrapped.adapter.episodes
    psnr = episodes.task.outcome(episodes.belief().logits, episodes.truth(np.arange(2)))
    assert_same(psnr, [-20 * np.log10(127 / 255)] * 2, 1e-3)


def test_a_source_may_suggest_its_task_but_an_id_keeps_its_own(multi_observer):
    source = Blobs()
    source.default_task = "search"
    setup = Setup(source, ColourMapper(), 1)
    assert setup.task.metric == setup.non_default_settings["task"] == "hit"
    assert gym.make("AVE/COCO-v0", data=source, model=multi_observer).unwrapped.task.metric == "mAP"
    assert gym.make("AVE/Photos-v0", data=source, model=None).unwrapped.task.metric == "agreement"
