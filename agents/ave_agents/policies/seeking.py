"""`seek` for questions: where to look, chosen with no labels and no tool calls."""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from cachetools import LRUCache

from ave_agents.policies.detecting import ViewPolicy, closer_views, framing, in_turn, sizes_of, whole
from ave_agents.policies.game import Briefing, Game
from ave_agents.policies.moves import Move
from ave_env.support import BUILT_IN, AVEError, require_between, require_choice
from ave_env.tasks import Prompt

MARGIN = 1.6
LEAST_CONFIDENCE = 0.02
"""Under this, OWL-ViT has found nothing, as for a line of text. It was chosen on training pictures, as was the next."""
ATTENDED_SHARE = 0.3
"""Of the picture, in a view that attention chooses. A map is too coarse to aim a closer one."""
FINE_CELLS = 64
"""Along each side of the picture: the places that such a view may be centred on."""
REMEMBERED_SEARCHES = 4096
GUIDES = ("both", "owl-vit", "attention")


@lru_cache(maxsize=1)
def _owl_vit(device: str) -> tuple[Any, LRUCache]:
    """The detector, and what it has found. A control plays the same searches again."""
    from elastic_model.detectors import load_detector  # which loads torch

    return load_detector(f"{BUILT_IN}owl-vit", device, "float32"), LRUCache(REMEMBERED_SEARCHES)


class SeekAnswer(ViewPolicy):
    """The whole picture, and then where OWL-ViT finds the question's words in that view.

    If it finds nothing, they go where the question draws the model's own attention. Every pass is charged.
    """

    def __init__(self, by: str = "both", margin: float = MARGIN, device: str = "cpu") -> None:
        """`by` may be `owl-vit` or `attention` alone. OWL-ViT runs on `device`. A view is `margin` times its box."""
        require_choice("seek's by", by, GUIDES)
        require_between("seek's margin", margin, 1, 100)
        self.by = by
        self.margin = margin
        self.device = device
        self.fingerprint = f"seek by {by} {margin:g}"

    def choose_steps(self, game: Game) -> Iterator[Move]:
        briefing = game.briefing
        yield whole(briefing)
        if not closer_views(briefing):
            return
        if self.by != "attention":
            detector, _ = _owl_vit(self.device)
            game.charge(float(detector.gflops(np.array([detector.spec.glimpse_grid**2]))[0]))
        sizes = enumerate(sizes_of(briefing))
        yield from in_turn(briefing, [_frames(briefing, self._leads(briefing, row), size) for row, size in sizes])

    def _leads(self, briefing: Briefing, row: int) -> np.ndarray:
        """Squares (K, 3) that are worth a view, the likeliest first: each one's middle and side, in pixels."""
        assert briefing.attention
        size = sizes_of(briefing)[row]
        if self.by == "attention":
            if (attention := briefing.attention(row)) is None:
                raise AVEError("seek:by=attention needs a model that runs here, with tokens that tile a view.")
            return attended_squares(attention, size)
        found = self._found(briefing, row)
        is_unsure = self.by == "both" and found.confidences[0] < LEAST_CONFIDENCE
        if is_unsure and (attention := briefing.attention(row)) is not None:
            return attended_squares(attention, size)
        corners, lengths = np.hsplit(found.boxes * np.tile(size, 2), 2)
        return np.column_stack([corners + lengths / 2, self.margin * lengths.max(1)])

    def _found(self, briefing: Briefing, row: int) -> Any:
        """OWL-ViT's proposals in an episode's first view."""
        assert briefing.seen and briefing.goal_texts
        detector, remembered = _owl_vit(self.device)
        picture = briefing.seen()[row][0].picture()
        goal = briefing.goal_texts[row]
        words = detector.shortened(goal.question if isinstance(goal, Prompt) else goal)
        if (key := (hashlib.sha1(picture.tobytes()).digest(), picture.shape, words)) not in remembered:
            (remembered[key],) = detector.detect([picture], [words])
        return remembered[key]


def attended_squares(attention: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Squares (K, 3) all over a picture, by the attention that each holds near its middle, the most first."""
    from scipy.ndimage import gaussian_filter  # which is slow to import

    side = np.sqrt(ATTENDED_SHARE * size.prod())
    middles = (np.arange(FINE_CELLS) + 0.5) / FINE_CELLS
    fine = attention[np.ix_(*((middles * tokens).astype(int) for tokens in attention.shape))]
    spread = FINE_CELLS * np.minimum(side / size[::-1], 1) / 4
    held = gaussian_filter(fine, spread, mode="constant")
    rows, columns = np.unravel_index(np.argsort(-held, axis=None, kind="stable"), held.shape)
    return np.column_stack([middles[columns] * size[0], middles[rows] * size[1], np.full(held.size, side)])


def _frames(briefing: Briefing, leads: np.ndarray, size: np.ndarray) -> list[np.ndarray]:
    """A lead gets no view if only the whole picture would hold it, or if an earlier view holds its middle."""
    closest = briefing.geometry.closest(briefing.glimpse_grid) * size.max()
    leads = leads[np.maximum(leads[:, 2], closest) < size.max()]
    frames: list[np.ndarray] = []
    while len(leads) and len(frames) < closer_views(briefing):
        (x, y, side), leads = leads[0], leads[1:]
        frame = framing(np.array([x, y, 0, 0]), max(side, closest), size)
        frames.append(frame)
        leads = leads[(abs(leads[:, :2] - frame[:2] - frame[2:] / 2) >= frame[2:] / 2).any(1)]
    return frames
