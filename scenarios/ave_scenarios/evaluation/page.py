"""report.html: one file with the finding, its figures and tables, and episodes to step through. It has no script."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from PIL import Image

from ave_scenarios.evaluation.episodes import at_one_budget, close_up, most_disputed, most_typical, replay, step_count
from ave_scenarios.evaluation.scores import Scored
from ave_scenarios.evaluation.tables import budget_in_words, finding
from ave_scenarios.reporting import MOST_BOLD, SIZE, Bold, Table, shareable, without_folders

MOST_FRAMES = 13
LARGEST_TARGET = 0.2
"""A larger one needs no close-up."""


def _embedded(data: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def _jpeg(pixels: np.ndarray, side: int = SIZE) -> str:
    Image.fromarray(pixels).resize((side, side)).save(data := io.BytesIO(), "JPEG", quality=85)
    return _embedded(data, "jpeg")


def _svg(figure: Figure) -> str:
    figure.savefig(data := io.BytesIO(), format="svg", metadata={"Date": None})
    return _embedded(data, "svg+xml")


def _stepped(shown: Sequence[Scored], place: int) -> dict[str, Any]:
    """Each frame lists the steps at which it shows, as a policy that has finished keeps its last."""
    most = max(step_count(scored, place) for scored in shown)
    steps = np.unique(np.linspace(1, most, MOST_FRAMES).round()).astype(int).tolist()
    lanes = []
    for scored in shown:
        frames = []
        for after, group in groupby(enumerate(steps), lambda each: min(each[1], step_count(scored, place))):  # noqa: B023
            episode = replay(scored, place, after)
            frames.append({"at": [number for number, _ in group], "episode": episode, "seen": _jpeg(episode.seen)})
        lanes.append({"policy": scored.label, "frames": frames})
    name = without_folders(shown[0].setup.source.name(int(shown[0].outcomes["scene"][place])))
    about = {"name": name, "truth": shown[0].words(place)[0], "picture": _jpeg(episode.scene, 2 * SIZE)}
    return about | {"steps": steps, "lanes": lanes}


def _at_a_glance(shown: Sequence[Scored]) -> dict[str, Any] | None:
    """How sharply each policy saw the goal, if a typical episode has one small target."""
    place = most_typical(shown)
    if place is None or any(scored.logs[place].depiction for scored in shown):
        return None
    episodes = [replay(scored, place) for scored in shown]
    targets = episodes[0].targets
    if len(targets) != 1 or targets[0, 2:].max() > LARGEST_TARGET:
        return None
    views = []
    for scored, episode in zip(shown, episodes, strict=True):
        pixels, across = close_up(scored, place, episode)
        views.append({"policy": scored.label, "episode": episode, "close_up": _jpeg(pixels), "across": across})
    return {"truth": shown[0].words(place)[0], "picture": _jpeg(episodes[0].scene, 2 * SIZE), "views": views}


def _template(name: str) -> jinja2.Template:
    return jinja2.Template(Path(__file__).with_name(name).read_text(encoding="utf-8"), autoescape=True)


def tables_as_html(tables: Sequence[Table], notes: Sequence[str] = ()) -> Markup:
    return Markup(_template("tables.html").render(tables=tables, notes=notes, is_bold=lambda x: isinstance(x, Bold)))


def page(
    scores: Sequence[Scored],
    overviews: Sequence[Table],
    details: Sequence[Table],
    figures: Mapping[str, Figure],
    notes: Sequence[str],
    record: dict[str, Any],
) -> str:
    """The first of the `overviews` is of all episodes, and any others of a group or of another metric."""
    shown = at_one_budget(scores)
    places, differing = most_disputed(shown)
    return _template("page.html").render(
        finding=finding(scores),
        overview=tables_as_html(overviews[:1], shareable(notes)),
        groups=tables_as_html(overviews[1:]),
        details=tables_as_html(details),
        plots={name: _svg(figure) for name, figure in figures.items() if name != "gallery"},
        budget=budget_in_words(shown[0].entry.budget, shown),
        glance=_at_a_glance(shown),
        cases=[_stepped(shown, place) for place in places],
        differing=differing,
        count=shown[0].count,
        most_frames=MOST_FRAMES,
        most_bold=MOST_BOLD,
        record=json.dumps(shareable(record), indent=2, ensure_ascii=False, default=str),
    )
