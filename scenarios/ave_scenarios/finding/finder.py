"""The task `detect`, played by `greedy` on pictures that have no labels."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ave_agents.policies import GreedyTiles, TileSearch
from ave_agents.referee import Referee
from ave_env.episodes import Setup
from ave_env.geometry import rectangle_around, usual_tile
from ave_env.scenes import SceneSource
from ave_env.sensor import scene_size
from ave_env.support import AVEError, progress, require_between, require_count, to_numpy
from ave_env.tasks import Detect
from ave_scenarios.finding.found import Box, Detection, Found
from ave_scenarios.finding.pictures import pictures_in
from elastic_model.detectors import Detector, load_detector

USUAL_MODEL = "builtin:owl-vit"
USUAL_EFFORT = 0.25
BETWEEN_PHRASES = re.compile(r"[,;\n]|(?<!\b[A-Z])(?<!\b[A-Z][a-z])\.(?=\s|$)")
"""A comma, a semicolon, or a full stop that doesn't end an abbreviation such as St."""
ARTICLE = re.compile(r"^(an?|the) ", re.IGNORECASE)


def find(
    image: Any,
    words: str | Sequence[str] | None = None,
    *,
    model: Any = None,
    effort: float | None = None,
    budget: int | None = None,
    threshold: float | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Any:
    """Find every match for `words` in a picture, and return a `Found`. For several pictures, return a list of them.

    `image` is a path, a Pillow image, an array or a tensor; or a list, a batch, a folder or a pattern. `words` is a
    list of phrases, or a text with commas or full stops between them. `model` is `owl-vit`, a Transformers detector or
    a function; one with classes of its own needs no words.

    `effort` is the share of the tiles that are looked at, from 0 for one pass to 1 for all. It is a quarter, unless a
    `budget` gives the most tokens for a picture. Boxes under a confidence of `threshold` are left out: by default 0.17
    for `owl-vit`, 0.5 for a model with classes, and 0 for a function.
    """
    pictures, several, _ = pictures_in(image)
    finder = Finder(words, model, effort, budget, threshold, device, precision)
    if not several:
        return finder.search(pictures[0].open())
    return [finder.search(picture.open()) for picture in progress(pictures, "Searching", unit=" pictures")]


def phrases_in(words: object) -> list[str]:
    """A list's items are taken whole, so a phrase in a list may have a comma."""
    if isinstance(words, str):
        phrases = BETWEEN_PHRASES.split(words)
    elif isinstance(words, list | tuple | np.ndarray) and all(isinstance(phrase, str) for phrase in words):
        phrases = list(words)
    else:
        raise AVEError(f"The words to look for must be a text or a list of texts, not {words!r:.60}.")
    if not (phrases := [" ".join(phrase.split()) for phrase in phrases if phrase.strip()]):
        raise AVEError('There are no words to look for. Give some, such as "a red umbrella".')
    return list(dict.fromkeys(phrases))


class Finder:
    """A detector and what to look for with it. The arguments are those of `find`."""

    def __init__(
        self,
        words: str | Sequence[str] | None,
        model: Any = None,
        effort: float | None = None,
        budget: int | None = None,
        threshold: float | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.phrases = None if words is None and model is not None else phrases_in("" if words is None else words)
        self.effort = (USUAL_EFFORT if budget is None else 1.0) if effort is None else effort
        require_between("effort", self.effort, 0, 1)
        require_between("threshold", threshold or 0, 0, 1)
        if budget is not None:
            require_count("budget", budget)
        self.budget = budget

        model = USUAL_MODEL if model is None else model
        # A folder or a function may have changed since the last call.
        is_published = isinstance(model, str) and model.startswith((USUAL_MODEL, "owl-vit", "hf-hub:"))
        load: Any = _loaded_once if is_published else load_detector
        self.detector: Detector = load(model, device, precision)
        if budget is not None and budget < self.detector.spec.glimpse_grid**2:
            self.detector = self.detector.with_grid(math.isqrt(budget))
        if self.phrases and not self.detector.reads_words:
            self.phrases = list(dict.fromkeys(ARTICLE.sub("", phrase) for phrase in self.phrases))
        self.detector.looking_for(self.phrases)  # It refuses what it can't look for, before any picture is read.
        self.threshold = self.detector.likely if threshold is None else threshold

    def search(self, source: SceneSource) -> Found:
        """Of a source that holds one picture."""
        spec = self.detector.spec
        view_side = spec.glimpse_grid * spec.patch_size
        setup = Setup(source, self.detector, 1, task=Detect(self.phrases))
        with Referee(setup, np.array([0])) as referee:
            (scene,) = referee.scenes
            size = np.array(scene_size(scene))
            tiles = TileSearch(size.tolist(), usual_tile(size.tolist(), view_side))
            budget = min(tiles.views_at(self.effort) * spec.glimpse_grid**2, self.budget or math.inf)
            rollout = referee.play(GreedyTiles(self.effort), int(budget))
            overview = to_numpy(scene.picture).copy()
        steps = [move.layout.boxes[move.layout.mask] for move in rollout.moves]
        views = [_in_pixels(rectangle_around(boxes, scene.extent), size) for boxes in steps if len(boxes)]
        belief = rollout.belief[0]
        names = setup.task.names  # type: ignore[attr-defined]
        likely = belief[belief[:, 4] >= self.threshold]
        detections = [Detection(_in_pixels(row, size), float(row[4]), names[int(row[5])]) for row in likely]
        return Found(
            words=", ".join(self.phrases or ()),
            box=detections[0].box if detections else None,
            confidence=float(belief[:, 4].max(initial=0)),
            tokens=int(rollout.tokens[0]),
            gflops=None if np.isnan(rollout.gflops[0]) else float(rollout.gflops[0]),
            best_guess=_in_pixels(belief[0], size) if len(belief) else None,
            size=tuple(size.tolist()),
            detections=detections,
            complete=len(views) == tiles.views_at(1),
            unseen=_uncovered([view for view in views if max(view[2:]) <= view_side + 1], size),
            glimpses=views[1:],
            overview=overview,
        )


_loaded_once = lru_cache(maxsize=1)(load_detector)


def _in_pixels(rectangle: np.ndarray, size: np.ndarray) -> Box:
    """From fractions of the longer side. It is cut to the picture, and keeps a pixel at least."""
    low = np.rint(rectangle[:2] * size.max()).clip(0, size - 1)
    high = np.rint((rectangle[:2] + rectangle[2:4]) * size.max()).clip(low + 1, size)
    x, y, width, height = (int(value) for value in (*low, *(high - low)))
    return x, y, width, height


def _uncovered(views: Sequence[Box], size: np.ndarray) -> float:
    """The share of a picture that lies in none of these."""
    starts = np.reshape(views, (-1, 4))[:, :2]
    ends = starts + np.reshape(views, (-1, 4))[:, 2:]
    xs, ys = (np.unique([0, size[axis], *starts[:, axis], *ends[:, axis]]) for axis in (0, 1))
    areas = np.outer(np.diff(ys), np.diff(xs))
    for (left, top), (right, bottom) in zip(starts, ends, strict=True):
        areas[slice(*ys.searchsorted([top, bottom])), slice(*xs.searchsorted([left, right]))] = 0
    return float(areas.sum() / size.prod())
