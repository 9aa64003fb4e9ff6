"""The manual's pages, and the code in them."""

import re
import shlex

from helpers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
CARDS = [*sorted(ROOT.glob("elastic_model/weights/**/*.md")), *sorted(ROOT.glob("agents/ave_agents/shipped/**/*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """The arguments of each `ave` command, whatever launches it."""
    found = []
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        launchers = [n for n, word in enumerate(words) if re.fullmatch(r"(scripts/)?ave(_scenarios|.sbatch)?", word)]
        if launchers and words[launchers[0] + 1] not in ("--version", "$@"):
            found.append(words[launchers[0] + 1 :])
    return found


def programs(page):
    """Python that imports what it needs, and names none of the reader's own files."""
    own_files = re.compile(r"path/to|\.(jpg|tif|svs|pt)\b")
    return [block for block in blocks(page, "python") if block.startswith("import ") and not own_files.search(block)]
