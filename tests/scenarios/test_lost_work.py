"""Two runs can't share a folder, and what the machine lacks gets one line."""

import io
import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from ave_env import AVEError
from ave_env.support import locked
from ave_scenarios import pack
from ave_scenarios.cli import COMMANDS
from elastic_model.training.batches import Batches
from helpers import ave, class_folders, start

HOLD = """
import os, sys
from ave_env.support import locked
with locked(sys.argv[1]):
    if os.fork():  # The child outlives its parent, as a loader's worker can.
        print("held", flush=True)
    sys.stdin.read()
    os._exit(0)
"""


def test_a_second_run_is_refused_until_the_first_is_killed(folders, tmp_path, capsys):
    first = start("-c", HOLD, tmp_path, stdin=subprocess.PIPE)
    with first:
        assert first.stdout.readline() == "held\n"
        for command in sorted(set(COMMANDS) - {"view"}):
            assert ave(command, "--out", tmp_path) == 2
            assert "Another run is using" in capsys.readouterr().err
        first.kill()
        first.wait()
        assert ave("pack", "--data", folders, "--out", tmp_path) == 0
    assert sorted(file.name for file in tmp_path.iterdir()) == ["000000.safetensors", "pack.json"]


def test_a_lock_nests_and_leaves_nothing(tmp_path):
    from filelock import FileLock, Timeout

    with locked(out := tmp_path / "a/b"):
        with locked(tmp_path / "a/../a/b"):
            pass
        with pytest.raises(Timeout):
            FileLock(out / ".ave.lock").acquire(blocking=False)
    assert ave("pack", "--data", tmp_path / "nowhere", "--out", out) == 2
    assert not list(tmp_path.iterdir())
    (tmp_path / "a").touch()
    with pytest.raises(AVEError, match="Can't write to"), locked(out):
        pass


@pytest.mark.parametrize("allocate", [lambda _: np.empty(2**60, np.uint8), lambda _: torch.empty(2**58)])
def test_memory_running_out_gets_one_line(allocate, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pack, "run", allocate)
    assert ave("pack", "--out", tmp_path) == 2
    assert capsys.readouterr().err.startswith("ave pack: memory ran out.")


def test_a_console_that_lacks_a_letter_shows_its_escape(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert ave("pack", "--data", class_folders(tmp_path / "data", 1), "--out", tmp_path / "α") == 0
    assert rb"\u03b1" in console.buffer.getvalue()


TRAINING = "train-model --width 8 --depth 1 --heads 1 --patch-size 2 --native-grid 4 --epochs 1 --batch 4 --device cpu"


def test_scenes_that_are_all_broken_get_one_line(tmp_path, capsys):
    for file in class_folders(tmp_path / "data").glob("*/*.png"):
        file.write_bytes(b"broken")
    assert ave(*TRAINING.split(), "--data", tmp_path / "data", "--out", tmp_path / "out") == 2
    error = capsys.readouterr().err
    assert error.count("\n") == 1 and "is not an image" in error


def test_a_mistake_in_a_loaders_worker_gets_one_line(tmp_path, capsys):
    for file in class_folders(tmp_path / "data", 3).glob("*/*.png"):
        if file.name != "blue0.png":  # which is held out
            file.write_bytes(b"broken")
    assert ave(*TRAINING.split(), "--data", tmp_path / "data", "--workers", 1, "--out", tmp_path / "out") == 2
    error = capsys.readouterr().err
    assert error.count("\n") == 1 and "Hardly any of the training scenes can be read" in error


@pytest.mark.skipif(multiprocessing.get_all_start_methods()[0] != "fork", reason="the worker must inherit the patch")
def test_a_killed_worker_gets_one_line(folders, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Batches, "__getitem__", lambda *_: os._exit(1))
    assert ave(*TRAINING.split(), "--data", folders, "--workers", 1, "--out", tmp_path) == 2
    assert "worker was killed" in capsys.readouterr().err
