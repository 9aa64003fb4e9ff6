"""Paste the photographs of a data set with boxes into large mosaics, and write those as a COCO data set.

python scripts/make-mosaics.py path/to/coco --count 4 --out mosaics
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image

from ave_env import open_scenes

SIZE = (4000, 3000)
ACROSS = 6
CELL = np.array(SIZE) // ACROSS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="a data set with boxes")
    parser.add_argument("--split", default="val")
    parser.add_argument("--count", type=int, default=4, help=f"each mosaic has {ACROSS**2} photographs of its own")
    parser.add_argument("--out", required=True, type=Path, help="a new folder")
    arguments = parser.parse_args()
    source = open_scenes(arguments.data, arguments.split)
    if len(source) < arguments.count * ACROSS**2:
        parser.error(f"{len(source)} photographs make only {len(source) // ACROSS**2} mosaics")
    order = iter(np.random.default_rng(0).permutation(len(source)).tolist())
    folder = arguments.out / f"{arguments.split}2017"
    folder.mkdir(parents=True)

    images = []
    annotations: list[dict] = []
    for number in range(1, arguments.count + 1):
        mosaic = Image.new("RGB", SIZE, "grey")
        for cell, index in zip(np.ndindex(ACROSS, ACROSS), order, strict=False):
            photograph = Image.fromarray(source.image(index, max(SIZE)))
            photograph.thumbnail(CELL.tolist(), Image.Resampling.LANCZOS)
            corner = CELL * cell
            mosaic.paste(photograph, corner.tolist())
            for is_crowd, rows in enumerate((source.objects(index), source.crowds(index))):
                for *fractions, label in () if rows is None else rows.tolist():
                    box = (np.tile(photograph.size, 2) * fractions + [*corner, 0, 0]).round(2).tolist()
                    ids = {"id": len(annotations) + 1, "image_id": number, "category_id": int(label) + 1}
                    annotations.append(ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": is_crowd})
        mosaic.save(folder / f"{number}.jpg", quality=95)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": SIZE[0], "height": SIZE[1]})

    categories = [{"id": number, "name": name} for number, name in enumerate(source.classes or (), 1)]
    record = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (arguments.out / "annotations").mkdir()
    (arguments.out / f"annotations/instances_{folder.name}.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main()
