"""Runs the chosen benchmarks, and writes a table and bench.json."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from ave_env.support import progress, require_choice, require_count, resolve_device, thread_count, write_json
from ave_scenarios.bench import commands, large, loading, observing, searching, sensing, zooming
from ave_scenarios.bench.scaling import scaling
from ave_scenarios.bench.timing import Bench, measure
from ave_scenarios.evaluation import names
from ave_scenarios.reporting import Report, run_record

FORMAT = 1
BENCHMARKS = {
    "sensor": sensing.sensor,
    "warm": sensing.warm,
    "budget": sensing.budget,
    "cold": sensing.cold,
    "loader": loading.loader,
    "generator": loading.generator,
    "large": large.large,
    "ap_gym": sensing.ap_gym,
    "needle": observing.needle,
    "overhead": observing.overhead,
    "precision": observing.precision,
    "search": searching.search,
    "zoom": zooming.zooming,
    "observer": observing.observer,
    "training": observing.training,
    "compare": commands.compare,
    "startup": commands.startup,
    "viewer": commands.viewer,
}


@dataclass(frozen=True)
class Settings:
    only: str | None = None
    """Comma-separated, of: sensor, warm, budget, cold, loader, generator, large, ap_gym, needle, overhead, precision,
    search, zoom, observer, training, compare, startup, viewer, scaling, memory. By default, all."""
    rounds: int = 3
    """How often each is timed, in turn with its baselines."""
    quick: bool = False
    """Tiny sizes: it shows that the benchmarks run, and its figures mean nothing."""
    seed: int = 0
    device: str = "auto"
    precision: Literal["float32", "bfloat16", "int8", "auto"] = "float32"
    out: Path = Path("runs/bench")


def run(settings: Settings) -> None:
    require_count("--rounds", settings.rounds)
    known = [*BENCHMARKS, "scaling", "memory"]
    for name in (chosen := names(settings.only, "--only") if settings.only else known):
        require_choice("benchmark", name, known)
    device = resolve_device(settings.device)
    report = Report(settings.out)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), device, settings.precision, settings.seed, settings.quick)
        for name in progress([name for name in chosen if name in BENCHMARKS], "Benchmarks"):
            for case in BENCHMARKS[name](bench):
                rows += measure(name, case, device, settings.rounds, 0 if settings.quick else 0.5)
        growth = scaling(bench) if "scaling" in chosen else []
        peaks = large.memory(bench) if "memory" in chosen else []
    processor = (
        torch.cuda.get_device_name(device) if device.startswith("cuda") else torch.backends.cpu.get_cpu_capability()
    )
    hardware = f"{device} ({processor}), {thread_count()} threads"
    if rows:
        report.table(
            "bench", [_shown(row) for row in rows], f"Medians of {settings.rounds} rounds, with ranges, on {hardware}."
        )
    if growth:
        report.table("scaling", growth, "The environment without a model. Memory is the peak beside the cached scenes.")
    if peaks:
        report.table("memory", peaks, "Large scenes without a model, on the CPU. Memory is the process's peak.")
    write_json(
        report.draft / "bench.json",
        {"kind": "bench", "format": FORMAT, "hardware": hardware, "rows": rows, "scaling": growth, "memory": peaks},
    )
    report.finish(run_record("bench", settings, {}))


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def _shown(row: dict[str, Any]) -> dict[str, str]:
    spread = f"({_number(row['low'])}, {_number(row['high'])})"
    times = "×" if row["baseline"] else ""
    return {
        "work": f"{row['benchmark']}: {row['work']}",
        "rate": f"{_number(row['rate'])} {row['unit']}" + ("" if row["baseline"] else f" {spread}"),
        "baseline": f"{row['baseline']}: {_number(row['baseline_rate'])}" if row["baseline"] else "",
        "ratio": f"{_number(row['ratio'])}× {spread}" if row["baseline"] else "",
        "target": f"{_number(row['target'])}{times}: {'met' if row['met'] else 'MISSED'}" if row["target"] else "",
    }
