"""Policies that need no training."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ave_agents.policies.game import Briefing
from ave_agents.policies.policy import Planner, Policy
from ave_env.geometry import (
    Layout,
    central_layout,
    centred,
    centres,
    edge_layout,
    edge_map,
    glimpse_to_action,
    grid_layout,
    split,
    widened,
)
from ave_env.support import pool


class Grid(Planner):
    """The finest square grid that fits the budget."""

    fingerprint = "grid"

    def plan(self, briefing: Briefing) -> Layout:
        return briefing.layout(partial(grid_layout, briefing.budget))


class _Quadtree(Planner):
    def __init__(self, glimpses: bool = False) -> None:
        """With `glimpses`, each cell is a whole glimpse rather than a patch, which a map observer encodes apart."""
        self.glimpse_grid = None if glimpses else 1

    def plan(self, briefing: Briefing) -> Layout:
        grid = briefing.glimpse_grid
        coarser = replace(briefing.geometry, min_side=briefing.geometry.closest(grid))
        cells = self.cells(replace(briefing, budget=briefing.budget // grid**2, geometry=coarser))
        return Layout(split(cells.boxes, grid).reshape(briefing.count, -1, 3), cells.mask.repeat(grid**2, axis=1))

    def cells(self, briefing: Briefing) -> Layout:
        raise NotImplementedError


class Central(_Quadtree):
    """A grid that is finer towards the centre."""

    fingerprint = "central"

    def cells(self, briefing: Briefing) -> Layout:
        return briefing.layout(partial(central_layout, briefing.budget))


class Edge(_Quadtree):
    """A quadtree that is finer where there are edges. It reads the whole scene for free."""

    fingerprint = "edge"
    privileged = True

    def __init__(self, glimpses: bool = False, borders: bool = True) -> None:
        """Without `borders`, it drops the children that touch the bottom or right border, as its authors' code does."""
        super().__init__(glimpses)
        self.borders = borders

    def cells(self, briefing: Briefing) -> Layout:
        assert briefing.scenes is not None
        extents = briefing.geometry.extents(briefing.count).tolist()
        maps = list(pool("kernel").map(edge_map, briefing.scenes, extents))
        if 2 * sum(edges.any() for edges in maps) < len(maps):
            warnings.warn("EDGE sees no edges in most scenes, and so splits their top left.", stacklevel=1)
        geometries = (replace(briefing.geometry, extent=extent) for extent in extents)
        layout = partial(edge_layout, briefing.budget, borders=self.borders)
        return Layout.stack([*map(layout, maps, geometries)])


class Random(Policy):
    """Uniformly random actions."""

    fingerprint = "random"

    def act(self, observation: Any) -> np.ndarray:
        return np.array([rng.uniform(-1, 1, 3) for rng in self.briefing.rngs])


class Attention(Policy):
    """Looks at the whole scene, then again and again into the patch with the most attention × side."""

    fingerprint = "attention"
    observation = "token_features"

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._opened = np.zeros((briefing.count, briefing.budget), bool)

    def act(self, observation: Any) -> np.ndarray:
        boxes = observation["boxes"]
        grid = self.briefing.glimpse_grid
        geometry = self.briefing.geometry
        rows = np.arange(self.briefing.count)
        scores = np.where(observation["mask"] & ~self._opened, observation["attention"] * boxes[..., 2], -1)
        scores[boxes[..., 2] < 1.01 * geometry.min_side] = -1
        scores[(boxes[..., :2] >= geometry.extents(len(boxes))[:, None]).any(-1)] = -1
        best = scores.argmax(1)
        self._opened[rows, best] |= scores[rows, best] >= 0
        # A 1×1 glimpse of a patch would only repeat it, so it takes the patch's middle instead.
        glimpses = boxes[rows, best] if grid > 1 else centred(centres(boxes[rows, best]), boxes[rows, best, 2] / 2)
        glimpses[scores[rows, best] < 0] = (0, 0, 1)
        return glimpse_to_action(widened(glimpses, geometry.closest(grid), geometry.extent), grid, geometry)
