"""The supplement's experiments: grid density, rescaling against dropping, and redundant patches; and two of ours."""

from functools import partial

import numpy as np

from ave_env.geometry import Perturbation, random_patches, split, unit_grid, zoom_layout
from ave_scenarios.elasticity.sweep import Condition, perturbed


def _plain_at_zero(conditions: list[Condition], zero: float = 0) -> list[Condition]:
    """Where a sweep starts from the plain grid, share that score with the other sweeps."""
    key, draw = perturbed(Perturbation())
    return [c._replace(key=key, draw=draw) if c.x == zero else c for c in conditions]


def _denser(scale: float, native: int, rng: np.random.Generator) -> np.ndarray:
    return unit_grid(max(1, round(native / scale)))


def density(points: int) -> list[Condition]:
    scales = sorted({1.0, *np.geomspace(0.5, 2, max(points, 3)).round(3).tolist()})
    label = "Patch scale, with the scene still covered"
    return _plain_at_zero([Condition("grid density", label, s, f"density {s}", partial(_denser, s)) for s in scales], 1)


def reduced_blocks(merge: bool, share: float, native: int, rng: np.random.Generator) -> np.ndarray:
    """The native grid, with some 2×2 blocks each cut to one token: a single large patch, or one of the four."""
    cells = unit_grid(native)
    across = native // 2
    blocks = unit_grid(across) * np.float32(2 * across / native)
    chosen = blocks[rng.permutation(len(blocks))[: round(share * len(blocks))]]
    offsets = cells[:, None, :2] + cells[:, None, 2:] / 2 - chosen[:, :2]
    untouched = cells[~((offsets > 0) & (offsets < chosen[:, 2:])).all(-1).any(1)]
    kept = split(chosen, 2)[np.arange(len(chosen)), rng.integers(4, size=len(chosen))]
    return np.concatenate([untouched, chosen if merge else kept])


def blocks(points: int) -> list[Condition]:
    return _plain_at_zero([
        Condition(
            "fewer tokens", "2×2 blocks cut to one token (%)", 100 * share, f"blocks {variant} {share:g}",
            partial(reduced_blocks, variant == "rescaled", share), variant,
        )
        for variant in ("rescaled", "dropped")
        for share in np.linspace(0, 1, points).tolist()
    ])  # fmt: skip


def with_redundant(share: float, native: int, rng: np.random.Generator) -> np.ndarray:
    extra = random_patches(round(share * native**2), (0.5 / native, min(1, 2 / native)), rng)
    return np.concatenate([unit_grid(native), extra])


def redundancy(points: int) -> list[Condition]:
    label = "Random patches added (% of the grid)"
    shares = np.linspace(0, 1, points).tolist()
    return _plain_at_zero(
        [Condition("redundancy", label, 100 * s, f"redundant {s:g}", partial(with_redundant, s)) for s in shares]
    )


def sharpened(glimpses: int, native: int, rng: np.random.Generator) -> np.ndarray:
    """The 4×4 grid, and glimpses twice as sharp at random places."""
    closer = split(random_patches(glimpses, (0.25, 0.25), rng), 2)
    return np.concatenate([unit_grid(4), closer.reshape(-1, 3)])


def sharpening(points: int) -> list[Condition]:
    label = "Sharper glimpses added to a 4×4 grid"
    return [Condition("sharpening", label, n, f"sharpened {n}", partial(sharpened, n)) for n in range(points)]


OVERLAPPED = {"4×4 grid": (16, 1.0), "7×7 grid": (49, 1.0), "6×6 central crop": (36, 0.75)}
"""Each layout's tokens, and the side of the scene's middle that it covers."""
OVERLAPPING_SIDES = (0.25, 0.75)


def overlapped(layout: str, grid: int, native: int, rng: np.random.Generator) -> np.ndarray:
    """That layout and, unless `grid` is 0, one grid × grid glimpse of random size and place."""
    boxes = zoom_layout(*OVERLAPPED[layout])
    return np.concatenate([boxes, split(random_patches(1, OVERLAPPING_SIDES, rng)[0], grid)]) if grid else boxes


def overlap(points: int) -> list[Condition]:
    label = "Tokens in one glimpse added over it"
    return [
        Condition(layout, label, grid**2, f"{layout} + {grid}×{grid}", partial(overlapped, layout, grid))
        for layout in OVERLAPPED
        for grid in range(0, 2 * points, 2)
    ]
