"""Where things are: boxes, actions and their zoom limit, layouts, perturbations. No pixels are stored here."""

from ave_env.geometry.actions import USUAL, Geometry, action_to_glimpse, glimpse_to_action, reaimed
from ave_env.geometry.boxes import (
    MAX_BUDGET,
    MAX_PATCHES,
    SQUARE,
    Extent,
    Layout,
    around,
    carried,
    centred,
    centres,
    outside,
    rectangle_around,
    slid_inside,
    split,
    unit_grid,
    widened,
    within,
)
from ave_env.geometry.layouts import (
    central_layout,
    edge_layout,
    edge_map,
    glimpses_around,
    grid_layout,
    quadtree,
    random_glimpses,
    random_patches,
    view_layout,
    zoom_layout,
)
from ave_env.geometry.perturbations import Perturbation
from ave_env.geometry.pyramid import chosen_actions, level_cover, pyramid_actions, pyramid_cells, useful_levels
from ave_env.geometry.tiling import USUAL_OVERLAP, Tiling, usual_tile
