from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ave_env import Layout, Perturbation, action_to_glimpse, glimpse_to_action
from ave_env.geometry.actions import Geometry
from ave_env.geometry.boxes import centres, unit_grid
from ave_env.geometry.layouts import central_layout, edge_layout, edge_map, grid_layout
from ave_env.scenes import load_scene
from ave_env.scenes.generators.samples import Samples

GRID = Layout.repeat(unit_grid(14), 50)


def sides(boxes):
    return Counter(round(1 / side) for side in boxes[:, 2])


def tiles_the_scene(boxes):
    points = np.random.default_rng(0).random((300, 1, 2))
    return (((points >= boxes[:, :2]) & (points < boxes[:, :2] + boxes[:, 2:])).all(-1).sum(1) == 1).all()


@pytest.mark.parametrize(
    ("budget", "expected", "inner"),
    [
        (16, {4: 16}, 0),
        (28, {4: 12, 8: 16}, 1 / 4),
        (49, {7: 49}, 0),
        (76, {7: 40, 14: 36}, 3 / 14),
        (196, {14: 196}, 0),
    ],
)
def test_central_gives_the_authors_layouts(budget, expected, inner):
    boxes = central_layout(budget)
    assert sides(boxes) == expected
    assert tiles_the_scene(boxes)
    if inner:
        assert (np.abs(centres(boxes[boxes[:, 2] == boxes[:, 2].min()]) - 0.5) < inner).all()
    else:
        np.testing.assert_array_equal(boxes, grid_layout(budget))


def test_central_breaks_ties_towards_the_smallest_y_and_then_x():
    small = (boxes := central_layout(22))[boxes[:, 2] < 0.2]
    assert (small[:, :2].min(0).tolist(), small[:, :2].max(0).tolist()) == ([0.25, 0.25], [0.625, 0.375])


@given(st.integers(1, 1100))
def test_layouts_tile_the_scene_within_the_budget(budget):
    edges = np.random.default_rng(budget).random((224, 224)) < 0.01
    for boxes in (grid_layout(budget), central_layout(budget), edge_layout(budget, edges)):
        assert len(boxes) <= budget
        assert tiles_the_scene(boxes)
    assert budget - len(central_layout(budget)) < 3


def test_edge_splits_where_the_edges_are_down_to_its_smallest_cell():
    edges = np.zeros((224, 224), bool)
    edges[220:, 220:] = True  # on the borders, whose cells the authors' code drops
    boxes = edge_layout(16, edges)
    assert sides(boxes) == {2: 3, 4: 3, 8: 3, 16: 3, 32: 4}
    assert boxes[-1].tolist() == [31 / 32, 31 / 32, 1 / 32]
    assert edge_layout(19, edges)[:, 2].min() == Geometry().min_side


def test_ordinary_photographs_have_edges():
    assert all(edge_map(load_scene(Samples(), index, 448, "crop").pixels).sum() > 100 for index in range(6))


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1), st.integers(1, 4))
def test_every_box_in_the_scene_has_an_action(x, y, size, grid):
    side = grid * Geometry().min_side + size * (1 - grid * Geometry().min_side)
    box = np.array([x * (1 - side), y * (1 - side), side])
    np.testing.assert_allclose(action_to_glimpse(glimpse_to_action(box, grid), grid), box, atol=1e-9)


def test_no_perturbation_is_the_identity():
    boxes, mask = Perturbation()(GRID, np.random.default_rng(0))
    np.testing.assert_array_equal(boxes, GRID.boxes)
    assert mask.all()


def test_each_perturbation_keeps_to_its_range_and_count():
    rng = np.random.default_rng(0)
    scales = Perturbation(scale=(0.5, 2))(GRID, rng).boxes[..., 2] * 14
    assert 0.5 <= scales.min() < 0.51 and 1.99 < scales.max() <= 2
    shaken = Perturbation(shake=0.5)(GRID, rng).boxes
    moves = (shaken - GRID.boxes) * 14
    assert 0.49 < moves[..., :2].max() <= 0.5001 and -0.5001 <= moves[..., :2].min() < -0.49
    assert not moves[..., 2].any()
    kept = Perturbation(drop=0.8)(GRID, rng).mask
    assert (kept.sum(1) == 39).all() and (kept[0] != kept[1]).any()


@given(st.floats(0.1, 20), st.floats(0, 5), st.integers(0, 99))
def test_perturbations_are_seeded_pure_and_stay_inside(scale, shake, seed):
    perturbation = Perturbation((scale / 2, scale), shake, 0.3)
    before = GRID.boxes.copy()
    first, second = (perturbation(GRID, np.random.default_rng(seed)) for _ in range(2))
    assert np.array_equal(first.boxes, second.boxes) and np.array_equal(first.mask, second.mask)
    assert np.array_equal(before, GRID.boxes)
    assert first.boxes.min() >= 0 and (first.boxes[..., :2] + first.boxes[..., 2:]).max() <= 1 + 1e-6


def test_edge_without_borders_drops_the_children_on_the_bottom_and_right():
    edges = np.zeros((224, 224))
    edges[113:126, 113:126] = 1
    boxes = edge_layout(7, edges, borders=False)
    split_off = boxes[boxes[:, 2] < 0.5]
    assert len(boxes) <= 7 and len(split_off) and (split_off[:, :2] + split_off[:, 2:] < 1).all()
    assert (edge_layout(7, edges)[:, 2] ** 2).sum() == 1 > (boxes[:, 2] ** 2).sum()
