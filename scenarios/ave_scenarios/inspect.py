"""`ave inspect`: what AVE reads from some data, counted and drawn, before any model loads."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ave_env.scenes import (
    BACKGROUND,
    IGNORED,
    BrokenSceneError,
    Scene,
    SceneSource,
    display_name,
    load_scene,
    sample,
    summary,
)
from ave_env.support import AVEError, progress, require_choice
from ave_scenarios.flags import DataFlags
from ave_scenarios.reporting import Report, new_figure, run_record, shortened, show, styled

MOST_COUNTED = 5000
CLASSES_SHOWN = 12
SCENES = 24
COLUMNS = 6
SIZE = 320
LETTERS = 30
COLOURS = np.array(colormaps["tab20"](np.arange(20)))


@dataclass(frozen=True)
class Settings(DataFlags):
    path: tyro.conf.Positional[str | None] = None
    """The data, as for --data."""
    out: Path = Path("runs/inspect")
    fit: Literal["crop", "squash", "pad", "keep"] | None = None
    """How scenes are made square, or keep for their own shape. By default squash if objects are labelled, else crop."""
    unlabelled: bool = False
    """Ignore any labels."""


def run(settings: Settings) -> None:
    if (settings.path is None) == (settings.data is None):
        raise AVEError("Name the data once: `ave inspect DATA`, or `ave inspect --data DATA`.")
    settings = replace(settings, data=settings.path or settings.data, path=None)
    source = settings.scenes("val", settings.unlabelled)
    require_choice("fit", fit := settings.fit or source.fit, source.fits)
    if not source.provenance:
        print(f"Read {summary(source)}.")
    if source.labelled != "none":
        print(_class_counts(sample(source, MOST_COUNTED, settings.seed), len(source)))
    shown = sample(source, SCENES, settings.seed)
    scenes = []
    for index in range(len(shown)):
        try:
            scenes.append(load_scene(shown, index, SIZE, fit))
        except BrokenSceneError as error:
            print(f"Broken: {error}")
    if not scenes:
        raise AVEError("None of the scenes that were drawn for the sheet can be read.")
    report = Report(settings.out)
    report.figure("sheet", draw_sheet(shown, scenes), ["png"])
    report.finish(run_record("inspect", settings, {}, provenance=list(source.provenance)))


def _class_counts(source: SceneSource, total: int) -> str:
    labels = [
        np.atleast_1d(np.asarray(source.label(index))).tolist() for index in progress(range(len(source)), "Counting")
    ]
    counts = Counter(label for scene in labels for label in scene)
    commonest = [f"{class_name(source, label)} {count:,}" for label, count in counts.most_common(CLASSES_SHOWN)]
    among = f"{len(source):,} scenes" + (" drawn at random" if len(source) < total else "")
    more = ", …" if len(counts) > CLASSES_SHOWN else "."
    return f"Classes that occur in {among}: {len(counts):,}. Scenes of each: {', '.join(commonest)}{more}"


def class_name(source: SceneSource, label: int) -> str:
    classes = source.classes or ()
    return display_name(classes[label]) if label in range(len(classes)) else f"class {label}"


@styled
def draw_sheet(source: SceneSource, scenes: Sequence[Scene]) -> Figure:
    columns = min(COLUMNS, len(scenes))
    rows = -(-len(scenes) // columns)
    figure = new_figure(2.2 * columns, 2.75 * rows)
    for place, scene in enumerate(scenes, 1):
        axes = figure.add_subplot(rows, columns, place)
        show(axes, scene.pixels)
        _draw_truth(axes, source, scene)
        labels = [] if scene.label is None else np.atleast_1d(scene.label).tolist()
        names = ", ".join(shortened(class_name(source, label), LETTERS) for label in labels)
        axes.set_title(textwrap.fill(names or "(no label)", LETTERS, max_lines=2, placeholder=" …"), fontsize=9)
        axes.set_xlabel(shortened(source.name(scene.index), LETTERS), fontsize=8, color="dimgrey")
    return figure


def _draw_truth(axes: Any, source: SceneSource, scene: Scene) -> None:
    if (masks := scene.masks(SIZE)) is not None:
        tint = COLOURS[masks % len(COLOURS)]
        tint[masks == IGNORED] = 1
        tint[..., 3] = np.where(masks == BACKGROUND, 0, 0.55)
        axes.imshow(tint, extent=(0, 1, 1, 0), interpolation="nearest")
    named = set()
    for x, y, width, height, label in [] if scene.objects is None else scene.objects.tolist():
        colour = COLOURS[int(label) % len(COLOURS)]
        axes.add_patch(Rectangle((x, y), width, height, fill=False, edgecolor=colour, linewidth=1.2))
        if label not in named:  # Once for each class, or a crowd would vanish under its names.
            tag = {"facecolor": colour, "edgecolor": "none", "pad": 0.5}
            name = shortened(class_name(source, int(label)), LETTERS)
            axes.text(x, max(y, 0.06), name, fontsize=6, va="bottom", bbox=tag, clip_on=True)
            named.add(label)
