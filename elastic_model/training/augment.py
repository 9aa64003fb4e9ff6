"""DeiT III's augmentation of one image, drawn from a given generator."""

import math

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps


def random_crop(pixels: np.ndarray, min_area: float, rng: np.random.Generator) -> np.ndarray:
    """A random share of the area, at an aspect from 3:4 to 4:3. The sensor makes it square."""
    height, width = pixels.shape[:2]
    area, aspect = rng.uniform(min_area, 1) * height * width, math.exp(rng.uniform(-1, 1) * math.log(4 / 3))
    across = min(width, max(1, round(math.sqrt(area * aspect))))
    down = min(height, max(1, round(math.sqrt(area / aspect))))
    top, left = rng.integers(height - down + 1), rng.integers(width - across + 1)
    return pixels[top : top + down, left : left + across]


def three_augment(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One of: grey, solarised, blurred."""
    image, choice = Image.fromarray(pixels), rng.integers(3)
    if choice == 0:
        return np.asarray(ImageOps.grayscale(image).convert("RGB"))
    if choice == 1:
        return np.asarray(ImageOps.solarize(image))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.1, 2) * max(image.size) / 224)))


def colour_jitter(pixels: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    image, enhancers = (Image.fromarray(pixels), (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color))
    for index in rng.permutation(3):
        image = enhancers[index](image).enhance(rng.uniform(1 - amount, 1 + amount))
    return np.asarray(image)
