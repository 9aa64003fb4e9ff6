"""The suites. A version never changes once it is released: to change anything, add another."""

from collections.abc import Mapping
from typing import NamedTuple


class BenchmarkCase(NamedTuple):
    data: str
    """The flag that gives its path, or else the name of generated scenes."""
    scenes: int
    """In the whole validation split."""
    task: str
    model: str
    budgets: tuple[int, ...]
    fit: str
    rivals: tuple[str, ...]
    """Built-in policies, and the versioned names of shipped agents."""
    expected: Mapping[str, tuple[float, ...]] = {}
    """For a case that needs no data, each rival's score at each budget, in float32 on a CPU."""


HEURISTICS = ("grid", "central", "edge")
SEED = 0
WITHDRAWN = {"v1": "its search, segmentation and EDGE scores rest on rules that have been corrected"}

SUITES: dict[str, dict[str, BenchmarkCase]] = {
    "v2": {
        "needle": BenchmarkCase(
            *("needle", 2000, "classify", "needle-vit-v1", (16,), "crop"),
            rivals=(*HEURISTICS, "ppo-needle-v1"),
            expected={"grid": (13.4,), "central": (13.4,), "edge": (16.2,), "ppo-needle-v1": (100.0,)},
        ),
        "collage": BenchmarkCase(
            *("collage", 64, "search", "mapper-coco-v2", (132, 196), "keep"),
            rivals=(*HEURISTICS, "greedy"),
            expected={"grid": (25.8, 34.4), "central": (28.1, 36.7), "edge": (43.0, 58.6), "greedy": (50.8, 66.4)},
        ),
        "imagenet": BenchmarkCase(
            *("imagenet", 50_000, "classify", "elastic-vit-b-v1", (16, 25, 49), "crop"),
            rivals=(*HEURISTICS, "zoom", "ppo-elastic-vit-b-v1-crop"),
        ),
        "imagenet-reconstruct": BenchmarkCase(
            *("imagenet", 50_000, "reconstruct", "painter", (16, 64), "crop"),
            rivals=(*HEURISTICS, "greedy"),
        ),
        "coco-search": BenchmarkCase(
            *("coco", 5000, "search", "mapper-coco-v2", (132, 196, 292), "squash"),
            rivals=(*HEURISTICS, "greedy", "ppo-mapper-coco-v2"),
        ),
        "coco-segment": BenchmarkCase(
            *("coco", 5000, "segment", "mapper-coco-v2", (196, 294, 441), "squash"),
            rivals=(*HEURISTICS, "greedy"),
        ),
    }
}
