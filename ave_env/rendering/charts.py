"""The belief's bars, the budget and the confidence curve."""

import math

import pygame

from ave_env.rendering.palette import BLUE, DIM, LINE, PANEL, SKY, TEXT
from ave_env.rendering.snapshot import Snapshot
from ave_env.rendering.text import wrapped, write
from ave_env.tasks import TOP

TRUE_BAR = (0, 118, 86)


def draw_guesses(surface: pygame.Surface, rect: pygame.Rect, snapshot: Snapshot, size: int, hidden: bool) -> None:
    """The true class gets a tick as well as a colour, unless the truth is `hidden`."""
    pitch = rect.height // TOP
    surface.fill(PANEL, (rect.topleft, (rect.width, TOP * pitch - 3)))
    for place, (name, probability, true) in enumerate(snapshot.shown.guesses[:TOP]):
        bar = pygame.Rect(rect.x, rect.y + place * pitch, rect.width, pitch - 3)
        marked = true and not hidden
        surface.fill(TRUE_BAR if marked else BLUE, (bar.topleft, (round(bar.width * probability), bar.height)))
        inner = bar.inflate(-12, 0)
        inner.width -= write(surface, f"{probability:.0%}", inner, size, align="midright").width + 8
        write(surface, f"✓ {name}" if marked else name, inner, size)
    taken = len(snapshot.shown.guesses[:TOP]) * pitch
    _draw_text(
        surface, pygame.Rect(rect.x + 6, rect.y + taken, rect.width - 12, TOP * pitch - taken - 3), snapshot, size - 2
    )


def _draw_text(surface: pygame.Surface, rect: pygame.Rect, snapshot: Snapshot, size: int) -> None:
    """As many of its last lines as there is room for."""
    pitch = round(1.35 * size)
    lines = [line for paragraph in snapshot.shown.text for line in wrapped(paragraph, size, rect.width)]
    for place, line in enumerate(lines[max(0, len(lines) - rect.height // pitch) :]):
        write(surface, line, pygame.Rect(rect.x, rect.y + place * pitch, rect.width, pitch), size)


def draw_budget(surface: pygame.Surface, rect: pygame.Rect, snapshot: Snapshot, size: int) -> None:
    left = snapshot.budget - snapshot.spent
    surface.fill(PANEL, rect)
    surface.fill(LINE, (rect.topleft, (rect.width * left // snapshot.budget, rect.height)))
    write(surface, f"{left} of {snapshot.budget} tokens left", rect.inflate(-12, 0), size)


def draw_curve(surface: pygame.Surface, rect: pygame.Rect, snapshot: Snapshot, size: int, hidden: bool) -> None:
    """The confidence or, for a task that has none, the score, unless the truth is `hidden`."""
    curve = () if hidden and snapshot.scored_as else snapshot.curve
    low, high = 0.0, 1.0
    if snapshot.scored_as and curve:
        low = math.floor(min(value for _, value in curve))
        high = math.floor(max(value for _, value in curve)) + 1
    small = size - 3
    plot = pygame.Rect(rect.x + 3 * small + 6, rect.y + 2 * small, rect.width - 3 * small - 16, rect.height - 4 * small)
    surface.fill(PANEL, rect)
    if plot.height < 2 * small:
        return
    title = f"{snapshot.scored_as or 'Confidence'} against tokens"
    write(surface, title, pygame.Rect(rect.x + 6, rect.y, rect.width - 12, 2 * small), small, DIM)
    for share in (0, 1) if plot.height < 4 * small else (0, 0.5, 1):
        y = plot.bottom - round(share * plot.height)
        pygame.draw.line(surface, LINE, (plot.left, y), (plot.right, y))
        write(
            surface,
            f"{low + share * (high - low):g}" if snapshot.scored_as else f"{share:.0%}",
            pygame.Rect(rect.x, y - small, 3 * small + 2, 2 * small),
            small - 1,
            DIM,
            "midright",
        )
    below = pygame.Rect(plot.x, plot.bottom + 3, plot.width, small + 4)
    write(surface, "0", below, small, DIM)
    write(surface, str(snapshot.budget), below, small, DIM, "midright")
    points = [
        (plot.x + plot.width * tokens / snapshot.budget, plot.bottom - plot.height * (value - low) / (high - low))
        for tokens, value in curve
    ]
    if len(points) > 1:
        for thickening in (-0.5, 0.5):
            pygame.draw.aalines(surface, SKY, False, [(x, y + thickening) for x, y in points])
    for point in points:
        pygame.draw.aacircle(surface, TEXT, point, 3)
