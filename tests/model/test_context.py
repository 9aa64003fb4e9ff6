"""The map observer that encodes glimpses in the context of the opening."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch
from test_mapper import Squares, random_mapper

from ave_env.geometry import Layout, split, unit_grid
from ave_env.observers import ObserverSpec
from ave_scenarios import evaluate
from elastic_model.mapping import Fitting, MapHead, Mapper, MapperConfig, fit_mapper, map_observer
from elastic_model.mapping.fitting import make_examples, train_head
from elastic_model.mapping.head import FIRST_LOGIT
from elastic_model.mapping.pictures import TrainingScenes, variants
from elastic_model.networks import FrozenViT
from elastic_model.storage import NamedModel
from helpers import CLASSES, COLOURS, assert_same, tiny_model

ACTIONS = np.float32([[0.5, -0.5, 1], [-0.3, 0.2, 0.4], [0.1, 0.9, 1]])


def patches_for(layout, seed):
    return np.random.default_rng(seed).integers(0, 256, (*layout.mask.shape, 8, 8, 3), np.uint8)


@pytest.fixture(scope="module")
def mapper():
    return random_mapper(opening_grid=5)


def test_a_glimpse_in_context_equals_one_pass_in_which_the_opening_cannot_see_it(mapper):
    """The reference is timm's own block, under an attention mask."""
    backbone = mapper.backbone
    model = backbone.model
    opening = Layout.repeat(unit_grid(5), 1)
    glimpse = Layout.full(split(np.float32([[0.5, 0.25, 0.25]]), 3))
    wide = patches_for(opening, 0)
    close = patches_for(glimpse, 1)
    first, contexts = backbone.observe_opening(wide, *opening)
    second = backbone.observe_in_context(close, *glimpse, contexts)

    boxes = torch.from_numpy(np.hstack([opening.boxes, glimpse.boxes])[0])
    x = torch.cat([model.prefix, model.embed_tokens(torch.from_numpy(np.hstack([wide, close])[0]), boxes, boxes)])[None]
    allowed = torch.ones(35, 35, dtype=torch.bool)
    allowed[:26, 26:] = False
    for block in model.blocks:
        x = block(x, attn_mask=allowed)
    assert_same(torch.cat([first, second], dim=1), model.norm(x)[:, 1:], 2e-3)
    assert_same(first, backbone.observe(wide, *opening, tokens=True).tokens, 1e-5)


def test_a_code_in_context_depends_on_neither_the_batch_nor_dropped_patches(mapper):
    rng = np.random.default_rng(0)
    opening = Layout(Layout.repeat(unit_grid(5), 3).boxes, rng.random((3, 25)) < 0.7)
    glimpses = Layout(split(np.float32([[0, 0, 0.5], [0.5, 0.25, 0.25], [0, 0, 1]]), 3), rng.random((3, 9)) < 0.7)
    wide = patches_for(opening, 0)
    close = patches_for(glimpses, 1)
    together = mapper.encode(close, *glimpses, mapper.encode_opening(wide, *opening)[1])

    def only_sensed(patches, layout, row):
        return (part[row, layout.mask[row]][None] for part in (patches, *layout))

    for row in range(3):
        context = mapper.encode_opening(*only_sensed(wide, opening, row))[1]
        alone = mapper.encode(*only_sensed(close, glimpses, row), context)
        assert_same(alone[0], together[row, glimpses.mask[row]], 5e-3)


def searching(mapper, count=4, **keywords):
    keywords = {"data": Squares(), "model": mapper, "observation": "map", "opening": True, "budget": 52} | keywords
    return gym.make_vec("ave_env:AVE/Search-v0", count, **keywords)


def played(envs, scenes, actions=ACTIONS):
    steps = [envs.reset(seed=0, options={"scene": np.array(scenes)})[0]]
    return steps + [envs.step(np.tile(action, (len(scenes), 1)))[:2] for action in actions]


def test_caching_changes_no_belief_and_no_cost(mapper):
    cached = searching(mapper)
    uncached = searching(mapper, encoding_bytes=0)
    played(cached, [0, 1, 2, 2], ACTIONS[:1])
    cached.unwrapped.adapter.setup.adapted.encoder.contexts._kept.clear()  # So an opening must be encoded again.
    assert_same(played(cached, [0, 1, 2, 2]), played(uncached, [0, 1, 2, 2]), 2e-3)
    costs = [envs.unwrapped.adapter.episodes.beliefs.gflops() for envs in (cached, uncached)]
    expected = mapper.gflops(25) + 3 * mapper.gflops(9, opening=25)
    assert_same(costs, [np.full(4, expected)] * 2, 1e-9)
    assert expected > mapper.gflops(25) + 3 * mapper.gflops(9)


@pytest.mark.parametrize("encoding_bytes", [0, 2**20])
def test_episodes_on_one_scene_share_its_opening(mapper, encoding_bytes, monkeypatch):
    openings = []
    encode = mapper.backbone.observe_opening
    monkeypatch.setattr(
        mapper.backbone, "observe_opening", lambda *step: openings.append(len(step[0])) or encode(*step)
    )
    played(searching(mapper, encoding_bytes=encoding_bytes), [3, 3, 3, 5])
    assert openings == [2]


def test_a_glimpse_after_another_opening_is_encoded_again(mapper):
    envs = searching(mapper, 1, opening=False)
    first = [-1, -1, 0.5], [1, 1, 0.5]
    for opening in first:
        after_both = played(envs, [0], np.float32([opening, ACTIONS[0]]))
    fresh = played(searching(mapper, 1, opening=False), [0], np.float32([first[1], ACTIONS[0]]))
    assert_same(after_both, fresh)


def test_a_restored_episode_goes_on_in_its_own_context(mapper):
    envs = searching(mapper, 1, encoding_bytes=0)
    played(envs, [0], [])
    state = envs.unwrapped.clone_state()
    expected = envs.step(ACTIONS[:1])[:2]
    played(envs, [1])
    envs.unwrapped.restore_state(state)
    assert_same(envs.step(ACTIONS[:1])[:2], expected)


@pytest.mark.parametrize("opening_grid", [None, 5])
def test_a_search_keeps_the_very_map_that_the_goals_class_has(opening_grid):
    mapper = random_mapper(opening_grid=opening_grid)
    layout = Layout.repeat(unit_grid(5), 3)
    codes = mapper.encode(patches_for(layout, 0), *layout)
    every = mapper.update(mapper.initial_state(3), codes, *layout)[0].logits
    narrow = mapper.for_search()
    own = narrow.update(narrow.initial_state(3), codes, *layout, [CLASSES[2], CLASSES[0], CLASSES[1]])[0].logits
    assert_same(own, every[[0, 1, 2], [2, 0, 1]], 1e-6)


def test_a_searchs_memory_does_not_hold_a_map_for_each_class():
    backbone = tiny_model(positions=("bicubic",))
    classes = (*CLASSES, *map(str, range(1200)))
    head = MapHead(MapperConfig(classes, 96, 2, 32, 3, 5, hidden=8), backbone.config.width)
    mapper = map_observer(Mapper(NamedModel(backbone, "tiny", "0"), head, "many", "0"))
    played(searching(mapper, 1), [0])  # Loading the kernels takes memory of its own.
    tracemalloc.start()
    played(searching(mapper, 32), [0] * 32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * len(classes) * 32 * 32 * 4 / 10


class WithoutTheLastClass(Squares):
    """Its squares of the last colour are there, but neither listed nor boxed."""

    classes = CLASSES[:-1]

    def objects(self, index):
        objects = super().objects(index)
        return objects[objects[:, 4] < 2]


def test_a_class_that_a_data_set_does_not_list_is_not_taken_for_absent():
    scenes = TrainingScenes(WithoutTheLastClass(), ObserverSpec("all", CLASSES), "squash", False)
    config = MapperConfig(CLASSES, 64, 2, 8, 2, 4)
    fitting = Fitting(examples=16, weight_decay=0)
    head = train_head(config, make_examples([scenes], FrozenViT(tiny_model()), config, fitting), fitting, 2, "cpu")
    assert head.direct.weight[:2].abs().amax(1).min() > 0
    assert not head.direct.weight[2].any()
    assert head.direct.bias[2] == FIRST_LOGIT


def test_a_mosaics_boxes_and_masks_stay_on_their_objects():
    scenes = TrainingScenes(Squares(masks=True), ObserverSpec("all", CLASSES), "squash", False)
    pictures = list(variants(scenes, np.arange(30), 60, MapperConfig(CLASSES, 64, 3, 32), np.random.default_rng(0)))
    assert len(pictures) == 60
    assert 5 < sum(len(picture.objects) == 8 for picture in pictures) < 30
    for picture in pictures:
        for x, y, width, height, label in picture.objects:
            middle = np.array([y + height / 2, x + width / 2])
            assert picture.pixels[*(middle * 64).astype(int)].tolist() == list(COLOURS[CLASSES[int(label)]])
            assert picture.masks[*(middle * len(picture.masks)).astype(int)] == label


def test_a_fit_serves_an_opening_alone_an_episode_and_grids_of_other_sizes():
    backbone = tiny_model(positions=("bicubic",))
    head = fit_mapper(FrozenViT(backbone), [Squares(side=0.15)], Fitting("search", 2, 4, 1 / 16, 60, 15, 0.02))
    observer = map_observer(Mapper(NamedModel(backbone, "tiny", "0"), head, "fitted", "0"))

    class Others(Squares):
        def squares(self, index):
            return super().squares(1000 + index)

    results = evaluate(Others(side=0.15), task="search", model=observer, policies="grid,greedy", budgets=[40, 81, 256])
    assert min(row["score"] for row in results.rows) > 85
