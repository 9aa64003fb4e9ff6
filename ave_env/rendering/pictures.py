"""The two pictures: the scene with its boxes, and what the observer has seen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pygame

from ave_env.geometry import split
from ave_env.rendering.palette import GREEN, ORANGE, PANEL, PURPLE, SKY, TEXT, YELLOW, Colour
from ave_env.rendering.snapshot import UNSEEN, Snapshot
from ave_env.rendering.text import Tags, text_width, write
from ave_env.rendering.viewport import View, Viewport

BLACK = (0, 0, 0)
MAP_SIZE = 224
FEW_PATCHES = 16
"""A glimpse of more patches than this is drawn without them, as their lines would bury the scene."""
MOST_NAMED = 5
"""Of the classes in view, only so many are named, each at its largest object."""


class Detail(NamedTuple):
    """A sharper picture of part of the scene."""

    part: tuple[float, float, float, float]
    pixels: np.ndarray


class Overlays(NamedTuple):
    blind: bool = False
    attention: bool = False
    objects: bool = True
    view: View = View()
    detail: Detail | None = None


@contextmanager
def _framed(surface: pygame.Surface, port: Viewport) -> Iterator[None]:
    surface.set_clip(port.frame)
    try:
        yield
    finally:
        surface.set_clip(None)


def outline(surface: pygame.Surface, rect: pygame.Rect, colour: Colour, width: int = 2) -> None:
    """Edged with black, so that it shows on any scene."""
    if rect:
        pygame.draw.rect(surface, BLACK, rect, width + 1)
        pygame.draw.rect(surface, colour, rect, width)


def draw_aim(surface: pygame.Surface, port: Viewport, glimpse: np.ndarray, glimpse_grid: int) -> None:
    with _framed(surface, port):
        _draw_patches(surface, port, split(glimpse, glimpse_grid), ORANGE)
        outline(surface, port.bounded(glimpse), ORANGE)


def _draw_patches(surface: pygame.Surface, port: Viewport, boxes: np.ndarray, colour: Colour) -> None:
    """Many are drawn faintly, so that the scene shows through."""
    faint = len(boxes) > 3 * FEW_PATCHES
    layer = pygame.Surface(port.frame.size, pygame.SRCALPHA) if faint else surface
    shift = (-port.frame.x, -port.frame.y) if faint else (0, 0)
    for rect in filter(None, map(port.bounded, boxes)):
        pygame.draw.rect(layer, (*colour, 110 if faint else 255), rect.move(shift), 1)
    if faint:
        surface.blit(layer, port.frame)


def _draw_image(surface: pygame.Surface, port: Viewport, pixels: np.ndarray, over: pygame.Rect) -> None:
    """Zoomed far in, a scene's own pixels say more than a blur."""
    is_zoomed = port.square.width > max(port.cell.size)
    port.paint(surface, pixels, over, smooth=not is_zoomed or 2 * max(pixels.shape) >= max(over.size))


def _draw_canvas(surface: pygame.Surface, port: Viewport, snapshot: Snapshot) -> None:
    """Zoomed in, from the patches themselves, which may be far sharper than the canvas."""
    if port.square.width <= max(2 * len(snapshot.canvas), *port.cell.size):
        _draw_image(surface, port, snapshot.canvas, port.square)
        return
    surface.fill(UNSEEN, port.frame)
    for token in np.argsort(-snapshot.boxes[:, 2], kind="stable").tolist():
        port.paint(surface, snapshot.patches[token], port.placed(snapshot.boxes[token]), smooth=True)


def _summed(port: Viewport, boxes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A map of the frame, with the total weight of the boxes over each point."""
    start, length = np.reshape(port.shown, (2, 2, 1))
    middles = start + length * ((np.arange(MAP_SIZE) + 0.5) / MAP_SIZE + 1e-4)
    inside = ((boxes[:, :2, None] <= middles) & (middles < boxes[:, :2, None] + boxes[:, 2:, None])).astype(np.float32)
    return (inside[:, 1].T * weights.astype(np.float32)) @ inside[:, 0]


def _tint(surface: pygame.Surface, port: Viewport, colour: Colour, opacity: np.ndarray) -> None:
    if opacity.any():
        layer = pygame.Surface((MAP_SIZE, MAP_SIZE), pygame.SRCALPHA)
        layer.fill(colour)
        pygame.surfarray.pixels_alpha(layer)[:] = opacity.T * 255
        surface.blit(pygame.transform.smoothscale(layer, port.frame.size), port.frame)


def _overlay(surface: pygame.Surface, port: Viewport, layer: np.ndarray | None) -> None:
    if layer is not None:
        port.paint(surface, layer, port.square, smooth=True)


def _mark_answer(surface: pygame.Surface, port: Viewport, snapshot: Snapshot) -> None:
    """A ring, which leaves what it points at in view."""
    if snapshot.shown.answer is not None:
        centre = np.array(port.square.topleft) + np.array(snapshot.shown.answer) * port.square.width
        radius = max(7, max(port.frame.size) // 32)
        pygame.draw.aacircle(surface, BLACK, centre.tolist(), radius + 1, 5)
        pygame.draw.aacircle(surface, TEXT, centre.tolist(), radius, 3)


def _draw_found(surface: pygame.Surface, port: Viewport, snapshot: Snapshot, size: int) -> None:
    """The belief's own boxes, of which the likeliest are named."""
    boxes = snapshot.shown.boxes
    if boxes is None:
        return
    rects = [port.bounded(box[:4], margin=2) for box in boxes]
    tags = Tags(surface, port.frame, size - 3, [])
    in_view = [place for place in np.argsort(-boxes[:, 4], kind="stable").tolist() if rects[place]]
    for place in reversed(in_view):
        outline(surface, rects[place], PURPLE)
    for place in in_view[:MOST_NAMED]:
        label = snapshot.shown.labels[place] if snapshot.shown.labels else ""
        tags.beside(rects[place], f"{label} {boxes[place, 4]:.0%}".strip(), PURPLE)


def _draw_boxes(surface: pygame.Surface, port: Viewport, snapshot: Snapshot, size: int, objects: bool) -> None:
    """Objects and their names go under the glimpses, which matter more."""
    numbered = np.isfinite(snapshot.glimpses).all()
    has_patches = snapshot.boxes.shape[1] == 3
    if has_patches and (not numbered or len(snapshot.boxes) <= FEW_PATCHES * len(snapshot.glimpses)):
        _draw_patches(surface, port, snapshot.boxes, TEXT)
    named = [(port.bounded(box, margin=2), name) for box, name in snapshot.objects if objects]
    named = sorted((each for each in named if each[0]), key=lambda each: -each[0].width * each[0].height)
    tags = Tags(surface, port.frame, size - 3, [rect for rect, _ in named])
    largest: dict[str, pygame.Rect] = {}
    for rect, name in named:
        outline(surface, rect, GREEN, 1 if len(named) > MOST_NAMED else 2)
        if name:
            largest.setdefault(name, rect)
    for name, rect in list(largest.items())[:MOST_NAMED]:
        tags.beside(rect, name, GREEN)
    glimpses = [
        (port.bounded(glimpse), str(number), YELLOW if number == len(snapshot.glimpses) else SKY)
        for number, glimpse in enumerate(snapshot.glimpses, 1)
        if not np.isnan(glimpse).any()
    ]
    for rect, _, colour in glimpses:
        outline(surface, rect, colour)
    for rect, number, colour in glimpses:
        if rect:
            # A tag in the corner of a small glimpse would hide all that it saw.
            (tags.beside if rect.width < 2 * size else tags.inside)(rect, number, colour)


def draw_scene(surface: pygame.Surface, port: Viewport, snapshot: Snapshot, size: int, overlays: Overlays) -> None:
    """For a blind player, the boxes go over what has been seen instead, and no objects show."""
    hidden = overlays.blind and not snapshot.done
    layers = _summed(port, snapshot.boxes, np.ones(len(snapshot.boxes)))
    with _framed(surface, port):
        if hidden:
            _draw_canvas(surface, port, snapshot)
        else:
            _draw_image(surface, port, snapshot.pixels, port.square)
            if overlays.detail:
                _draw_image(surface, port, overlays.detail.pixels, port.placed(np.array(overlays.detail.part)))
            _tint(surface, port, BLACK, 0.35 * (layers == 0) * (len(snapshot.boxes) > 0))
        _tint(surface, port, SKY, 0.1 * np.clip(layers - 1, 0, 2))
        if overlays.objects and not hidden:
            _overlay(surface, port, snapshot.shown.truth_layer)
        _draw_boxes(surface, port, snapshot, size, overlays.objects and not hidden)
        if snapshot.done:
            _mark_answer(surface, port, snapshot)


def draw_seen(surface: pygame.Surface, port: Viewport, snapshot: Snapshot, size: int, attention: bool) -> None:
    with _framed(surface, port):
        _draw_canvas(surface, port, snapshot)
        _overlay(surface, port, snapshot.shown.belief_layer)
        _mark_answer(surface, port, snapshot)
        _draw_found(surface, port, snapshot, size)
        if attention and snapshot.attention is not None:
            heat = _summed(port, snapshot.boxes, snapshot.attention / snapshot.boxes[:, 2])
            heat /= max(float(heat.max()), 1e-9)
            _tint(surface, port, BLACK, 0.6 * (1 - heat))
            _tint(surface, port, ORANGE, 0.55 * heat)
            _draw_scale(surface, port.frame, ORANGE, "most attention", size)
        elif snapshot.shown.belief_scale:
            _draw_scale(surface, port.frame, *snapshot.shown.belief_scale, size)


def _draw_scale(surface: pygame.Surface, frame: pygame.Rect, colour: Colour, top: str, size: int) -> None:
    """In the picture's corner: a tint from none to full, and what full stands for."""
    small = size - 4
    bar = pygame.Rect(0, 0, 4 * small, small - 2)
    key = pygame.Rect(0, 0, bar.width + text_width(f"0  {top}", small) + 16, small + 6)
    if key.width > frame.width or 4 * key.height > frame.height:
        return
    key.bottomright = frame.bottomright
    surface.fill(PANEL, key)
    bar.midleft = write(surface, "0", key.move(4, 0), small).move(4, 0).midright
    for column in range(bar.width):
        shade = pygame.Color(UNSEEN).lerp(colour, column / bar.width)
        surface.fill(shade, (bar.x + column, bar.y, 1, bar.height))
    write(surface, top, key.move(-4, 0), small, align="midright")
