"""Decoding one image file whole, whatever its format and colour mode."""

import io
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ave_env.scenes.images.depth import Brightest, Samples, Scale, on_white
from ave_env.scenes.images.faults import blaming, require_decodable
from ave_env.scenes.images.slide import Slide, open_slide
from ave_env.scenes.images.tiff import Tiff
from ave_env.scenes.source import BrokenSceneError
from ave_env.support import named_lock

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".ppm", ".pgm", ".avif", ".heic", ".heif"),
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".ndpi", ".scn", ".bif", ".qptiff"),
)
# Naming the formats keeps Pillow from handing a disguised PostScript file to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "AVIF", "HEIF")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
LARGE_PIXELS = 16_000_000
"""Decoding takes ten bytes a pixel, so images with more than this take turns, however many threads there are."""

File = Path | str | bytes


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS) and not name.startswith(".")


def is_plot(file: Path) -> bool:
    with suppress(BrokenSceneError), opened(file) as image:
        return str(image.info.get("Software")).startswith("Matplotlib")
    return False


def _stream(file: File) -> BinaryIO:
    return io.BytesIO(file) if isinstance(file, bytes) else Path(file).open("rb")


def _name(file: File, name: str) -> str:
    return name or ("an image" if isinstance(file, bytes) else str(file))


def open_tiff(file: File, name: str = "", scale: Scale | None = None) -> Tiff | Slide | None:
    """None for a file of another format."""
    name = _name(file, name)
    with blaming(name):
        with _stream(file) as stream:
            if stream.read(4) not in TIFF_STARTS:
                return None
        slide = None if isinstance(file, bytes) else open_slide(Path(file), name)
        return slide or Tiff(lambda: _stream(file), name, scale)


@cache
def _register_formats() -> None:
    from pillow_heif import register_heif_opener

    Image.init()
    register_heif_opener(thumbnails=False)


@contextmanager
def _header(file: File, name: str) -> Iterator[Image.Image]:
    """As `Image.open`, which won't even tell the size of an image that it finds too large."""
    _register_formats()
    with blaming(name), _stream(file) as stream:
        start = stream.read(16)
        for read, accepts in (Image.OPEN[each] for each in FORMATS):
            image = None
            stream.seek(0)
            if accepts and accepts(start) is True:
                with suppress(SyntaxError, IndexError, TypeError, struct.error):
                    image = read(stream, "")
            if image:
                yield image
                return
        raise Image.UnidentifiedImageError


@contextmanager
def opened(file: File, name: str = "") -> Iterator[Image.Image]:
    """An image, other than a TIFF, whose header has been read. Any fault in the rest is reported under its name."""
    name = _name(file, name)
    with _header(file, name) as image:
        require_decodable((image.height, image.width), name)
        yield image


def shapes(file: File) -> tuple[tuple[int, int], tuple[int, int]]:
    """An image's height and width as it is stored, and once it is upright. A TIFF is always upright."""
    if tiff := open_tiff(file):
        return tiff.shape, tiff.shape
    with _header(file, _name(file, "")) as image:
        stored = image.height, image.width
        # Pillow would decode a PNG to look for EXIF data at its end.
        on_its_side = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return stored, stored[::-1] if on_its_side else stored


def _one_at_a_time_if_large(height: int, width: int) -> AbstractContextManager:
    return named_lock("large decodes") if height * width > LARGE_PIXELS else nullcontext()


def decode(file: File, size: int, name: str = "", upright: bool = True, scale: Scale | None = None) -> np.ndarray:
    """The pixels of a file or of its bytes. A JPEG is decoded smaller where its sides still reach `size`.

    Without a `scale`, a deep image is taken for a data set of its own.
    """
    if tiff := open_tiff(file, name, scale):
        require_decodable(tiff.shape, tiff.name)
        with _one_at_a_time_if_large(*tiff.shape):
            return tiff.read(0, slice(0, tiff.shape[0]), slice(0, tiff.shape[1]))
    with opened(file, name) as image:
        stored_size = image.size
        image.draft("RGB", (size, size))
        with _one_at_a_time_if_large(image.height, image.width):
            if image.size == stored_size and _is_plain_jpeg(image):
                return _decode_plain_jpeg(file)
            shown = _eight_bits(image, file, scale)
            if upright:
                ImageOps.exif_transpose(shown, in_place=True)
            pixels = on_white(shown)
            image.close()
        return pixels


def _is_plain_jpeg(image: Image.Image) -> bool:
    return image.format == "JPEG" and image.mode == "RGB" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1


def _decode_plain_jpeg(file: File) -> np.ndarray:
    """The same pixels as Pillow gives, in two thirds of the time: it would copy them twice, with the GIL held."""
    import cv2

    with _stream(file) as stream:
        encoded = np.frombuffer(stream.read(), np.uint8)
    pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise OSError("it is truncated or damaged")
    return pixels


def to_rgb(image: Image.Image, scale: Scale | None = None) -> np.ndarray:
    with blaming("an image"):
        return on_white(_eight_bits(image, None, scale))


def brightest_in(image: File | Image.Image) -> Brightest:
    """Zeros for an image of 8 bits, of which only the header is read."""
    if isinstance(image, Image.Image):
        samples = _deep_samples(image, None)
    elif tiff := open_tiff(image):
        return tiff.brightest()
    else:
        with opened(image) as header:
            samples = _deep_samples(header, image)
    return Brightest() if samples is None else samples.brightest()


def _deep_samples(image: Image.Image, file: File | None) -> Samples | None:
    """Pillow would clip deep grey, and keep only the high byte of deep colour, where 12 bits leave next to nothing."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)[..., None]
        transparent = image.info.get("transparency")
        return Samples(values, None if transparent is None else np.where(values == transparent, 0, 2**16 - 1))
    if file is None or image.format != "PNG" or ";16" not in str(getattr(image, "tile", [])[:1]):
        return None
    import imagecodecs

    with _stream(file) as stream:
        values = imagecodecs.png_decode(stream.read())
    return Samples(values) if values.shape[2] == 3 else Samples(values[..., :-1], values[..., -1:])


def _eight_bits(image: Image.Image, file: File | None, scale: Scale | None) -> Image.Image:
    if (samples := _deep_samples(image, file)) is None:
        return image
    bands = samples.eight_bits(scale or samples.brightest)
    shown = Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands)
    shown.info["exif"] = image.info.get("exif", b"")
    return shown
