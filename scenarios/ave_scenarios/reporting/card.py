"""README.md for a trained agent or method, which Hugging Face shows as its model card."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from ave_env.support import flag, process_count, write_text
from ave_scenarios.reporting.tables import Row, as_markdown, printable, with_interval

HEADER = "---\nlibrary_name: ave\ntags:\n- active-visual-exploration\n- reinforcement-learning\n---\n"
START = "<!-- AVE rewrites from here -->"
END = "<!-- to here -->"
CAPTION = "On training scenes that were held out from the run, with 95% intervals. They are not test scores."


def write_card(command: str, settings: Any, preset: Mapping[str, Any], scores: Sequence[Row]) -> None:
    """`scores` are the held-out ones, of each seed. Whatever a user has added to the card stays."""
    parts = [
        START,
        "# A policy for active visual exploration",
        "It was trained with AVE:",
        f"    {_command_line(command, settings, preset)}",
        as_markdown([_shown(score) for score in scores], CAPTION).strip() if scores else "",
        "To score it, pass this folder, or `hf-hub:OWNER/REPOSITORY`, to `ave compare --policies`.",
        END,
    ]
    file = settings.out / "README.md"
    earlier = file.read_text(encoding="utf-8", errors="backslashreplace") if file.exists() else HEADER
    before, _, rest = earlier.partition(START)
    after = rest.partition(END)[2] if END in rest else f"\n{rest}"
    write_text(file, before.rstrip() + "\n\n" + "\n\n".join(filter(None, parts)) + after)


def _command_line(command: str, settings: Any, preset: Mapping[str, Any]) -> str:
    from elastic_model.runs import with_placeholder_paths  # It loads torch, which `ave --help` must not.

    torchrun = ["torchrun", "--nproc-per-node", str(process_count()), "-m", "ave_scenarios"]
    words = [*(torchrun if process_count() > 1 else ["ave"]), command]
    for field in fields(settings):
        value = getattr(settings, field.name)
        if field.name == "out" or value == preset.get(field.name, field.default):
            continue
        if isinstance(value, bool):
            words.append(flag(field.name if value else f"no_{field.name}"))
        else:
            words += [flag(field.name), with_placeholder_paths(printable(value))]
    return shlex.join(words)


def _shown(score: Row) -> Row:
    estimate = with_interval([score[name] for name in ("score", "ci_low", "ci_high")])
    return {
        score["metric"]: estimate,
        "n": score["n"],
        "tokens": f"{score['tokens']:.1f}",
        "GFLOPs": f"{score['gflops']:.3g}",
    }
