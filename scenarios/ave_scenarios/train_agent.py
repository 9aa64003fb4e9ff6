"""`ave train-agent`: its flags, its scenes and its seeds."""

import shlex
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ave_agents.rl import PRESETS, AgentSettings, train_agent
from ave_env.episodes import Setup, open_observer
from ave_env.observers import DEFAULT_ENCODING_BYTES
from ave_env.scenes import Joined, SceneSource, sample
from ave_env.support import (
    AVEError,
    alone,
    gathered,
    is_first_process,
    own_device,
    path_name,
    process_count,
    process_rank,
    require_count,
    say,
)
from ave_scenarios.evaluation import names
from ave_scenarios.flags import ModelFlags
from ave_scenarios.reporting import Report, write_card
from elastic_model.runs import require_same_scenes, require_same_settings

__all__ = ["PRESETS", "Settings", "run"]


@dataclass(frozen=True)
class Settings(AgentSettings, ModelFlags):
    preset: str = "scratch"
    """Defaults for the other flags: scratch, for a fast observer; photos, which imitates a search before PPO; or
    oracle, for a map observer, which learns from the oracle where to look and when to stop, and then by PPO."""
    seeds: int = 1
    """Train this many agents, seeded from --seed upwards, in OUT/seed-N. `ave compare` takes OUT as one method."""
    encoding_bytes: int = DEFAULT_ENCODING_BYTES
    """The most memory for glimpses that a map observer has encoded, which later episodes reuse."""


def run(settings: Settings) -> None:
    require_count("--seeds", settings.seeds, high=1000)
    shares_seeds = process_count() > 1 and settings.algorithm != "ppo"
    if shares_seeds and settings.seeds < process_count():
        raise AVEError(
            f"Only ppo shares one run between processes. With {settings.algorithm}, each trains seeds of its own, "
            f"so pass --seeds {process_count()} or more."
        )
    source = _scenes(settings)
    options: dict[str, Any] = settings.setup_options() | {"device": own_device(settings.device)}
    observer = open_observer(settings.model, source, settings.task, options["device"], settings.precision)
    Report(settings.out)
    setup = Setup(source, observer, 1, encoding_bytes=settings.encoding_bytes, **options)
    # Here too, as processes that train seeds of their own share no run.
    require_same_scenes(source)
    require_same_settings(settings, model=setup.spec.fingerprint)
    runs = _each_seed(settings)
    seeds = [one.seed for one in runs] if settings.seeds > 1 else []
    scores = {}
    for one in runs[process_rank() :: process_count()] if shares_seeds else runs:
        with alone() if shares_seeds else nullcontext():
            if settings.seeds > 1:
                say(f"Seed {one.seed}")
            scores[one.seed] = train_agent(one, setup, seeds).record["held_out"]
    all_scores = {seed: score for own in gathered(scores) for seed, score in own.items()}
    if is_first_process():
        write_card("train-agent", settings, PRESETS[settings.preset], [all_scores[seed] for seed in sorted(all_scores)])
    say(f"Saved the agent. Use it with --policies {shlex.quote(path_name(settings.out))}")


def _scenes(settings: Settings) -> SceneSource:
    """One data set, or several with the same classes, comma-separated."""
    parts = [settings.data] if settings.data is None or Path(settings.data).exists() else names(settings.data, "--data")
    if len(parts) == 1:
        return settings.scenes("train", settings.unlabelled)
    sources = [replace(settings, data=part, limit=None).scenes("train", settings.unlabelled) for part in parts]
    for part, source in zip(parts, sources, strict=True):
        if (source.labelled, source.classes) != (sources[0].labelled, sources[0].classes):
            raise AVEError(
                f"{part} doesn't have the classes of {parts[0]}, in the same order, so they can't be joined."
            )
    return sample(Joined(sources), settings.limit, settings.seed)


def _each_seed(settings: Settings) -> list[Settings]:
    """A folder holds one agent or several seeds, as `ave compare` couldn't tell which was meant."""
    if any(settings.out.glob("checkpoint.json" if settings.seeds > 1 else "seed-*/checkpoint.json")):
        raise AVEError(
            f"{settings.out} holds a run {'without' if settings.seeds > 1 else 'with'} --seeds. Choose another --out."
        )
    if settings.seeds == 1:
        return [settings]
    seeds = range(settings.seed, settings.seed + settings.seeds)
    return [replace(settings, seed=seed, out=settings.out / f"seed-{seed}") for seed in seeds]
