"""A folder holds one run, whole, and nothing in it is lost."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

from ave_env import AVEError, Needle
from ave_env.scenes import Subset
from ave_env.support import atomic, parse_settings, split_list, split_settings
from ave_scenarios import evaluate
from ave_scenarios.evaluation import results
from ave_scenarios.reporting import Report
from helpers import ave

COMPARE = ("compare", "--data", "needle", "--limit", 2, "--budgets", 16, "--policies", "grid")


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def write_run(folder, **texts):
    report = Report(folder)
    for name, text in texts.items():
        report.text(name, text)
    report.record({"kind": "run", "format": 1, "command": "test", "settings": texts})
    return report.folder


def test_another_comparison_moves_the_first_aside_and_the_same_one_does_not(tmp_path, capsys, monkeypatch):
    assert ave(*COMPARE, "--trajectories", "--out", tmp_path) == 0
    first = files(tmp_path)
    assert ave(*COMPARE, "--trajectories", "--out", tmp_path) == 0
    assert not list(tmp_path.glob("earlier*"))

    with monkeypatch.context() as patch:
        patch.setattr(results, "gallery", lambda *_: open("/dev/null/nowhere"))  # noqa: PTH123, SIM115
        assert ave(*COMPARE, "--seed", 1, "--out", tmp_path) == 2
    assert files(tmp_path) == first

    (tmp_path / "notes.txt").write_text("mine")
    monkeypatch.setattr(results.Results, "figures", {})
    assert ave(*COMPARE, "--seed", 1, "--out", tmp_path) == 0
    assert str(tmp_path / "earlier-1") in capsys.readouterr().err
    assert files(tmp_path / "earlier-1") == first
    assert set(files(tmp_path)) == {*json.loads((tmp_path / "run.json").read_text())["files"], "run.json", "notes.txt"}
    assert "trajectories.parquet" not in files(tmp_path)


def test_a_run_that_lists_no_files_moves_whole(tmp_path):
    stored = Path(__file__).parents[1] / "formats/1"
    old = {name: (stored / name).read_bytes() for name in ("run.json", "results.csv", "trajectories.parquet")}
    for name, content in (old | {"accuracy.csv": b"mine"}).items():
        (tmp_path / name).write_bytes(content)
    write_run(tmp_path, a="1")
    assert files(tmp_path / "earlier-1") == old
    assert set(files(tmp_path)) == {"a", "run.json", "accuracy.csv"}


@pytest.mark.parametrize("name", ["a", "run.json"])
def test_a_users_file_of_the_same_name_stays(name, tmp_path):
    (tmp_path / name).write_text("mine")
    assert files(write_run(tmp_path, a="1"))["a"] == b"1"
    assert files(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("moves", range(7))
def test_a_run_that_is_cut_off_as_it_moves_loses_nothing(moves, tmp_path, monkeypatch):
    first = files(write_run(tmp_path, a="1", b="1"))
    rename = Path.rename
    allowed = iter(range(moves))

    def cut_off(path, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", cut_off)
        write_run(tmp_path, a="2", c="2")
    assert len({text for name, text in files(tmp_path).items() if name != "run.json"}) <= 1
    write_run(tmp_path, d="3")
    assert files(tmp_path / "earlier-1") == first
    assert set(files(tmp_path / "earlier-2")) == {"a", "c", "run.json"}
    assert set(files(tmp_path)) == {"d", "run.json"}


def test_a_file_system_without_locks_blocks_nothing(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_locks)
    assert ave("inspect", "--data", "needle", "--limit", 2, "--out", tmp_path) == 0
    assert set(files(tmp_path)) == {"run.json", "sheet.png"}


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    def rows(cache):
        monkeypatch.setenv("AVE_CACHE", str(cache))
        tuning = {"tune_on": Subset(Needle(), range(6)), "tune_on_all": True}
        return evaluate("needle", policies="zoom", budgets=4, limit=4, **tuning).rows

    (tmp_path / "file").touch()
    assert rows(tmp_path / "file/cache") == rows(tmp_path / "cache") and list(tmp_path.glob("cache/tuning/*"))


WRITERS = {
    "python": lambda path: path.write_bytes(bytes(10**5)),
    "safetensors": lambda path: save_file({"a": np.zeros(10**5)}, path),
    "pyarrow": lambda path: pq.write_table(pa.table({"a": np.random.default_rng(0).random(10**5)}), path),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_that_does_not_fit_gets_one_message(writer, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "file").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(AVEError, match=r"Can't write .*too large"), atomic(tmp_path / "file") as partial:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            WRITERS[writer](partial)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files(tmp_path) == {"file": b"old"}


def test_settings_are_read_as_they_are_typed():
    kinds = {"size": int, "from": str}
    assert parse_settings("X", " Size = 4, ,", kinds) == {"size": 4}
    assert parse_settings("X", "from=a,b,size=4", kinds) == {"from": "a,b", "size": 4}
    assert parse_settings("X", "Power=1.5, on=true,word=left") == {"Power": 1.5, "on": True, "word": "left"}
    assert split_list("grid, m:P:a=1,b=2 ,m:Q,") == ["grid", "m:P:a=1,b=2", "m:Q"]
    assert [split_settings(text) for text in ("m:P:a=1", "m:P")] == [("m:P", "a=1"), ("m:P", "")]
    for text, cause in {"size=big": "can't be 'big'", "sise=1": "Did you mean", "size=1,size=2": "twice"}.items():
        with pytest.raises(AVEError, match=cause):
            parse_settings("X", text, kinds)
