"""The sensor's entry points. Arrays go to the compiled kernel, and tensors to the torch path."""

import gc
from functools import cache
from typing import Any

import numpy as np

from ave_env.geometry import Layout
from ave_env.scenes import Crop, LargeScene, Scene, SceneBatch
from ave_env.support import Array, AVEError, like, namespace, on_device, require_choice, require_count, to_numpy

RESAMPLINGS = ("area", "bilinear")


@cache
def _kernel() -> Any:
    """Numba makes so many objects as it loads that collecting garbage meanwhile takes a quarter of a second."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        from ave_env.sensor import kernel

        pixel = np.zeros((1, 1, 1, 3), np.uint8)
        kernel.resample(pixel, np.ones((1, 2), np.int64), np.zeros(0, np.int64), np.zeros((0, 3)), 1, False)
        return kernel
    finally:
        if collecting:
            gc.enable()


def sense_boxes(scenes: SceneBatch, rows: np.ndarray, boxes: Array, patch_size: int, resampling: str) -> Array:
    """uint8 patches (N, P, P, 3): box n of the (N, 3) `boxes`, cut from scene `rows[n]`."""
    require_choice("resampling", resampling, RESAMPLINGS)
    if scenes.tiles and (large := scenes.tiles.tiles.levels[scenes.slots[rows]] > 0).any():
        return _sense_some_large(scenes, rows, to_numpy(boxes), large, patch_size, resampling)
    if isinstance(scenes.pixels, np.ndarray):
        resample = _kernel().resample
    else:
        from ave_env.sensor.torch_path import resample
    boxes = like(boxes, scenes.pixels)
    return resample(scenes.pixels, scenes.sizes, scenes.slots[rows], boxes, patch_size, resampling == "area")


def sense_into(
    patches: Array, rows: np.ndarray, tokens: np.ndarray, scenes: SceneBatch, boxes: Array, resampling: str
) -> None:
    """As `sense_boxes`, with box n written to `patches[rows[n], tokens[n]]`, where `patches` is contiguous."""
    if scenes.tiles or not isinstance(patches, np.ndarray):
        cut = sense_boxes(scenes, rows, boxes, patches.shape[2], resampling)
        patches[like(rows, patches), like(tokens, patches)] = cut
        return
    places = np.ravel_multi_index((rows, tokens), patches.shape[:2])
    flat = patches.reshape(-1, *patches.shape[2:])
    _kernel().resample_into(flat, places, scenes.pixels, scenes.sizes, scenes.slots[rows], boxes, resampling == "area")


def _sense_some_large(
    scenes: SceneBatch, rows: np.ndarray, boxes: np.ndarray, large: np.ndarray, patch_size: int, resampling: str
) -> Array:
    """Tiles stay in the CPU's memory, so their patches are cut there, and only those go to the device."""
    from ave_env.sensor.pyramid_kernel import resample

    assert scenes.tiles
    slots = scenes.slots[rows[large]]
    cut = like(resample(scenes.tiles, slots, boxes[large], patch_size, resampling == "area"), scenes.pixels)
    if large.all():
        return cut
    patches = namespace(cut).empty((len(rows), *cut.shape[1:]), dtype=cut.dtype, device=cut.device)
    patches[like(large, cut)] = cut
    patches[like(~large, cut)] = sense_boxes(scenes, rows[~large], boxes[~large], patch_size, resampling)
    return patches


def sense_layout(scenes: SceneBatch, layout: Layout, patch_size: int = 16, resampling: str = "area") -> Array:
    """uint8 patches (B, T, P, P, 3) for a layout of NumPy arrays; zero where its mask is False."""
    cut = sense_boxes(scenes, layout.mask.nonzero()[0], layout.boxes[layout.mask], patch_size, resampling)
    xp = namespace(cut)
    shape = (*layout.mask.shape, patch_size, patch_size, 3)
    if layout.mask.all():
        return xp.reshape(cut, shape)
    patches = xp.zeros(shape, dtype=cut.dtype, device=cut.device)
    patches[tuple(like(axis, cut) for axis in layout.mask.nonzero())] = cut
    return patches


def scene_size(scene: Scene) -> tuple[int, int]:
    """Its width and height, in the pixels that the sensor can reach."""
    if isinstance(scene, LargeScene):
        return round(scene.side * scene.extent[0]), round(scene.side * scene.extent[1])
    height, width = scene.picture.shape[:2]
    return width, height


def cut_view(scene: Scene, rectangle: np.ndarray, height: int, width: int) -> np.ndarray:
    """A rectangle of the scene as one uint8 picture. It is resampled whole, so that no seam shows between patches."""
    from PIL import Image

    part = Crop(*rectangle.tolist())
    if isinstance(scene, LargeScene):
        own_width, own_height = np.maximum(np.rint(rectangle[2:] / scene.extent * scene_size(scene)), 1).astype(int)
        # Twice the size is read where there is that much, so that neither axis of a squashed view is blurred.
        pixels = scene.view(part, min(own_height, 2 * height), min(own_width, 2 * width))
    else:
        pixels = part.pixels(to_numpy(scene.pixels))
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def sense(images: Array, boxes: Array, patch_size: int = 16, resampling: str = "area") -> Array:
    """Patches (B, T, P, P, 3) cut from `images` (B, H, W, 3) at `boxes` (B, T, 3), differentiable in both.

    They are an environment's patches before rounding: floats, on the images' own scale. Each box is x, y and side, as
    fractions of the image. Images may also be channels first, (B, 3, H, W).
    """
    import torch

    from ave_env.sensor.torch_path import window_means, windows

    require_count("patch_size", patch_size, high=256)
    require_choice("resampling", resampling, RESAMPLINGS)
    images = images if torch.is_tensor(images) else on_device(images, "cpu")
    boxes = on_device(boxes, str(images.device))
    if images.ndim == 4 and images.shape[3] != 3:
        images = images.permute(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] != 3:
        raise AVEError("sense takes a batch of RGB images, of shape (B, H, W, 3) or (B, 3, H, W).")
    if boxes.ndim != 3 or (boxes.shape[0], boxes.shape[2]) != (len(images), 3):
        raise AVEError(f"sense takes boxes of shape ({len(images)}, T, 3): x, y and side, not {tuple(boxes.shape)}.")
    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
    extent = boxes.new_tensor([[images.shape[2], images.shape[1]]])
    left, width, _ = windows(boxes.flatten(0, 1), extent, patch_size, resampling == "area")
    return window_means(images, left.unflatten(0, boxes.shape[:2]), width.unflatten(0, boxes.shape[:2]))
