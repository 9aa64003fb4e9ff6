"""Results in other programs' formats: COCO's JSON, and GeoJSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ave_env.support import AVEError, atomic
from ave_env.tasks import class_map
from ave_scenarios.finding.finder import ARTICLE
from ave_scenarios.finding.found import Found

Result = Mapping[str, Any]
"""One picture's entry in found.json."""
TIFF_STARTS = (b"II", b"MM")
PIXEL_IS_POINT = 2
USER_DEFINED = 32767


def write_streamed(path: Path, record: Mapping[str, Any] | Iterator[Any]) -> None:
    """JSON in which each iterator is a list, written an item at a time so that memory doesn't grow with it."""

    def pieces(value: Any) -> Iterator[str]:
        if isinstance(value, Iterator):
            yield "["
            for number, item in enumerate(value):
                yield f"{',' if number else ''}\n{json.dumps(item)}"
            yield "\n]"
        elif isinstance(value, Mapping):
            yield "{"
            for number, (key, part) in enumerate(value.items()):
                yield f"{', ' if number else ''}{json.dumps(key)}: "
                yield from pieces(part)
            yield "}"
        else:
            yield json.dumps(value)

    with atomic(path) as partial, partial.open("w") as file:
        file.writelines(pieces(record))
        file.write("\n")


class CocoIds:
    """The numbers of pictures and classes: those of a user's annotation file, or else counted from 1."""

    def __init__(self, annotations: Path | None, pictures: Sequence[str], labels: Sequence[str]) -> None:
        self.annotations = annotations
        self.categories = {label: number for number, label in enumerate(labels, 1)}
        self.images = {name: number for number, name in enumerate(pictures, 1)}
        if annotations is None:
            return
        try:
            record = json.loads(annotations.read_bytes())
            listed = {
                PurePosixPath(each["file_name"].replace("\\", "/")).parts: each["id"] for each in record["images"]
            }
            self.categories = {each["name"]: each["id"] for each in record["categories"]}
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise AVEError(f"Can't read COCO's images and categories from {annotations}: {error!r}.") from None
        for name in pictures:
            parts = Path(name).parts
            if not (endings := [parts[start:] for start in range(len(parts)) if parts[start:] in listed]):
                raise AVEError(f"{annotations} doesn't list {name}. Search only the pictures that it lists.")
            self.images[name] = listed[endings[0]]

    def category(self, label: str) -> int | None:
        """None for a class that the annotation file lacks."""
        if self.annotations is None:
            return self.categories.setdefault(label, len(self.categories) + 1)
        names = list(self.categories)
        places = class_map([label, ARTICLE.sub("", label)], names)
        return self.categories[names[places[places >= 0][0]]] if (places >= 0).any() else None


def write_coco(folder: Path, results: Callable[[], Iterable[Result]], ids: CocoIds) -> list[str]:
    """coco_results.json for `loadRes`, and coco.json, a data set of the same boxes. Returns the labels left out."""
    labels = dict.fromkeys(each["label"] for result in results() for each in result["detections"])
    categories = {label: ids.category(label) for label in labels}

    def boxes() -> Iterator[dict[str, Any]]:
        for result in results():
            image = ids.images[result["image"]]
            for each in result["detections"]:
                if (category := categories[each["label"]]) is not None:
                    yield {"image_id": image, "category_id": category, "bbox": each["box"], "score": each["confidence"]}

    def images() -> Iterator[dict[str, Any]]:
        for result in results():
            width, height = result["size"]
            yield {"id": ids.images[result["image"]], "file_name": result["image"], "width": width, "height": height}

    def annotations() -> Iterator[dict[str, Any]]:
        for number, box in enumerate(boxes(), 1):
            yield {"id": number, "area": box["bbox"][2] * box["bbox"][3], "iscrowd": 0} | box

    write_streamed(folder / "coco_results.json", boxes())
    classes = [{"id": number, "name": name} for name, number in ids.categories.items()]
    record = {"info": {}, "categories": classes, "images": images(), "annotations": annotations()}
    write_streamed(folder / "coco.json", record)
    return [label for label, category in categories.items() if category is None]


def as_geojson(found: Found, file: Path) -> tuple[dict[str, Any] | None, str]:
    """For a GeoTIFF, in its map's coordinates. For a slide or any other TIFF, in pixels. None for other pictures.

    The text is whatever the user must be told about those coordinates.
    """
    with file.open("rb") as stream:
        if stream.read(2) not in TIFF_STARTS:
            return None, ""
    transform, system, note = _placing(file)
    features = []
    for (x, y, width, height), confidence, label in found.detections:
        corners = [(x, y, 1), (x + width, y, 1), (x + width, y + height, 1), (x, y + height, 1), (x, y, 1)]
        ring = np.array(corners) @ transform.T
        if np.linalg.det(transform[:, :2]) < 0:  # An outline goes anticlockwise.
            ring = ring[::-1]
        for_qupath = {"objectType": "annotation", "classification": {"name": label}}
        properties = {"label": label, "confidence": confidence, "measurements": {"confidence": confidence}}
        geometry = {"type": "Polygon", "coordinates": [ring.tolist()]}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties | for_qupath})
    named = {"crs": {"type": "name", "properties": {"name": system}}} if system else {}
    return {"type": "FeatureCollection", **named, "features": features}, note


def _placing(file: Path) -> tuple[np.ndarray, str | None, str]:
    """The affine map (2, 3) from a TIFF's pixels, the name of the system that it maps to, and any warning."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        tags = {tag.name: tag.value for tag in tiff.pages.first.tags if tag.name.startswith("Model")}
        keys = tiff.geotiff_metadata or {}
    if "ModelTransformationTag" in tags:
        transform = np.reshape(tags["ModelTransformationTag"], (4, 4))[:2, [0, 1, 3]].astype(np.float64)
    elif "ModelPixelScaleTag" in tags and "ModelTiepointTag" in tags:
        across, down = tags["ModelPixelScaleTag"][:2]
        column, row, _, x, y = tags["ModelTiepointTag"][:5]
        transform = np.array([[across, 0, x - column * across], [0, -down, y + row * down]])
    else:
        note = "It is placed only by control points, so its GeoJSON is in pixels." if "ModelTiepointTag" in tags else ""
        return np.column_stack([np.eye(2), -_scanned_corner(file)]), None, note
    if keys.get("GTRasterTypeGeoKey") == PIXEL_IS_POINT:
        transform[:, 2] -= transform[:, :2].sum(1) / 2
    is_projected = "ProjectedCSTypeGeoKey" in keys or keys.get("GTModelTypeGeoKey") == 1
    code = int(keys.get("ProjectedCSTypeGeoKey" if is_projected else "GeographicTypeGeoKey", USER_DEFINED))
    if not 0 < code < USER_DEFINED:
        return transform, None, "Its coordinate system has no EPSG code. In QGIS, give its GeoJSON the picture's own."
    return transform, "urn:ogc:def:crs:OGC:1.3:CRS84" if code == 4326 else f"urn:ogc:def:crs:EPSG::{code}", ""


def _scanned_corner(file: Path) -> np.ndarray:
    """Where the scanned part of a slide begins. QuPath counts pixels from there."""
    import openslide

    with suppress(openslide.OpenSlideError), openslide.OpenSlide(file) as slide:
        return np.array([int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"])
    return np.zeros(2, np.int64)
