"""A scene with its boxes, and what the observer saw through them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from ave_env.episodes import Setup
from ave_env.geometry import Layout
from ave_env.scenes import SceneBatch, load_scene
from ave_env.sensor import paint, sense_layout
from ave_scenarios.reporting.plots import shortened

SIZE = 224
MOST_NUMBERED = 32
MOST_BOLD = 50
GLIMPSE = "#FFFFFF"
TARGET = "#00E0A0"
ANSWER = "#FF8A00"


def scene_pixels(setup: Setup, index: int) -> np.ndarray:
    return load_scene(setup.source, index, setup.spec.scene_size, setup.fit).pixels


def seen(setup: Setup, pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    layout = Layout.repeat(boxes, 1)
    patches = sense_layout(SceneBatch.stack([pixels]), layout, setup.spec.patch_size, setup.spec.resampling)
    return paint(patches, *layout, SIZE)[0]


def show(axes: Any, pixels: np.ndarray, boxes: np.ndarray | None = None) -> None:
    """Many patches are drawn faintly, so that the scene shows through."""
    axes.imshow(pixels, extent=(0, 1, 1, 0), aspect="equal")
    axes.set(xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0))
    axes.spines[:].set_visible(False)
    if boxes is not None and len(boxes) > MOST_BOLD:
        _add(axes, boxes, edgecolor="white", linewidth=0.3, alpha=0.45)
    elif boxes is not None:
        outline(axes, boxes, GLIMPSE, 0.6)


def outline(axes: Any, boxes: np.ndarray, colour: str, width: float) -> None:
    """Squares (K, 3) or rectangles (K, 4), edged with black so that they show on any photograph."""
    _add(axes, boxes, edgecolor="black", linewidth=width + 1)
    _add(axes, boxes, edgecolor=colour, linewidth=width)


def _add(axes: Any, boxes: np.ndarray, **style: Any) -> None:
    rectangles = [Rectangle((x, y), lengths[0], lengths[-1]) for x, y, *lengths in boxes]
    axes.add_collection(PatchCollection(rectangles, facecolor="none", **style))


def point_out(
    axes: Any, targets: np.ndarray, answer: tuple[float, float] | None, detections: np.ndarray, labels: Sequence[str]
) -> None:
    """Outline the targets and the detections, each (K, 4), label the first of the latter, and ring the answer."""
    outline(axes, targets, TARGET, 1.2)
    outline(axes, detections, ANSWER, 0.5)
    tag = {"facecolor": ANSWER, "linewidth": 0, "pad": 0.5}
    for (x, y, *_), label in zip(detections, labels, strict=False):
        axes.text(x, y, shortened(label, 20), fontsize=4.5, va="bottom", bbox=tag, clip_on=True, in_layout=False)
    for colour, thickness in (("black", 2.8), (ANSWER, 1.6)) if answer else ():
        axes.plot(*answer or (), "o", color=colour, markerfacecolor="none", markersize=9, markeredgewidth=thickness)


def trace(axes: Any, glimpses: np.ndarray, text_size: float = 6) -> None:
    """Outline each glimpse, with its number in its corner, or moved along where that is taken."""
    outline(axes, glimpses, GLIMPSE, text_size / 7)
    room = np.array([max(axes.get_xlim()), max(axes.get_ylim())])
    tag_side = room.max() * text_size / 72 * 1.6 / (axes.get_position().width * axes.figure.get_figwidth())
    taken: list[np.ndarray] = []
    tag = {"facecolor": GLIMPSE, "edgecolor": "black", "linewidth": 0.4, "pad": 0.8}
    for order, glimpse in enumerate(glimpses[:MOST_NUMBERED], 1):
        corner = np.minimum(glimpse[:2] + tag_side / 6, room - tag_side)
        while corner[0] < room[0] - 2 * tag_side and any(np.abs(corner - other).max() < tag_side for other in taken):
            corner[0] += tag_side
        taken.append(corner)
        axes.text(*corner, str(order), fontsize=text_size, ha="left", va="top", bbox=tag)


def key(figure: Any, with_targets: bool, with_answers: bool, with_detections: bool) -> None:
    """A legend for the marks above."""
    marks: dict[str, Any] = {"where it looked": Patch(facecolor=GLIMPSE, edgecolor="black")}
    if with_targets:
        marks["the goal, as labelled"] = Patch(facecolor="none", edgecolor=TARGET, linewidth=2)
    if with_detections:
        marks["what was detected"] = Patch(facecolor="none", edgecolor=ANSWER, linewidth=2)
    if with_answers:
        ring: dict[str, Any] = {"marker": "o", "markerfacecolor": "none", "markeredgewidth": 2, "linestyle": ""}
        marks["the answer"] = Line2D([], [], color=ANSWER, **ring)
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=len(marks), frameon=False)
