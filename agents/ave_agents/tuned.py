"""The rivals that an agent must beat: layouts that ignore the scene, tuned on training scenes."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ave_agents.policy import Briefing, Planner, Policy
from ave_agents.referee import Referee
from ave_env import layouts
from ave_env.boxes import MIN_PATCH_SIDE, Layout, centred, centres, glimpse_to_action, split, unit_grid, within
from ave_env.errors import AVEError
from ave_env.files import cache_folder, digest, read_json, write_json
from ave_env.progress import progress
from ave_env.scenes.source import SceneSource
from ave_env.scenes.splits import hold_out, sample
from ave_env.world import World

SHIPPED = Path(__file__).parent / "shipped"
FORMAT = 1
SCENES = 200
"""Held-out scenes to tune on; five times as many where they are generated, and so cheap."""
SIDES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)
MOVES = 24

Score = Callable[[np.ndarray], float]


class Tuning:
    """Tuned layouts for one observer: found on `scenes` when first needed, or else the shipped ones."""

    def __init__(self, world: World, scenes: SceneSource | None) -> None:
        self.world, self.scenes, model = world, scenes, world.spec.fingerprint
        self.found: dict[str, Any] = {}
        self.file = SHIPPED / f"tuning-{model}.json"
        self.fingerprint: str | None = digest("shipped", model)
        if scenes is not None:
            data = scenes.fingerprint()
            self.fingerprint = model and data and digest(model, data, world.resampling, SCENES, SIDES, MOVES)
            self.file = cache_folder() / "tuning" / f"{self.fingerprint}.json"
        if self.fingerprint and self.file.exists():
            self.found = read_json(self.file, "tuning", FORMAT)["layouts"]

    def get(self, key: str, search: Callable[[Score], Any]) -> Any:
        if key not in self.found:
            if self.scenes is None:
                ready = f" It is tuned for: {', '.join(self.found)}." if self.found else ""
                raise AVEError(f"{self.world.spec.name} has no tuned {key}. Pass --tune-on TRAINING_DATA.{ready}")
            self.found[key] = self._search(self.scenes, key, search)
            if self.fingerprint:
                record = {"kind": "tuning", "format": FORMAT, "model": self.world.spec.name, "layouts": self.found}
                write_json(self.file, record)
        return self.found[key]

    def _search(self, scenes: SceneSource, key: str, search: Callable[[Score], Any]) -> Any:
        held_out, played = (sample(hold_out(scenes)[1], SCENES * (5 if scenes.generated else 1), seed=0), self.world)
        world = World(
            held_out, played.observer, len(held_out), resampling=played.resampling, device=played.device or "cpu"
        )
        with (
            Referee(world, np.arange(len(held_out))) as referee,
            progress(None, f"Tuning {key}", unit=" layouts") as bar,
        ):

            def score(boxes: np.ndarray) -> float:
                """The truth's mean probability, which is far less noisy than accuracy on so few scenes."""
                bar.update()
                logits = referee.sense(Layout.repeat(boxes, len(held_out))).logits
                likelihood = world.task.log_likelihood(logits, referee.truth())
                return float(np.mean(likelihood if world.spec.multi_label else np.exp(likelihood)))

            return search(score)


class Zoom(Planner):
    """GRID over a central crop of tuned size."""

    def __init__(self, tuning: Tuning) -> None:
        self.tuning, self.fingerprint = tuning, tuning.fingerprint and digest("zoom", tuning.fingerprint)

    def plan(self, briefing: Briefing) -> Layout:
        tokens = math.isqrt(briefing.budget) ** 2
        side = self.tuning.get(
            f"zoom at {tokens} tokens", lambda score: max(SIDES, key=lambda side: score(layouts.zoom(tokens, side)))
        )
        return Layout.repeat(layouts.zoom(tokens, side), briefing.count)


class Fixed(Policy):
    """One tuned sequence of glimpses for all scenes."""

    def __init__(self, tuning: Tuning) -> None:
        self.tuning, self.fingerprint = tuning, tuning.fingerprint and digest("fixed", tuning.fingerprint)

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        grid = briefing.glimpse_grid
        count = briefing.budget // grid**2
        key = f"fixed at {count * grid**2} tokens in {grid}×{grid} glimpses"
        glimpses = self.tuning.get(key, lambda score: best_sequence(count, grid, score).round(4).tolist())
        self._actions = iter(glimpse_to_action(np.array(glimpses), grid))

    def act(self, observation: Any) -> np.ndarray:
        return np.tile(next(self._actions), (self.briefing.count, 1))


def best_sequence(count: int, grid: int, score: Score) -> np.ndarray:
    """Start from the best of a few tilings and foveas, then keep each random move that helps."""

    def worth(glimpses: np.ndarray) -> float:
        return score(split(glimpses, grid).reshape(-1, 3))

    best, rng = max(_starts(count), key=worth), np.random.default_rng(0)
    for _ in range(MOVES):
        moved, which = best.copy(), rng.integers(count)
        side = np.clip(best[which, 2] * 2 ** rng.normal(0, 0.3), MIN_PATCH_SIDE * grid, 1)
        moved[which] = centred(centres(best[which]) + rng.normal(0, 0.15 * side, 2), np.array(side))
        best = max(best, moved, key=worth)
    return best[np.argsort(-best[:, 2], kind="stable")].astype(np.float64)


def _starts(count: int) -> list[np.ndarray]:
    """A tiling of a central crop, with the glimpses left over nested around the centre."""
    starts = []
    for side in (1.0, 0.8, 0.7, 0.6, 0.5):
        for across in sorted({math.isqrt(count), math.isqrt(count - 1), 0}):
            tiles = within(unit_grid(across), layouts.zoom(1, side)) if across else np.zeros((0, 3), np.float32)
            nested = np.geomspace(min(1, side + 0.15), 0.45 * side, count - across**2)
            starts.append(np.vstack([tiles, *(layouts.zoom(1, float(width)) for width in nested)]))
    return starts
