"""The `ave` command. A subcommand's module, and with it torch, is imported only once it is chosen."""

import argparse
import importlib
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

from ave_scenarios import __version__
from ave_scenarios.interrupting import watch_for_ctrl_c

GROUPS = {
    "Explore": {
        "find": "Find every match in pictures, by words or with any detector",
        "ask": "Ask a question of pictures, with a vision-language model that zooms",
        "view": "Explore scenes in a window, or record a policy",
    },
    "Score policies": {
        "compare": "Score policies against each other on token budgets",
        "benchmark": "Score one policy or method on the standard suite, and write a scorecard",
        "frontier": "Draw earlier comparisons on one frontier of score against cost",
    },
    "Train": {
        "train-agent": "Train an agent for a frozen observer: PPO or SAC, or from boxes",
        "train-method": "Train an observer and its policy together",
        "transfer": "Fit a linear head, or a map observer, to new classes",
        "adapt": "Make a pretrained ViT elastic, from unlabelled photographs",
        "train-model": "Train an ElasticViT by the regime of Beyond Grids",
    },
    "Repeat the papers' experiments": {
        "elasticity": "Measure models under perturbed sampling",
        "embeddings": "Compare position codes: PE, CRE and both",
    },
    "Data and speed": {
        "inspect": "Say what is read from a data set, and draw some of its scenes",
        "pack": "Decode a data set once, into a memory-mapped store",
        "bench": "Time AVE itself beside baselines; it scores no policy",
    },
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary in group.items()}
SINGLE_PROCESS = ("ask", "view", "frontier", "inspect", "pack", "bench")
FIRST_STEPS = """Start with one of these. Each command has its own --help.
  ave compare --data collage                 greedy, an agent and the heuristics search generated scenes
  ave compare --data path/to/imagenet/val --model elastic-vit-b-x4    the most accurate classifier
  ave find street.jpg "a red umbrella"
"""
MISTAKE = 2
INTERRUPTED = 130
OUT_OF_MEMORY = re.compile(r"out of memory|(can't|cannot) allocate memory|insufficient memory|bad_alloc", re.IGNORECASE)
"""How torch and OpenCV say it, as neither raises `MemoryError`."""


def main() -> NoReturn:
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
    watch_for_ctrl_c()
    _share_cores()
    status = run(sys.argv[1:])
    if status == INTERRUPTED:  # Files are whole by now; don't wait for queued decoding.
        import multiprocessing

        for child in multiprocessing.active_children():
            child.kill()
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console that lacks a letter shows its escape, as stderr does.
        sys.stdout.reconfigure(errors="backslashreplace")
    name = _chosen_command(arguments)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        from ave_env.support import AVEError, launched_processes, with_peers

        try:
            if name in SINGLE_PROCESS and launched_processes() > 1:
                raise AVEError("This command can't share its work between processes. Run it without torchrun.")
            module = module_of(name)
            with _defaults(name, module, arguments[1:]) as defaults:
                settings = parse(name, module.Settings(**defaults), arguments[1:])
                with with_peers(), _own_folder(name, settings):
                    module.run(settings)
        except (AVEError, OSError) as error:
            return _refuse(name, str(error))
    except (KeyboardInterrupt, Exception) as error:
        if not _follows_ctrl_c(error):
            if not (shortage := _shortage(error)):
                raise
            return _refuse(name, shortage)
        print(f"\nave {name}: interrupted.", file=sys.stderr)
        return INTERRUPTED
    return 0


def _refuse(name: str, message: str) -> int:
    from ave_env.support import names_in
    from ave_scenarios.flags import with_advice_for

    print(f"ave {name}: {with_advice_for(message, names_in(module_of(name).Settings))}", file=sys.stderr)
    return MISTAKE


def module_of(command: str) -> Any:
    # `ave_scenarios.find` and `ask` are functions.
    folder = f"{command}ing" if command in ("find", "ask") else command.replace("-", "_")
    return importlib.import_module(f"ave_scenarios.{folder}")


def _chosen_command(arguments: Sequence[str]) -> str:
    listing = [
        "\n".join([f"{title}:", *(f"  {name:<14}{summary}" for name, summary in group.items())])
        for title, group in GROUPS.items()
    ]
    description = "\n\n".join(["Active visual exploration.", *listing])
    parser = argparse.ArgumentParser(
        "ave", "ave COMMAND [options]", description, FIRST_STEPS, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"ave {__version__}")
    return parser.parse_args(arguments[:1] or ["--help"]).command


def _share_cores() -> None:
    """torchrun sets one thread for each process, which would leave a GPU with one thread to decode its scenes."""
    if (local := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > 1 and os.environ.get("OMP_NUM_THREADS") == "1":
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        os.environ["OMP_NUM_THREADS"] = str(max(1, cores // local))


def _own_folder(name: str, settings: Any) -> AbstractContextManager[None]:
    """The viewer only adds files under new names, and under `torchrun` the first process locks for all."""
    from ave_env.support import is_first_process, locked

    return locked(settings.out) if name != "view" and is_first_process() else nullcontext()


def _shortage(error: BaseException) -> str | None:
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
        return "memory ran out. Use a smaller batch, model or scene size."
    if str(error).startswith("DataLoader worker"):
        return "a loader's worker was killed, most likely for lack of memory. Lower --workers."
    return None


def _follows_ctrl_c(error: BaseException | None) -> bool:
    """Ctrl-C can land inside a lock or an import, whose clean-up then raises something else."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _follows_ctrl_c(error.__context__))


def _defaults(name: str, module: Any, arguments: Sequence[str]) -> AbstractContextManager[dict[str, Any]]:
    """What a preset or a repeated run puts in place of a command's own defaults."""
    from ave_env.support import require_choice
    from ave_scenarios.reporting import recorded_settings

    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--preset")
    early.add_argument("--repeat")
    chosen = early.parse_known_args(arguments)[0]
    if chosen.repeat and hasattr(module.Settings, "repeat"):
        given = {word[2:].partition("=")[0].replace("-", "_") for word in arguments if word.startswith("--")}
        return recorded_settings(chosen.repeat, name, module.Settings, given)
    if presets := getattr(module, "PRESETS", None):
        preset = chosen.preset or module.Settings.preset
        require_choice("preset", preset, presets)
        return nullcontext(presets[preset])
    return nullcontext({})


def parse(name: str, default: Any, arguments: Sequence[str]) -> Any:
    """A command's settings: the flags, over these defaults."""
    import tyro

    return tyro.cli(type(default), prog=f"ave {name}", description=COMMANDS[name], args=arguments, default=default)
