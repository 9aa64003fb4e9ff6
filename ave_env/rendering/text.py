"""Text that never leaves its rectangle."""

from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import pygame

from ave_env.rendering.palette import TEXT, Colour


@cache
def font(size: int) -> pygame.font.Font:
    """Matplotlib's DejaVu Sans, which looks the same on every machine and has ✓ and ✗."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    pygame.font.init()
    pygame.register_quit(font.cache_clear)  # Anyone may quit pygame, which leaves its fonts dangling.
    return pygame.font.Font(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def clean(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


@lru_cache(maxsize=1024)
def fitted(text: str, size: int, width: int, colour: Colour) -> pygame.Surface:
    """One line, cut with an ellipsis if it is wider than `width`."""
    text = clean(text[:300])
    if font(size).size(text)[0] > width:
        while text and font(size).size(f"{text}…")[0] > width:
            text = text[:-1]
        text = f"{text.rstrip()}…"
    return font(size).render(text, True, colour)


def write(
    surface: pygame.Surface, text: str, rect: pygame.Rect, size: int, colour: Colour = TEXT, align: str = "midleft"
) -> pygame.Rect:
    """Draw a line at `rect`'s anchor `align`, and return where it went."""
    image = fitted(text, size, rect.width, colour)
    return surface.blit(image, image.get_rect(**{align: getattr(rect, align)}))
