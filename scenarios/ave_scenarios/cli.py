"""The `ave` command. A subcommand's module, and with it torch, is imported only once it is chosen."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

COMMANDS = {
    "compare": "Score policies against each other on token budgets",
    "view": "Explore scenes in a window, or record a policy",
    "train-agent": "Train an RL agent: PPO, SAC or DQN",
    "adapt": "Make a pretrained ViT elastic, from unlabelled photographs",
    "train-model": "Train an ElasticViT by the regime of Beyond Grids",
    "transfer": "Fit a linear head to new classes",
    "elasticity": "Measure models under perturbed sampling",
    "embeddings": "Compare position codes: PE, CRE and both",
    "pack": "Decode a data set once, into a memory-mapped store",
    "bench": "Measure speed beside baselines",
}
MISTAKE, INTERRUPTED = 2, 130


def main() -> NoReturn:
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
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
    parser = argparse.ArgumentParser("ave", description="Active visual exploration. Each command has its own --help.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(arguments[:1] or ["--help"]).command
    try:
        from ave_env.errors import AVEError

        try:
            module = importlib.import_module(f"ave_scenarios.{name.replace('-', '_')}.command")
            module.run(parse(name, module, arguments[1:]))
        except (AVEError, OSError) as error:
            print(f"ave {name}: {error}", file=sys.stderr)
            return MISTAKE
    except (KeyboardInterrupt, Exception) as error:
        if not _follows_ctrl_c(error):
            raise
        print(f"\nave {name}: interrupted.", file=sys.stderr)
        return INTERRUPTED
    return 0


def _follows_ctrl_c(error: BaseException | None) -> bool:
    """Ctrl-C can land inside a lock or an import, whose clean-up then raises something else."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _follows_ctrl_c(error.__context__))


def parse(name: str, module: Any, arguments: Sequence[str]) -> Any:
    """A command's settings: its defaults, then a preset's or a repeated run's, then the flags."""
    import tyro

    from ave_env.errors import require_choice
    from ave_scenarios.reporting.record import recorded_settings

    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--preset")
    early.add_argument("--repeat")
    chosen, values = early.parse_known_args(arguments)[0], {}
    if presets := getattr(module, "PRESETS", None):
        preset = chosen.preset or module.Settings.preset
        require_choice("preset", preset, presets)
        values = presets[preset]
    if chosen.repeat and hasattr(module.Settings, "repeat"):
        values = recorded_settings(chosen.repeat, name, module.Settings, arguments)
    default = module.Settings(**values)
    return tyro.cli(module.Settings, prog=f"ave {name}", description=COMMANDS[name], args=arguments, default=default)
