"""The limits on an image's size, and how a fault in reading one is reported."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from ave_env.scenes.source import MAX_SIDE, BrokenSceneError
from ave_env.support import AVEError

MAX_PIXELS = 128_000_000
"""The most that are decoded at once."""


class TooManyPixelsError(BrokenSceneError):
    """An image that is too large to decode whole."""


def is_huge(shape: tuple[int, int]) -> bool:
    return shape[0] * shape[1] > MAX_PIXELS


def require_decodable(shape: tuple[int, int], name: str) -> None:
    if is_huge(shape):
        raise TooManyPixelsError(
            f"{name} has more than {MAX_PIXELS:,} pixels, the limit for an image that isn't tiled. "
            "Reduce it, or make a pyramid of it with `ave pack --fit keep`."
        )


def require_sides(shape: tuple[int, int], name: str) -> None:
    if max(shape) > MAX_SIDE or min(shape) < 1:
        raise BrokenSceneError(f"{name} is {shape[1]:,}×{shape[0]:,} px, and the limit is {MAX_SIDE:,} a side.")


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Report any fault under the image's name."""
    try:
        yield
    except AVEError:
        raise
    except Exception as error:  # Each codec has exceptions of its own.
        cause = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise BrokenSceneError(f"Can't read {name}: {cause}.") from None
