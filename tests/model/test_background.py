"""The line that a fitted map observer draws between a class and the background."""

from dataclasses import replace

import numpy as np
import pytest
from test_mapper import Squares

from ave_env.geometry import Layout, unit_grid
from ave_env.observers import ObserverSpec
from ave_scenarios import evaluate
from elastic_model.mapping import Fitting, MapHead, Mapper, MapperConfig, fit_mapper, map_observer
from elastic_model.mapping.fitting import make_examples, train_head
from elastic_model.mapping.loss import background_logit
from elastic_model.mapping.pictures import TrainingScenes
from elastic_model.networks import FrozenViT
from elastic_model.storage import NamedModel
from helpers import CLASSES, assert_same, tiny_model

CONFIG = MapperConfig(CLASSES, 64, 2, 8, 2, 4)


@pytest.fixture(scope="module")
def timid():
    """A backbone, a fitted head whose logits were all lowered, and its examples."""
    backbone = tiny_model(positions=("bicubic",))
    scenes = TrainingScenes(Squares(masks=True), ObserverSpec("all", CLASSES), "squash", False)
    fitting = Fitting("segment", examples=32, lr=0.02)
    examples = make_examples([scenes], FrozenViT(backbone), CONFIG, fitting)
    head = train_head(CONFIG, examples, fitting, 10, "cpu")
    head.direct.bias -= 2
    return backbone, head, examples


def observer_with(logit, backbone, head):
    shifted = MapHead.around(replace(CONFIG, background_logit=logit), head.width, head.state_dict())
    return map_observer(Mapper(NamedModel(backbone, "tiny", "0"), shifted, "timid", str(logit)))


def test_the_line_that_is_chosen_raises_the_tasks_own_score(timid):
    backbone, head, examples = timid

    def score(logit):
        observer = observer_with(logit, backbone, head)
        return evaluate(Squares(masks=True), task="segment", model=observer, policies="grid", budgets=49).rows[0][
            "score"
        ]

    chosen = background_logit(head, examples)
    assert chosen == pytest.approx(-2.25, abs=0.75)
    assert score(chosen) > score(0) + 5


def test_the_line_shifts_a_segmentations_maps_and_not_a_searchs(timid):
    layout = Layout.repeat(unit_grid(4), 1)
    patches = np.random.default_rng(0).integers(0, 256, (1, 16, 8, 8, 3), np.uint8)

    def maps(observer):
        codes = observer.encode(patches, *layout)
        return observer.update(observer.initial_state(1), codes, *layout, CLASSES[:1])[0].logits

    plain, lowered = (observer_with(logit, *timid[:2]) for logit in (0, -1.5))
    assert_same(maps(lowered), maps(plain) + 1.5, 1e-4)
    assert_same(maps(lowered.for_search()), maps(plain.for_search()))


@pytest.mark.parametrize("masks", [False, True])
def test_a_fit_moves_the_line_only_where_it_has_masks(masks):
    head = fit_mapper(
        FrozenViT(tiny_model()), [Squares(masks=masks)], Fitting("search", 2, 4, examples=8, epochs=3, lr=0.02)
    )
    assert (head.config.background_logit < 0) == masks
