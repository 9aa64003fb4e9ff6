"""Plays every entry in every episode exactly once, a batch at a time."""

import contextlib
import re
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ave_agents.policies import seen_by
from ave_agents.referee import Referee, rules_for, step_tokens
from ave_env.episodes import Rules, SensingSettings, Setup, open_observer
from ave_env.geometry import Perturbation
from ave_env.scenes import BrokenSceneError, SceneSource
from ave_env.support import (
    AVEError,
    flag,
    gathered,
    own_device,
    process_count,
    process_rank,
    progress,
    require_agreement,
    require_count,
    values_of,
)
from ave_scenarios.evaluation.batches import Batch, Journal, joined, play_batch
from ave_scenarios.evaluation.entries import Entry, UnsuitedModelError
from ave_scenarios.evaluation.scores import Scored
from ave_scenarios.evaluation.unseen import UnseenScenes
from ave_scenarios.flags import GridFlags, ScoringFlags

CPU_BATCH = 32
GPU_BATCH = 256
LARGE_SCENES_BATCH = 8
LARGE_SIDE = 2048
PICTURED_SCENES = 512
CPU_NOTE = "Every elastic-vit-b model is ViT-B briefly adapted on a CPU, not the paper's 800-epoch ElasticViT."


class Runner:
    def __init__(
        self,
        source: SceneSource,
        settings: ScoringFlags,
        out: Path | None = None,
        noise: Perturbation | None = None,
        trajectories: bool = False,
        policy_seed: int | None = None,
    ) -> None:
        """Finished batches are kept under `out`, if given."""
        self.source = source
        self.settings = settings
        self.seed = settings.seed if policy_seed is None else policy_seed
        self.noise = noise
        self.trajectories = trajectories
        self.device = own_device(settings.device)
        self.most_scenes = CPU_BATCH if self.device == "cpu" else GPU_BATCH
        if settings.batch is not None:
            require_count("--batch", settings.batch)
            self.most_scenes = settings.batch
        self.grids = values_of(settings, GridFlags)
        for name, grid in self.grids.items():
            require_count(flag(name), 1 if grid is None else grid)
        self.folder = out and out / "progress"
        self.unseen = UnseenScenes(source, settings.allow_seen)
        self.skipped: set[int] = set()
        self.without_episodes = 0

    @cached_property
    def data_fingerprint(self) -> str | None:
        return self.source.fingerprint()

    def fingerprints(self, setups: Sequence[Setup]) -> dict[str, str | None]:
        models = {f"model {setup.spec.name}": setup.spec.fingerprint for setup in setups}
        tasks = {name: value for name, value in setups[0].non_default_settings.items() if name == "task"}
        return {"data": self.data_fingerprint} | self.unseen.fingerprints() | models | tasks

    def skipped_names(self) -> list[str]:
        return [self.source.name(index) for index in sorted(self.skipped)]

    def notes(self, setups: Iterable[Setup]) -> list[str]:
        """What a reader of the scores must know."""
        notes = [CPU_NOTE] if any("elastic-vit-b" in setup.spec.name for setup in setups) else []
        notes += [self.source.note] if self.source.note else []
        notes += self.unseen.notes()
        if self.without_episodes:
            notes.append(
                f"Left out, as they offer no episode: {self.without_episodes:,} of {len(self.source):,} scenes."
            )
        if names := self.skipped_names():
            listed = ", ".join(names[:5]) + (", and more in run.json" if len(names) > 5 else "")
            notes.append(f"Left out of n, as unreadable ({len(names)}): {listed}.")
        return notes

    def setup(self, model: Any = None) -> Setup:
        observer = open_observer(model, self.source, self.settings.task, self.device, self.settings.precision)
        sensing = values_of(self.settings, SensingSettings)
        # No scene is visited twice, so the cache need hold only the batches in hand.
        room = self._batch_size(self.settings.scene_size or observer.spec.scene_size) + 2
        try:
            setup = Setup(self.source, observer, room, self.settings.seed, device=self.device, cache_bytes=0, **sensing)
        except AVEError as error:
            raise UnsuitedModelError(str(error)) from None
        setup.require_truth()
        return setup

    def _batch_size(self, scene_size: int) -> int:
        is_large = self.settings.batch is None and scene_size > LARGE_SIDE
        return LARGE_SCENES_BATCH if is_large else self.most_scenes

    def most_steps(self, entry: Entry) -> int:
        """In one episode. It refuses an entry that can't play here."""
        return entry.budget // step_tokens(entry.policy, self._rules(entry))

    def _rules(self, entry: Entry) -> Rules:
        return rules_for(entry.policy, entry.setup, entry.budget, noise=self.noise, **self.grids)

    def score(self, entries: Sequence[Entry]) -> list[Scored]:
        """In the order of the entries. Those of one observer play together, so that it decodes a scene once."""
        require_agreement(self._must_agree(entries))
        scores: dict[int, Scored] = {}
        for setup in dict.fromkeys(entry.setup for entry in entries):
            own = [entry for entry in entries if entry.setup is setup]
            for entry, batches in zip(own, self._play(setup, own), strict=True):
                scores[id(entry)] = self._scored(entry, batches)
        return [scores[id(entry)] for entry in entries]

    def _must_agree(self, entries: Sequence[Entry]) -> dict[str, Any]:
        """All that decides an outcome, or where it is filed. A path may differ between machines."""
        if process_count() == 1:
            return {}
        facts: dict[str, Any] = {"the number of scenes": len(self.source), "the scenes": self.data_fingerprint}
        facts |= {"the scenes left out": self.unseen.fingerprints(), "the seeds": (self.settings.seed, self.seed)}
        facts |= {"--noise": repr(self.noise), "--trajectories": self.trajectories, "the rows": len(entries)}
        facts |= {flag(name): grid for name, grid in self.grids.items()}
        for row, entry in enumerate(entries, 1):
            for name, value in entry.identity().items():
                facts[f"{name} in row {row}"] = re.sub(r" at 0x\w+", "", str(value))  # An address is no difference.
            facts[f"--batch in row {row}"] = self._batch_size(entry.setup.spec.scene_size)
        return facts

    def _play(self, setup: Setup, entries: Sequence[Entry]) -> list[list[Batch]]:
        """Each entry's batches, from every process."""
        size = self._batch_size(setup.spec.scene_size)
        shared = (self.data_fingerprint, self.seed, self.grids, size, self.device.partition(":")[0])
        journals = [Journal(self.folder, entry, *shared, repr(self.noise), self.trajectories) for entry in entries]
        own = list(enumerate(split_scenes(self.unseen.indices, size)))[process_rank() :: process_count()]
        rounds = []  # For each batch of scenes, what each entry did.
        total = sum(len(indices) for _, indices in own)
        with progress(None, f"Scoring {setup.spec.name}", total=total, unit=" scenes") as bar:
            for place, (number, indices) in enumerate(own):
                batches = [journal.read(number, indices) for journal in journals]
                if not all(batches):
                    ahead = own[place + 1][1] if place + 1 < len(own) else indices
                    setup.cache.prefetch([*indices.tolist(), *ahead.tolist()])
                    batches = self._complete(entries, journals, batches, number, indices, number * size)
                rounds.append(batches)
                bar.update(len(indices))
        everyone = [batches for each in gathered(rounds) for batches in each]
        return [[batches[column] for batches in everyone] for column in range(len(entries))]

    def _complete(
        self,
        entries: Sequence[Entry],
        journals: Sequence[Journal],
        kept: Sequence[Batch | None],
        number: int,
        indices: np.ndarray,
        scenes_before: int,
    ) -> list[Batch | None]:
        """Play the entries whose journals don't hold this batch."""
        indices = readable(entries[0].setup, indices, self.settings.skip_broken)
        logged = scenes_before < PICTURED_SCENES
        batches: list[Batch | None] = []
        with contextlib.ExitStack() as stack:
            referees = {
                setup: stack.enter_context(Referee(setup, indices, self.seed, noise=self.noise, **self.grids))
                for setup in dict.fromkeys(entry.scorer for entry in entries)
            }
            for entry, journal, batch in zip(entries, journals, kept, strict=True):
                if batch is None:
                    player = referees[entry.setup]
                    batch = play_batch(entry, player, referees[entry.scorer], indices, logged, self.trajectories)
                    journal.write(number, batch)
                batches.append(batch)
        return batches

    def _scored(self, entry: Entry, batches: Sequence[Batch]) -> Scored:
        outcomes, logs, trace = joined(batches)
        read = np.concatenate([batch.read for batch in batches])
        self.skipped |= set(np.setdiff1d(self.unseen.indices, read).tolist())
        self.without_episodes = len(np.setdiff1d(read, outcomes["scene"]))
        seen = self.unseen.scored_despite(entry.setup.spec.seen, entry.scorer.spec.seen, seen_by(entry.policy))
        return Scored(entry, self._rules(entry), seen, outcomes, logs, trace)


def split_scenes(indices: np.ndarray, size: int) -> list[np.ndarray]:
    """Each batch is a run of the first half and one of the second.

    Runs read shards in order, and `shuffled` finds its partners, half of the scenes away, already decoded.
    """
    parts = -(-len(indices) // size)
    first, second = (np.array_split(half, parts) for half in np.array_split(indices, 2))
    return [batch for pair in zip(first, second, strict=True) if len(batch := np.concatenate(pair))]


def readable(setup: Setup, indices: np.ndarray, skip_broken: bool) -> np.ndarray:
    """Those of the scenes that decode, which are left in the cache."""
    kept = []
    for index in indices.tolist():
        try:
            setup.cache.release(setup.cache.acquire(np.array([index])))
            kept.append(index)
        except BrokenSceneError as error:
            if not skip_broken:
                raise BrokenSceneError(f"{error} Mend it, or pass --skip-broken.") from None
            print(f"Skipped: {error}", file=sys.stderr)
    return np.array(kept, np.int64)
