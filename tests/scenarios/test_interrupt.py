"""Ctrl-C, sent to the whole process group as a terminal sends it."""

import os
import signal
import textwrap
import time

import pytest

from ave_scenarios import cli
from ave_scenarios.cli import COMMANDS
from helpers import start

LONG_RUNS = {
    "compare": "--data needle --policies oracle --budgets 8",
    "view": "--data needle --policy attention --budget 4096 --record {out}/film.gif",
    "train-agent": "--data needle --steps 9999999",
    "train-method": "--preset needle --steps 999999 --batch 8 --limit 40 --tune-every 1",
    "adapt": "--data {folders} --model {model} --steps 999999 --save-every 1",
    "train-model": "--data needle --preset needle --workers 2 --save-every 1",
    "transfer": "--data needle --limit 999999 --model needle-vit",
    "elasticity": "--data needle --experiments all --points 50",
    "embeddings": "--data {folders} --preset small --batch 4 --epochs 999999",
    "pack": "--data needle --split train --limit 999999 --size 8",
    "benchmark": "--policy oracle --cases needle",
    "bench": "--quick --rounds 999999",
}


def group_is_alive(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


# The first two are always brief, and `find` and `ask` need their weights.
@pytest.mark.parametrize("command", [name for name in COMMANDS if name not in ("inspect", "frontier", "find", "ask")])
def test_ctrl_c_leaves_no_partial_file_or_stray_process(command, folders, model_path, tmp_path):
    out = tmp_path / "out"
    flags = LONG_RUNS[command].format(folders=folders, model=model_path, out=out).split()
    process = start("-m", "ave_scenarios", command, *flags, "--out", out, start_new_session=True)
    try:
        while not out.exists():
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.05)
        time.sleep(2)
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=60)[0]
        assert process.returncode == 130 and "Traceback" not in output, output
        assert not list(out.rglob(".*"))
        assert any(not group_is_alive(process.pid) or time.sleep(0.1) for _ in range(300))
    finally:
        if group_is_alive(process.pid):
            os.killpg(process.pid, signal.SIGKILL)


def test_an_error_counts_as_ctrl_c_only_if_that_caused_it(monkeypatch):
    def parse(*_):
        raise error

    monkeypatch.setattr(cli, "parse", parse)
    error = RuntimeError("cannot release un-acquired lock")
    with pytest.raises(RuntimeError):
        cli.run(["pack"])
    error.__context__ = KeyboardInterrupt()
    assert cli.run(["pack"]) == 130


def run_as_command(body):
    """The status and the output of `ave`, were `body` the work of its command."""
    program = f"""
import multiprocessing, signal, sys, time
from ave_scenarios import cli

def work(*_):
{textwrap.indent(textwrap.dedent(body), "    ")}

cli.parse = work
sys.argv = ["ave", "pack"]
cli.main()
"""
    process = start("-c", program)
    output = process.communicate(timeout=120)[0]
    return process.returncode, output.strip()


def test_ctrl_c_is_not_lost_in_a_finaliser():
    body = """
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    Finalised()
    time.sleep(10)
    sys.exit("The work went on.")
    """
    assert run_as_command(body) == (130, "ave pack: interrupted.")


def test_a_worker_leaves_ctrl_c_to_the_command():
    body = """
    worker = multiprocessing.get_context("fork").Process(target=signal.raise_signal, args=[signal.SIGINT])
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
    """
    assert run_as_command(body) == (0, "")
