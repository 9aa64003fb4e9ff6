"""The manual's links lead somewhere, its commands parse, and its Python runs. scripts/check-docs runs the commands."""

import re

import pytest

from ave_scenarios import cli
from manual import CARDS, PAGES, blocks, commands, name_of, programs


def pages_with(content, pages=(*PAGES, *CARDS)):
    chosen = [page for page in pages if content(page)]
    assert chosen
    return pytest.mark.parametrize("page", chosen, ids=name_of)


def links(page):
    return re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages_with(links)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


@pages_with(commands)
def test_commands_have_only_flags_that_exist(page):
    for name, *arguments in commands(page):
        module = cli.module_of(name)
        with cli._defaults(name, module, arguments) as defaults:
            assert isinstance(cli.parse(name, module.Settings(**defaults), arguments), module.Settings)


@pages_with(lambda page: blocks(page, "python"))
def test_python_compiles(page):
    for block in blocks(page, "python"):
        assert compile(block, page.name, "exec")


@pytest.mark.hub
@pages_with(programs)
def test_python_that_imports_what_it_needs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in programs(page):
        exec(compile(block, page.name, "exec"), {"__name__": "snippet"})
