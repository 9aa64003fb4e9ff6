"""The same few scenes, written in each form that users have."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.io import savemat

from ave_env.scenes.classes import imagenet_classes, lemmas
from helpers import CLASSES, noise, png_bytes, save

# Published facts: these WordNet ids are ImageNet's classes 65, 970, 230, 0 and 999.
IDS = ["n01751748", "n09193705", "n02105855", "n01440764", "n15075141"]
LABELS = [65, 970, 230, 0, 999]
IMAGES = [noise(40, 40, seed) for seed in range(5)]
NAMES = [f"ILSVRC2012_val_{number:08}" for number in range(1, 6)]


def _flat(folder):
    for name, image in zip(NAMES, IMAGES, strict=True):
        save(folder / f"{name}.JPEG", image)
    return folder


def wordnet_folders(root):
    for name, wordnet_id, image in zip(NAMES, IDS, IMAGES, strict=True):
        save(root / wordnet_id / f"{name}.JPEG", image)
    return root


def numbered_folders(root):
    for label, image in zip(LABELS, IMAGES, strict=True):
        save(root / str(label) / "0.png", image)
    return root


def split_root(root):
    wordnet_folders(root / "val")
    save(root / "train" / IDS[0] / "other.JPEG", noise(seed=99))
    return root


def _solution(path):
    rows = [f"{name},{wordnet_id} 1 2 30 40 {wordnet_id} 5 6 7 8 " for name, wordnet_id in zip(NAMES, IDS, strict=True)]
    path.write_text("\n".join(["ImageId,PredictionString", *reversed(rows)]))


def kaggle(root):
    _flat(root / "ILSVRC/Data/CLS-LOC/val")
    save(root / "ILSVRC/Data/CLS-LOC/train" / IDS[0] / "other.JPEG", noise(seed=99))
    _solution(root / "LOC_val_solution.csv")
    return root


def kaggle_val(root):
    return kaggle(root) / "ILSVRC/Data/CLS-LOC/val"


def flat_with_solution(root):
    folder = _flat(root / "val")
    _solution(root / "LOC_val_solution.csv")
    return folder


def flat_with_val_txt(root):
    folder = _flat(root / "ILSVRC2012_img_val")
    (root / "val.txt").write_text("".join(f"{name}.JPEG {label}\n" for name, label in zip(NAMES, LABELS, strict=True)))
    return folder


def flat_with_devkit(root):
    folder = _flat(root / "val")
    data = root / "ILSVRC2012_devkit_t12/data"
    data.mkdir(parents=True)
    devkit_ids = [490, 361, 171, 449, 889]
    synsets = np.array(sorted(zip(devkit_ids, IDS, strict=True)), [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(data / "meta.mat", {"synsets": synsets})
    (data / "ILSVRC2012_validation_ground_truth.txt").write_text("".join(f"{number}\n" for number in devkit_ids))
    return folder


def flat_with_devkit_archive(root):
    folder = flat_with_devkit(root)
    (root / "ILSVRC2012_devkit_t12").rename(root / "moved")
    with tarfile.open(root / "ILSVRC2012_devkit_t12.tar.gz", "w:gz") as archive:
        archive.add(root / "moved", "ILSVRC2012_devkit_t12")
    return folder


def write_parquet(path, images, labels, names=None):
    table = pa.table({"image": [{"bytes": png_bytes(image), "path": None} for image in images], "label": labels})
    if names:
        features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=2)


def parquet(root):
    names = [lemmas()[wordnet_id] for wordnet_id in imagenet_classes()]
    write_parquet(root / "data/validation-00000-of-00002.parquet", IMAGES[:3], LABELS[:3], names)
    write_parquet(root / "data/validation-00001-of-00002.parquet", IMAGES[3:], LABELS[3:], names)
    write_parquet(root / "data/test-00000-of-00001.parquet", IMAGES[:1], [-1], names)
    return root


def parquet_subset(root):
    write_parquet(root / "part.parquet", IMAGES, list(range(5)), IDS)
    return root / "part.parquet"


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def webdataset(root):
    for shard, rows in (
        ("imagenet1k-validation-00", range(3)),
        ("imagenet1k-validation-01", (3, 4)),
        ("imagenet1k-train-00", [0]),
    ):
        fields = [(row, ("cls", str(LABELS[row]).encode()), ("jpg", png_bytes(IMAGES[row]))) for row in rows]
        write_tar(root / f"{shard}.tar", [(f"{NAMES[row]}.{kind}", data) for row, *two in fields for kind, data in two])
    return root


def array(root):
    return np.stack(IMAGES), LABELS


def image_folder(root):
    from torch.utils.data import Subset
    from torchvision import datasets, transforms

    return Subset(datasets.ImageFolder(wordnet_folders(root), transforms.ToTensor()), range(5))


def packed(root):
    from ave_env import open_scenes
    from ave_env.scenes import pack

    pack(open_scenes(wordnet_folders(root / "source")), root / "pack", 64, "crop")
    return root / "pack"


IMAGENET_FORMS = [
    *(wordnet_folders, numbered_folders, split_root, kaggle, kaggle_val, flat_with_solution, flat_with_val_txt),
    *(flat_with_devkit, flat_with_devkit_archive, parquet, parquet_subset, webdataset, array, image_folder, packed),
]

# Each scene is 80 × 40, with objects (x, y, width, height, class) in pixels.
OBJECTS = [[(0, 4, 8, 16, 0), (60, 20, 20, 20, 2)], [], [(20, 10, 40, 20, 1)], [(8, 8, 8, 8, 2), (40, 0, 8, 8, 2)]]
WIDE = [noise(40, 80, seed) for seed in range(4)]


def write_yolo(root):
    for split in ("train", "val"):
        (root / "labels" / split).mkdir(parents=True)
        for index, (image, objects) in enumerate(zip(WIDE, OBJECTS, strict=True)):
            save(root / "images" / split / f"{index}.jpg", image)
            lines = [f"{c} {(x + w / 2) / 80} {(y + h / 2) / 40} {w / 80} {h / 40}\n" for x, y, w, h, c in objects]
            if lines:
                (root / "labels" / split / f"{index}.txt").write_text("".join(lines))
    (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {list(CLASSES)}\n")
    return root


def coco_document():
    category_ids = [1, 13, 90]
    return {
        "images": [{"id": 10 * n + 9, "file_name": f"{n}.jpg", "width": 80, "height": 40} for n in (2, 0, 3, 1)],
        "categories": [{"id": category_ids[n], "name": CLASSES[n]} for n in (2, 0, 1)],
        "annotations": [
            {"image_id": 10 * n + 9, "category_id": category_ids[c], "bbox": box, "iscrowd": 0, "segmentation": [[1]]}
            for n, objects in enumerate(OBJECTS)
            for *box, c in objects
        ],
    }


def write_coco(root, year=2017, document=None):
    for index, image in enumerate(WIDE):
        save(root / f"val{year}" / f"{index}.jpg", image)
    (root / "annotations").mkdir(exist_ok=True)
    (root / "annotations" / f"instances_val{year}.json").write_text(json.dumps(document or coco_document()))
    (root / "annotations" / f"captions_val{year}.json").write_text("{}")
    return root


def write_voc(root):
    year = root / "VOCdevkit/VOC2007"
    for folder in ("Annotations", "ImageSets/Main"):
        (year / folder).mkdir(parents=True)
    for index, (image, objects) in enumerate(zip(WIDE, OBJECTS, strict=True)):
        save(year / "JPEGImages" / f"{index}.jpg", image)
        boxes = "".join(
            f"<object><name>{CLASSES[c]}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
            f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
            for x, y, w, h, c in objects
        )
        size = "<size><width>80</width><height>40</height></size>"
        (year / "Annotations" / f"{index}.xml").write_text(f"<annotation>{size}{boxes}</annotation>")
    (year / "ImageSets/Main/val.txt").write_text("0\n1\n2\n3\n")
    (year / "ImageSets/Main/train.txt").write_text("0\n")
    return root


OBJECT_FORMS = {
    "yolo root": write_yolo,
    "yolo config": lambda root: write_yolo(root) / "data.yaml",
    "yolo images": lambda root: write_yolo(root) / "images/val",
    "coco root": write_coco,
    "coco 2014 images": lambda root: write_coco(root, 2014) / "val2014",
    "coco json": lambda root: write_coco(root) / "annotations/instances_val2017.json",
    "voc": write_voc,
}
