"""Image files as upright 8-bit RGB. Pillow reads photographs, OpenSlide scanners' slides, and tifffile other TIFFs."""

from ave_env.scenes.images.decoding import (
    EXTENSIONS,
    brightest_in,
    decode,
    is_image,
    is_plot,
    open_tiff,
    opened,
    shapes,
    to_rgb,
)
from ave_env.scenes.images.depth import Brightest, Scale, brightest_of, measured_once
from ave_env.scenes.images.faults import MAX_PIXELS, TooManyPixelsError, is_huge, require_sides
from ave_env.scenes.images.slide import Slide
from ave_env.scenes.images.tiff import Tiff
