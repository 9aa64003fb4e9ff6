"""Scenes of coloured squares, and a detector that finds them."""

import json

import cv2
import numpy as np

from helpers import save

CHANNELS = {"red": 0, "green": 1}


def painted(width, height, boxes):
    """`boxes` has rows of x, y, width, height and a colour's name."""
    pixels = np.zeros((height, width, 3), np.uint8)
    for x, y, across, down, colour in boxes:
        pixels[y : y + down, x : x + across, CHANNELS[colour]] = 255
    return pixels


def squares(picture):
    """As a real detector does, it doubts what is small in its picture, and misses what is tiny."""
    found = []
    for colour, channel in CHANNELS.items():
        lit = (np.asarray(picture)[..., channel] > 127).astype(np.uint8)
        for x, y, width, height, area in cv2.connectedComponentsWithStats(lit)[2][1:].tolist():
            if area >= 4:
                found.append((x, y, width, height, area / (area + 40), colour))
    return found


squares.side = 128
squares.gflops = 2.0
VIEW = 16
"""The tokens of one of its views."""


def scattered(seed, width=512, height=384):
    """Up to three small squares, well apart. Every fourth scene has none."""
    rng = np.random.default_rng(seed)
    cells = rng.choice((width // 64) * (height // 64), seed % 4, replace=False)
    corners = 64 * np.column_stack(np.divmod(cells, height // 64)) + rng.integers(4, 40, (len(cells), 2))
    return [(x, y, 13, 11, rng.choice(list(CHANNELS))) for x, y in corners.tolist()]


def write_coco(root, scenes, size=(512, 384), crowds=()):
    """`crowds` are the numbers, from 0, of the annotations that are crowds."""
    images = []
    annotations = []
    for number, boxes in enumerate(scenes):
        save(root / f"val2017/{number}.png", painted(*size, boxes))
        images.append({"id": 100 + number, "file_name": f"{number}.png", "width": size[0], "height": size[1]})
        for *box, colour in boxes:
            own = {"id": len(annotations) + 1, "image_id": 100 + number, "category_id": 7 + CHANNELS[colour]}
            annotations.append(own | {"bbox": box, "area": box[2] * box[3], "iscrowd": int(len(annotations) in crowds)})
    categories = [{"id": 7 + channel, "name": colour} for colour, channel in CHANNELS.items()]
    file = root / "annotations/instances_val2017.json"
    file.parent.mkdir()
    file.write_text(json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}))
    return file
