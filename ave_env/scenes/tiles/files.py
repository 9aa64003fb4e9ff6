"""Image files as tiles, and pyramids as files. An image too large to decode is first streamed to a tiled TIFF."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np

from ave_env.scenes.images import Scale, brightest_in, brightest_of, is_huge, open_tiff, require_sides, shapes
from ave_env.scenes.source import BrokenSceneError, TiledImage, level_shape
from ave_env.scenes.tiles.pyramid import BLOCK, TILE, Pyramid, StoredPyramid
from ave_env.support import AVEError, atomic, progress

LOADERS = {".jpg": "jpegload", ".jpeg": "jpegload", ".png": "pngload"}
"""Naming the loader keeps libvips from handing a disguised file to any other."""

_scratch: ContextVar[Path | None] = ContextVar("scratch", default=None)
"""Where this thread may write such a TIFF. Outside of packing there is nowhere, and such an image is refused."""


def open_tiled(file: Path, scale: Scale | None = None) -> TiledImage | None:
    """None for an image that is decoded whole."""
    tiff = open_tiff(file, scale=scale)
    if tiff and tiff.tiled:
        return tiff
    if (scratch := _scratch.get()) and is_huge(shapes(file)[0]):
        if not scratch.exists():
            _stream(tiff or file, scratch)
        return _scaled_with_others(scratch, str(file), scale)
    return None


def _scaled_with_others(scratch: Path, name: str, scale: Scale | None) -> TiledImage | None:
    """The data set's scale leaves out a PNG that was too large to decode."""
    return open_tiff(scratch, name, scale and cache(lambda: brightest_of([scale(), brightest_in(scratch)])))


def overview(image: TiledImage, size: int) -> np.ndarray:
    """The smallest level whose shorter side keeps `size`, unless that is itself too large to hold."""
    level = max(0, min(min(image.shape) // size, BLOCK).bit_length() - 1)
    while is_huge(level_shape(image.shape, level)):
        level += 1
    return StoredPyramid(image, level).whole(0)


def write_tiff(path: Path, pyramid: Pyramid) -> None:
    """Every level, without loss. Deflate checks each tile's bytes as it reads them."""
    import tifffile

    def tiles(level: int) -> Iterator[np.ndarray]:
        for number in range(pyramid.starts[level], pyramid.starts[level + 1]):
            bar.update()
            yield pyramid.tile(number)

    with (
        progress(None, "Writing a pyramid", total=int(pyramid.starts[-1]), unit=" tiles", leave=False) as bar,
        atomic(path) as partial,
        tifffile.TiffWriter(partial, bigtiff=True) as tiff,
    ):
        for level in range(pyramid.levels):
            tiff.write(
                tiles(level),
                shape=(*level_shape(pyramid.shape, level), 3),
                dtype=np.uint8,
                photometric="rgb",
                tile=(TILE, TILE),
                compression="zlib",
                compressionargs={"level": 1},
                predictor=True,
                subifds=None if level else pyramid.levels - 1,
                subfiletype=int(level > 0),
                metadata=None,
                buffersize=2**25,
            )


@contextmanager
def streaming_to(path: Path) -> Iterator[None]:
    path.unlink(missing_ok=True)  # A run that was killed may have left half of one.
    token = _scratch.set(path)
    try:
        yield
    finally:
        _scratch.reset(token)
        path.unlink(missing_ok=True)


def _stream(image: Path | TiledImage, tiff: Path) -> None:
    """Write a file, or a TIFF of strips, upright. Only some rows of it are held at a time."""
    if isinstance(image, Path):
        _through_libvips(image, tiff)
        return
    import tifffile

    height, width = image.shape
    step = TILE * -(-getattr(image, "strip_rows", 1) // TILE)  # so that no strip is decoded more than twice

    def tiles() -> Iterator[np.ndarray]:
        for start in range(0, height, step):
            rows = image.read(0, slice(start, min(start + step, height)), slice(0, width))
            for top in range(0, len(rows), TILE):
                yield from (rows[top : top + TILE, left : left + TILE] for left in range(0, width, TILE))

    tifffile.imwrite(tiff, tiles(), shape=(height, width, 3), dtype=np.uint8, tile=(TILE, TILE), bigtiff=True)


def _through_libvips(file: Path, tiff: Path) -> None:
    if file.suffix.lower() not in LOADERS:
        raise BrokenSceneError(f"{file} is too large to read in its format. Save it as JPEG, PNG or TIFF.")
    try:
        import pyvips
    except ImportError:
        raise AVEError(f"{file} is so large that it needs the extra: pip install '.[large]' in AVE's folder.") from None
    try:
        load = getattr(pyvips.Image, LOADERS[file.suffix.lower()])
        image = load(str(file), access="sequential", fail_on="error")
        require_sides((image.height, image.width), str(file))
        if image.get_typeof("orientation") and image.get("orientation") != 1:
            image = load(str(file), fail_on="error").autorot()  # which libvips does through a file of its own
        # Its depth and its alpha stay, for the TIFF reader to treat as any other's.
        image = image.colourspace("srgb") if image.interpretation == "cmyk" else image
        # libvips would report a full disk as it does a broken image, which --skip-broken passes over.
        sample_bytes = 2 if image.format == "ushort" else 1
        if image.width * image.height * image.bands * sample_bytes > shutil.disk_usage(tiff.parent).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        image.tiffsave(str(tiff), bigtiff=True, keep="none", tile=True, tile_width=TILE, tile_height=TILE)
    except pyvips.Error as error:
        cause = (error.detail or error.message).strip().splitlines()[0]
        raise BrokenSceneError(f"Can't read {file}: {cause}.") from None
