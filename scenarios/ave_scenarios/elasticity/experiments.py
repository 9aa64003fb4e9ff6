"""The experiments. Each is panels of conditions, and a condition is a way to lay out patches."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ave_agents.policies import Briefing, Planner
from ave_env.geometry import MAX_PATCHES, Layout, Perturbation, random_patches, split, unit_grid, zoom_layout
from ave_env.support import digest

KINDS = ("scale", "shake", "drop")
SEEDS = 5
Draw = Callable[[int, np.random.Generator], np.ndarray]
"""From the model's native grid to one scene's boxes (T, 3)."""


class Condition(NamedTuple):
    panel: str
    x_label: str
    x: float
    key: str
    """Says all that `draw` does. Conditions with one key are scored once."""
    draw: Draw
    variant: str = ""
    """Tells apart one model's curves within a panel."""


def perturbed(perturbation: Perturbation, seed: int = 0) -> tuple[str, Draw]:
    """A condition's key and draw: the native grid under E_miss ∘ E_pos ∘ E_scale.

    Scaling keeps a patch's top-left corner, and a box that would leave the scene slides back in.
    """

    def draw(native: int, rng: np.random.Generator) -> np.ndarray:
        boxes, mask = perturbation(
            Layout.repeat(unit_grid(native), 1), np.random.default_rng([seed, int(rng.integers(2**62))])
        )
        return boxes[mask]

    low, high = perturbation.scale
    tail = f", seed {seed}" if seed else ""
    scale = f"{low:g}" if low == high else f"{low:g} to {high:g}"
    return f"scale {scale}, shake {perturbation.shake:g}, drop {perturbation.drop:g}{tail}", draw


class Sampled(Planner):
    def __init__(self, condition: Condition, native: int) -> None:
        self.draw = condition.draw
        self.native = native
        self.fingerprint = digest(condition.key, native)

    def most_tokens(self) -> int:
        """Only dropping patches from the native grid gives a number that varies."""
        return min(MAX_PATCHES, max(self.native**2, len(self.draw(self.native, np.random.default_rng(0)))))

    def plan(self, briefing: Briefing) -> Layout:
        return Layout.stack([self.draw(self.native, rng) for rng in briefing.rngs])


# The paper's protocol: each perturbation alone, each pair, and all three; and its stability over seeds.


def at_strength(kinds: tuple[str, ...], strength: float) -> Perturbation:
    """Strength 1 is the paper's most extreme setting: scale 0.5, shake 50%, 80% dropped."""
    scale, shake, drop = (strength * (kind in kinds) for kind in KINDS)
    return Perturbation((round(0.5**scale, 4),) * 2, round(0.5 * shake, 4), round(0.8 * drop, 4))


def _strengths(points: int) -> list[float]:
    return np.linspace(0, 1, points).tolist()


def single(points: int) -> list[Condition]:
    scales = sorted({round(2.0 ** (sign * strength), 4) for strength in _strengths(points) for sign in (-1, 1)})
    conditions = [Condition("scale", "Patch scale", s, *perturbed(Perturbation((s, s)))) for s in scales]
    for kind, label in (("shake", "Shake (% of a patch)"), ("drop", "Patches dropped (%)")):
        each = (at_strength((kind,), strength) for strength in _strengths(points))
        conditions += [Condition(kind, label, 100 * getattr(p, kind), *perturbed(p)) for p in each]
    return conditions


def _together(kinds: tuple[str, ...], points: int) -> list[Condition]:
    panel = " + ".join(kinds)
    return [Condition(panel, "Strength", s, *perturbed(at_strength(kinds, s))) for s in _strengths(points)]


def pairs(points: int) -> list[Condition]:
    return [condition for kinds in combinations(KINDS, 2) for condition in _together(kinds, points)]


def combined(points: int) -> list[Condition]:
    return _together(KINDS, points)


def scarce(points: int) -> list[Condition]:
    """The hardest settings alone, which are also the cheapest to run."""
    scales = (at_strength(("scale",), s).scale for s in _strengths(points))
    drop = at_strength(("drop",), 1).drop
    return [
        Condition(f"{drop:.0%} dropped", "Patch scale", s[0], *perturbed(Perturbation(s, drop=drop))) for s in scales
    ]


def stability(points: int) -> list[Condition]:
    hardest = at_strength(KINDS, 1)
    return [Condition("all three, at full strength", "Seed", n, *perturbed(hardest, n)) for n in range(SEEDS)]


# The supplement's experiments: grid density, rescaling against dropping, and redundant patches; and two of ours.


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


EXPERIMENTS: dict[str, Callable[[int], list[Condition]]] = {
    experiment.__name__: experiment
    for experiment in (single, pairs, combined, scarce, stability, density, blocks, redundancy, sharpening, overlap)
}
"""Each takes the number of points in a sweep."""
