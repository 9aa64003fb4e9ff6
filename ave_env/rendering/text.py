"""Text that never leaves its rectangle, and labels on a picture that cover neither each other nor anything small."""

import textwrap
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import groupby

import pygame

from ave_env.rendering.palette import BACKGROUND, TEXT, Colour
from ave_env.support import font_with, usual_font

SMALL = 12
"""An object is kept clear of labels if it is under this many heights of text across."""


@cache
def font(size: int, file: str | None = None) -> pygame.font.Font:
    pygame.font.init()
    pygame.register_quit(font.cache_clear)  # Anyone may quit pygame, which leaves its fonts dangling.
    return pygame.font.Font(file or usual_font(), size)


def _runs(text: str, size: int) -> list[tuple[pygame.font.Font, str]]:
    """The text in parts, each with a font that has its characters."""
    return [(font(size, file), "".join(part)) for file, part in groupby(text, font_with)]


def text_width(text: str, size: int) -> int:
    return sum(face.size(part)[0] for face, part in _runs(clean(text), size))


def clean(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


@lru_cache(maxsize=1024)
def fitted(text: str, size: int, width: int, colour: Colour) -> pygame.Surface:
    """One line, cut with an ellipsis if it is wider than `width`."""
    text = clean(text[:300])
    if text_width(text, size) > width:
        while text and text_width(f"{text}…", size) > width:
            text = text[:-1]
        text = f"{text.rstrip()}…"
    line = pygame.Surface((text_width(text, size), font(size).get_linesize()), pygame.SRCALPHA)
    x = 0
    for face, part in _runs(text, size):
        if part_width := face.size(part)[0]:
            line.blit(face.render(part, True, colour), (x, font(size).get_ascent() - face.get_ascent()))
            x += part_width
    return line


def write(
    surface: pygame.Surface, text: str, rect: pygame.Rect, size: int, colour: Colour = TEXT, align: str = "midleft"
) -> pygame.Rect:
    """Draw a line at `rect`'s anchor `align`, and return where it went."""
    image = fitted(text, size, rect.width, colour)
    return surface.blit(image, image.get_rect(**{align: getattr(rect, align)}))


def wrapped(text: str, size: int, width: int) -> list[str]:
    """Broken into lines of about this width."""
    text = clean(text[:2000])
    return textwrap.wrap(text, max(1, int(0.92 * len(text) * width / max(1, text_width(text, size)))))


class Tags:
    def __init__(self, surface: pygame.Surface, frame: pygame.Rect, size: int, objects: list[pygame.Rect]) -> None:
        self.surface = surface
        self.frame = frame
        self.size = size
        self.taken = [rect for rect in objects if max(rect.size) < SMALL * size]

    def inside(self, box: pygame.Rect, text: str, colour: Colour) -> None:
        """In the box's corner, or as near along its top, and then down its left, as there is room."""
        image, tag = self._made(text)
        steps = ((column * (tag.width + 1), row * (tag.height + 1)) for row in range(8) for column in range(12))
        self._first_free(image, map(tag.move(box.topleft).clamp(self.frame).move, steps), colour)

    def beside(self, box: pygame.Rect, text: str, colour: Colour) -> None:
        """Against one of the box's sides, or nowhere. A box too large to keep clear may hold it."""
        image, tag = self._made(text)
        corners = [(box.x, box.y - tag.height), box.bottomleft, box.topright, (box.x - tag.width, box.y), box.topleft]
        self._first_free(image, [tag.move(corner).clamp(self.frame) for corner in corners], colour)

    def _made(self, text: str) -> tuple[pygame.Surface, pygame.Rect]:
        image = fitted(text, self.size, self.frame.width // 2, BACKGROUND)
        return image, pygame.Rect(0, 0, image.get_width() + 6, image.get_height())

    def _first_free(self, image: pygame.Surface, places: Iterable[pygame.Rect], colour: Colour) -> None:
        for tag in places:
            if self.frame.contains(tag) and tag.collidelist(self.taken) < 0:
                self.taken.append(tag)
                self.surface.fill(colour, tag)
                self.surface.blit(image, tag.move(3, 0))
                return
