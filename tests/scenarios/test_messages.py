"""Every flag in a message exists for the command that prints it."""

import ast
import re
import shutil
from functools import cache

import pytest

from ave_env.support import flag, names_in
from ave_scenarios.cli import COMMANDS, module_of
from ave_scenarios.flags import with_advice_for
from helpers import ROOT, ave, noise, save


def flags_in(text):
    return {f"--{name}" for name in re.findall(r"(?<!\S)--(?:no-)?([a-z][a-z-]*)", text)}


@cache
def flags_of(command):
    return set(map(flag, names_in(module_of(command).Settings)))


@cache
def messages():
    """The text of each error that AVE raises and that names a flag, with its file."""
    found = []
    for package in ("ave_env", "elastic_model", "agents", "scenarios"):
        for file in (ROOT / package).rglob("*.py"):
            source = file.read_text(encoding="utf-8")
            raised = [
                node for node in ast.walk(ast.parse(source if "--" in source else "")) if isinstance(node, ast.Raise)
            ]
            for node in raised:
                parts = [part for part in ast.walk(node) if isinstance(part, ast.Constant)]
                parts.sort(key=lambda part: (part.lineno, part.col_offset))
                text = "X".join(part.value for part in parts if isinstance(part.value, str))
                found += [(file, text)] if flags_in(text) else []
    assert len(found) > 50
    return found


def without_commands(text):
    return re.sub(r"`[^`]*`|\bave [a-z-]+ --.*", "", text)


def test_a_flag_exists_for_some_command_and_for_any_that_is_quoted_with_it():
    known = set().union(*map(flags_of, COMMANDS))
    for file, text in messages():
        assert flags_in(without_commands(text)) <= known, file
        for command, rest in re.findall(r"`ave ([a-z-]+)([^`]*)`", text):
            assert flags_in(rest) <= flags_of(command), file


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_advises_only_flags_that_it_has(command):
    for file, text in messages():
        shown = with_advice_for(text, names_in(module_of(command).Settings))
        cause, _, advice = shown.partition(". ")
        assert text.startswith(cause) and flags_in(without_commands(advice)) <= flags_of(command), file


def test_the_benchmark_keeps_the_advice_that_can_be_followed(folders, tmp_path, capsys):
    data = shutil.copytree(folders, tmp_path / "data")
    save(data / "stray.png", noise())
    flags = "--policy", "grid", "--out", tmp_path / "out"
    for given in (("--imagenet", data, "--cases", "imagenet"), ("--data", data)):
        assert ave("benchmark", *given, *flags) == 2 and capsys.readouterr().err.endswith(". Move them.\n")
    assert ave("compare", "--data", data, "--out", tmp_path / "out") == 2 and "--unlabelled" in capsys.readouterr().err
    assert ave("benchmark", "--imagenet", data / "red", "--cases", "imagenet", *flags) == 2
    assert "has no labels" in capsys.readouterr().err
