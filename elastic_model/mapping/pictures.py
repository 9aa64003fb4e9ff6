"""The pictures that a head is fitted to: labelled scenes, as they are, mirrored, cropped, or shrunk into a mosaic."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ave_env.observers import ObserverSpec
from ave_env.scenes import IGNORED, BrokenSceneError, Crop, SceneSource, load_scene, reduced
from ave_env.support import AVEError
from ave_env.tasks import ClassMap
from elastic_model.mapping.head import MapperConfig

MASK_SIZE = 224
SEARCHED_FOR_MASKS = 500
SMALLEST_CROP = 0.7
MOSAIC_CHANCE = 0.3
"""Of a scene with only large objects being shown among three more. Small ones are then learned from those too."""
LARGE_CELLS = 4
QUARTERS = np.array([[0, 0], [0.5, 0], [0, 0.5], [0.5, 0.5]])
MOST_SET_ASIDE = 64


class Annotated(NamedTuple):
    pixels: np.ndarray
    objects: np.ndarray  # (K, 5)
    masks: np.ndarray | None
    listed: np.ndarray
    """A mask (C,) of the classes that its data set labels. Any other may be in the scene or not."""

    def cropped(self, crop: Crop) -> "Annotated":
        masks = None if self.masks is None else crop.masks(self.masks, self.masks.shape, IGNORED)
        pixels = np.ascontiguousarray(crop.pixels(self.pixels))
        return self._replace(pixels=pixels, objects=crop.objects(self.objects), masks=masks)


class TrainingScenes:
    """One data set of a fit."""

    def __init__(self, source: SceneSource, spec: ObserverSpec, fit: str, skip_broken: bool) -> None:
        self.source = source
        self.classes = ClassMap(source, spec, "Data sets that are fitted together need the classes of the first.")
        everything = np.arange(len(spec.classes))
        self.listed = np.isin(everything, everything if self.classes.map is None else self.classes.map)
        self.fit = fit
        self.skip_broken = skip_broken
        self.skipped: dict[int, str] = {}
        """Why each unreadable scene was left out."""

    def __len__(self) -> int:
        return len(self.source)

    def has_masks(self) -> bool:
        """Whether any of the first scenes has. In VOC, the others have boxes alone."""
        return any(self.source.masks(index) is not None for index in range(min(len(self), SEARCHED_FOR_MASKS)))

    def load(self, index: int, size: int) -> Annotated | None:
        """None for a scene that is skipped."""
        try:
            scene = load_scene(self.source, index, size, self.fit)
            masks = scene.masks(MASK_SIZE)
        except BrokenSceneError as error:
            if not self.skip_broken:
                raise BrokenSceneError(f"{error} Mend it, or pass --skip-broken.") from None
            self.skipped[index] = str(error)
            return None
        if masks is not None:
            masks[masks >= 0] = self.classes.translated(masks[masks >= 0])
        if scene.objects is not None:
            objects = np.hstack([scene.objects[:, :4], self.classes.translated(scene.objects[:, 4:])])
        elif masks is not None:
            objects = _boxes_around(masks)
        else:
            raise AVEError(
                f"A map observer is fitted to boxes or masks, and scene {self.source.name(index)} has neither. "
                "Pass COCO, YOLO or VOC data as --data."
            )
        return Annotated(scene.pixels, objects.astype(np.float32), masks, self.listed)


def _boxes_around(masks: np.ndarray) -> np.ndarray:
    """An object (K, 5) for each connected part of each class."""
    import cv2

    rows = []
    for label in np.unique(masks[masks >= 0]).tolist():
        parts = cv2.connectedComponentsWithStats((masks == label).astype(np.uint8))[2][1:]  # The first is the rest.
        rows += [(*box, label) for box in parts[:, :4] / len(masks)]
    return np.reshape(rows, (-1, 5))


def variants(
    scenes: TrainingScenes, indices: np.ndarray, count: int, config: MapperConfig, rng: np.random.Generator
) -> Iterator[Annotated]:
    """`count` pictures, spread evenly over these scenes, less those of any scene that is skipped."""
    large: list[Annotated] = []
    for place, index in enumerate(indices.tolist()):
        scene = scenes.load(index, round(config.scene_size / SMALLEST_CROP))
        for number in range(len(range(place, count, len(indices))) if scene else 0):
            assert scene
            picture = scene.cropped(_crop(scene, number, rng))
            if not _has_only_large_objects(picture, config):
                yield picture
                continue
            if len(large) >= len(QUARTERS) and rng.random() < MOSAIC_CHANCE:
                others = [large[each] for each in rng.choice(len(large), len(QUARTERS) - 1, replace=False)]
                yield _mosaic([picture, *others], config.scene_size, rng)
            else:
                yield picture
            large = [*large[-MOST_SET_ASIDE:], picture]


def _crop(scene: Annotated, number: int, rng: np.random.Generator) -> Crop:
    """The scene as it is, then its mirror image, then parts of it."""
    shape = np.array(scene.pixels.shape[:2])
    crop = Crop() if number < 2 else Crop.random(shape, shape * rng.uniform(SMALLEST_CROP, 1, 2), rng)
    return crop._replace(flipped=number % 2 == 1)


def _has_only_large_objects(picture: Annotated, config: MapperConfig) -> bool:
    sides = np.sqrt(picture.objects[:, 2:4].prod(1))
    return len(sides) > 0 and sides.min() >= LARGE_CELLS * config.min_side


def _mosaic(pictures: list[Annotated], size: int, rng: np.random.Generator) -> Annotated:
    pictures = [pictures[place] for place in rng.permutation(len(pictures))]
    pixels = _tiled([reduced(picture.pixels, size // 2, size // 2) for picture in pictures])
    objects = np.vstack(
        [
            picture.objects * (0.5, 0.5, 0.5, 0.5, 1) + (*corner, 0, 0, 0)
            for picture, corner in zip(pictures, QUARTERS, strict=True)
        ]
    )
    known = [picture.masks[::2, ::2] for picture in pictures if picture.masks is not None]
    masks = _tiled(known) if len(known) == len(pictures) else None
    return pictures[0]._replace(pixels=pixels, objects=objects.astype(np.float32), masks=masks)


def _tiled(quarters: list[np.ndarray]) -> np.ndarray:
    return np.vstack([np.hstack(quarters[:2]), np.hstack(quarters[2:])])
