"""The suites. A version never changes once it is released: to change anything, add another."""

from collections.abc import Mapping
from typing import NamedTuple


class Published(NamedTuple):
    """A paper's own figure, with its own observer. Its name says where its data differs from the case's."""

    name: str
    source: str
    score: float
    pixels: float | None = None


class Case(NamedTuple):
    data: str
    """What `open_scenes` takes. `{}` stands for the path that `flag` gives."""
    scenes: int | None
    """In the whole validation split. The user's own data has no such number."""
    task: str | None
    model: str | None
    budgets: tuple[int, ...]
    fit: str | None
    rivals: tuple[str, ...]
    """Built-in policies, and the versioned names of shipped agents and methods."""
    flag: str | None = None
    download: str | None = None
    """The same scenes without that path, for when the case is asked for by name."""
    glimpse_grid: int | None = None
    """For a policy on the fixed track, where the rivals' glimpses aren't the observer's. A method keeps its own."""
    rival_budgets: Mapping[str, tuple[int, ...]] = {}
    """The points of each rival's curve, where they are not `budgets`."""
    expected: Mapping[str, Mapping[int, float]] = {}
    """Rivals' scores by budget, as measured in float32 on a CPU."""
    published: tuple[Published, ...] = ()


class Suite(NamedTuple):
    cases: dict[str, Case]
    costs: tuple[str, ...]
    """What it ranks by."""
    on_curves: bool
    """Whether a rival is read off its curve at the entrant's cost. If not, its best point for no more cost counts."""


HEURISTICS = ("grid", "central", "edge")
DETR = "hf-hub:facebook/detr-resnet-50@1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
SEED = 0
WITHDRAWN = {"v1": "its search, segmentation and EDGE scores rest on rules that have been corrected"}

V2 = {
    "needle": Case(
        *("needle", 2000, "classify", "needle-vit-v1", (16,), "crop"),
        rivals=(*HEURISTICS, "ppo-needle-v1"),
        expected={"grid": {16: 13.4}, "central": {16: 13.4}, "edge": {16: 16.2}, "ppo-needle-v1": {16: 100.0}},
    ),
    "collage": Case(
        *("collage", 64, "search", "mapper-coco-v2", (132, 196), "keep"),
        rivals=(*HEURISTICS, "greedy"),
        expected={
            "grid": {132: 25.8, 196: 34.4},
            "central": {132: 28.1, 196: 36.7},
            "edge": {132: 43.0, 196: 58.6},
            "greedy": {132: 50.8, 196: 66.4},
        },
    ),
    "imagenet": Case(
        *("{}", 50_000, "classify", "elastic-vit-b-v1", (16, 25, 49), "crop"),
        rivals=(*HEURISTICS, "zoom", "ppo-elastic-vit-b-v1-crop"),
        flag="imagenet",
    ),
    "imagenet-reconstruct": Case(
        *("{}", 50_000, "reconstruct", "painter", (16, 64), "crop"),
        rivals=(*HEURISTICS, "greedy"),
        flag="imagenet",
    ),
    "coco-search": Case(
        *("{}", 5000, "search", "mapper-coco-v2", (132, 196, 292), "squash"),
        rivals=(*HEURISTICS, "greedy", "ppo-mapper-coco-v2"),
        flag="coco",
    ),
    "coco-segment": Case(
        *("{}", 5000, "segment", "mapper-coco-v2", (196, 294, 441), "squash"),
        rivals=(*HEURISTICS, "greedy"),
        flag="coco",
    ),
}

V3 = V2 | {
    "needle": V2["needle"]._replace(
        rival_budgets=dict.fromkeys(V2["needle"].rivals, (4, 8, 16, 64)),
        expected={
            "grid": {4: 10.6, 8: 10.6, 16: 13.4, 64: 77.0},
            "central": {4: 10.6, 8: 11.4, 16: 13.4, 64: 60.2},
            "edge": {4: 10.6, 8: 11.4, 16: 16.2, 64: 23.6},
            "ppo-needle-v1": {4: 10.6, 8: 98.8, 16: 100.0, 64: 100.0},
        },
    ),
    "imagenet": V2["imagenet"]._replace(
        published=(
            Published("ElasticViT, GRID", "Pardyl et al. 2025", 40.57, 16 * 16**2),
            Published("ElasticViT, GRID", "Pardyl et al. 2025", 58.08, 25 * 16**2),
            Published("ElasticViT, GRID", "Pardyl et al. 2025", 73.16, 49 * 16**2),
            Published("AdaGlimpse", "Pardyl et al. 2024", 64.04, 16 * 16**2),
            Published("AdaGlimpse", "Pardyl et al. 2024", 70.76, 24 * 16**2),
            Published("AdaGlimpse", "Pardyl et al. 2024", 76.96, 48 * 16**2),
        )
    ),
    "digits": Case(
        *("cluttered-mnist:from={}", 10_000, "classify", "method-digits-v1", (2,), "crop"),
        rivals=("method-digits-grid-v1", "method-digits-v1"),
        flag="mnist",
        download="cluttered-mnist",
        glimpse_grid=1,
        rival_budgets={"method-digits-grid-v1": (1,)},
        expected={"method-digits-grid-v1": {1: 94.3}, "method-digits-v1": {2: 98.2}},
        published=(Published("RAM, at 60 px", "Mnih et al. 2014", 100 - 4.04, 8 * 3 * 12**2),),
    ),
    "clutter": Case(
        *("collage:size=192,from={}", 10_000, "classify", "method-clutter-v1", (2,), "keep"),
        rivals=("method-clutter-grid-v1", "method-clutter-v1"),
        flag="cifar10",
        download="collage:size=192,from=builtin:cifar10",
        glimpse_grid=1,
        rival_budgets={"method-clutter-grid-v1": (1,)},
        expected={"method-clutter-grid-v1": {1: 46.9}, "method-clutter-v1": {2: 67.6}},
    ),
    "coco-detect": Case(
        *("{}", 5000, "detect", DETR, (625, 1875, 6250), "keep"),
        rivals=("grid", "tiles", "greedy"),
        flag="coco",
        published=(Published("DETR-R50", "Carion et al. 2020", 42.0),),
    ),
    "vstar": Case(
        *("{}", 191, "answer", "smolvlm", (128, 512), "keep"),
        rivals=("grid", "central", "seek", "tiles"),
        flag="vstar",
        published=(
            Published("Qwen2.5-VL-7B", "the Mini-o3 paper", 75.5),
            Published("Mini-o3", "the Mini-o3 paper", 88.2),
        ),
    ),
}

SUITES = {
    "v2": Suite(V2, ("tokens", "gflops"), on_curves=False),
    "v3": Suite(V3, ("pixels", "gflops"), on_curves=True),
}
