"""Whose moves each scene gets under `shuffled:`. That depends on the scenes alone, never on a batch."""

from itertools import chain

import numpy as np

from ave_agents.policies import Move
from ave_env.episodes import Setup
from ave_env.geometry import Geometry, Layout, carried, rectangle_around, view_layout
from ave_env.scenes import BrokenSceneError
from ave_env.support import AVEError

MOST_TRIED = 10_000


def partner_of(setup: Setup, index: int) -> int:
    """The scene half of the data away or, from there on, the first of another image that offers an episode.

    Folders list a class's scenes together, so that far away the class is another.
    """
    source = setup.source
    total = len(source)
    onwards = range(index - total // 2, index - total // 2 + min(total, MOST_TRIED))
    other_images = (other % total for other in onwards if source.origin(other % total) != source.origin(index))
    other_crops = (other % total for other in onwards if other % total != index)
    for other in chain(other_images, other_crops):
        if _offers_an_episode(setup, other):
            return other
    raise AVEError("shuffled needs at least two scenes that offer an episode, to swap their boxes.")


def handed_over(
    move: Move, rows: list[int], glimpse_tokens: int, there: Geometry, here: Geometry, setup: Setup
) -> Move:
    """These rows of a move, with each glimpse where the same action puts it on a scene of another shape.

    Its words are left behind, as they are about another episode.
    """
    count = len(move.layout.mask)
    layout = Layout(move.layout.boxes[rows], move.layout.mask[rows])
    if not (there.square and here.square):
        extents = there.extents(count)[rows], here.extents(len(rows))
        if setup.reads_views:
            each = zip(*layout, *extents, strict=True)
            layout = Layout.stack([_view_carried(boxes[mask], old, new, setup) for boxes, mask, old, new in each])
        else:
            layout = layout._replace(boxes=carried(layout.boxes, glimpse_tokens, *extents))
    return Move(layout, np.broadcast_to(move.last, count)[rows])


def _view_carried(boxes: np.ndarray, old: np.ndarray, new: np.ndarray, setup: Setup) -> np.ndarray:
    """The view of the same share of another scene's width and height."""
    if not len(boxes) or np.array_equal(old, new):
        return boxes
    return view_layout(rectangle_around(boxes, old) * np.tile(new / old, 2), len(boxes), setup.spec.squashes)


def _offers_an_episode(setup: Setup, index: int) -> bool:
    try:
        slots = setup.cache.acquire(np.array([index]))
    except BrokenSceneError:  # It is reported, or skipped, when its own turn comes.
        return False
    try:
        return bool(setup.task.offered(setup.cache.scenes[slots[0]]))
    finally:
        setup.cache.release(slots)
