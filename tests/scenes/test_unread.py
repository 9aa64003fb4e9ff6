"""Nothing in a data set is dropped in silence: it is read, refused, or named as passed over."""

import json
import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest

from ave_env import AVEError, open_scenes
from ave_env.scenes import sample
from forms import WIDE, coco_document, write_coco, write_voc, write_yolo
from helpers import CLASSES, assert_same, class_folders, save


def remarks(*arguments, **options):
    return "\n".join(open_scenes(*arguments, **options).provenance[1:])


@pytest.mark.parametrize("write", [class_folders, write_coco, write_voc, write_yolo])
def test_any_file_that_was_not_read_is_named(write, tmp_path):
    write(tmp_path)
    (tmp_path / "README.md").touch()
    before = remarks(tmp_path)
    assert not before
    source = open_scenes(tmp_path)
    beside_images = source.image_file(0).parent
    for number in range(9):
        (beside_images / f"{number}.aux").touch()
    names = ["clip.avi", "film.mkv", "map.geojson", "paper.pdf", "odd.xyz", "notes"]
    for folder in (tmp_path, beside_images):
        for name in names:
            (folder / name).touch()
        assert all(name in remarks(tmp_path) for name in names)
        for name in names:
            (folder / name).unlink()


def test_a_folder_or_image_beside_the_data_is_named(tmp_path):
    save(write_coco(tmp_path) / "cover.jpg", WIDE[0])
    (tmp_path / "videos").mkdir()
    assert "cover.jpg" in remarks(tmp_path) and "videos: outside" in remarks(tmp_path)


# From the root: the images, their label files, and the list of classes.
LAYOUTS = [
    (".", ".", "classes.txt"),
    ("images", "images", "images/classes.txt"),
    ("val", "val", "val/classes.txt"),
    ("images", "labels", "labels/classes.txt"),
    ("images", "labels", "classes.txt"),
    ("images/val", "labels/val", "classes.txt"),
    ("val/images", "val/labels", "obj.names"),
]


@pytest.mark.parametrize(("images", "labels", "names"), LAYOUTS)
def test_yolo_with_a_list_of_classes_is_yolo_with_a_config(images, labels, names, tmp_path):
    expected = open_scenes(write_yolo(tmp_path / "config"))
    root = tmp_path / "list"
    shutil.copytree(tmp_path / "config/images/val", root / images)
    shutil.copytree(tmp_path / "config/labels/val", root / labels, dirs_exist_ok=True)
    (root / names).write_bytes(("\ufeff" + " \r\n".join(CLASSES) + "\r\n\r\n").encode())
    for path in (root, root / images):
        source = open_scenes(path)
        assert source.classes == CLASSES and len(source) == len(expected) and not remarks(path)
        assert_same([source.objects(n) for n in range(4)], [expected.objects(n) for n in range(4)])
    (root / names).write_text("\n\n".join(CLASSES))
    with pytest.raises(AVEError, match="no empty line"):
        open_scenes(root)


@pytest.mark.parametrize("last", ["1.5708", "0.3", "90"])
def test_a_yolo_row_with_one_more_number_is_refused(last, tmp_path):
    (write_yolo(tmp_path) / "labels/val/0.txt").write_text(f"0 0.5 0.5 0.6 0.1 {last}\n")
    with pytest.raises(AVEError, match=r"0\.txt, line 1: .* an angle"):
        open_scenes(tmp_path)


def test_a_box_that_cvat_turned_is_read_upright_and_other_angles_are_refused(tmp_path):
    entry = {"image_id": 9, "category_id": 1, "bbox": [30, 18, 20, 4]}
    write_coco(
        tmp_path / "coco", document=coco_document() | {"annotations": [entry | {"attributes": {"rotation": 90}}]}
    )
    (write_voc(tmp_path / "voc") / "VOCdevkit/VOC2007/Annotations/0.xml").write_text(
        f"<a><object><name>{CLASSES[0]}</name><bndbox><xmin>31</xmin><ymin>19</ymin><xmax>50</xmax><ymax>22</ymax></bndbox>"
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object></a>"
    )
    for form in ("coco", "voc"):
        assert_same(open_scenes(tmp_path / form).objects(0)[:, :4], [[38 / 80, 10 / 40, 4 / 80, 20 / 40]], 1e-6)
    for turned in ({"bbox": [30, 18, 20, 4, 90]}, {"angle": 1.57}):
        document = coco_document() | {"annotations": [entry | turned]}
        (tmp_path / "coco/annotations/instances_val2017.json").write_text(json.dumps(document))
        with pytest.raises(AVEError, match="has an angle"):
            open_scenes(tmp_path / "coco")


def test_a_limit_is_told_with_what_was_read(tmp_path):
    assert "Using 2 of them" in sample(open_scenes(write_yolo(tmp_path)), 2, 0).provenance[0]


def test_objects_in_info_are_the_real_rows_and_have_one_shape_as_arrays(tmp_path):
    source = open_scenes(write_yolo(tmp_path))
    counts = [len(source.objects(index)) for index in range(len(source))]
    env = gym.make("ave_env:AVE/Search-v1", data=source, model=None, observation="canvas")
    for index in np.flatnonzero(counts).tolist():
        count = counts[index]
        rows = env.reset(options={"scene": index})[1]["objects"]
        for each in (rows, pickle.loads(pickle.dumps(rows))):
            assert len(each) == count and np.shape(each) == (max(counts), 5)
            assert (np.array(each)[:, 4] >= 0).sum() == count
    assert len(set(counts) - {0}) > 1


def test_a_users_pictures_beside_a_runs_output_are_still_read(tmp_path):
    for name in ("a.png", "monday/b.png", "monday/drawn.jpg", "monday/crops/c.png", "out/drawn.jpg"):
        save(tmp_path / name, WIDE[0])
    for folder in ("monday", "out"):
        (tmp_path / folder / "run.json").write_text('{"kind": "run", "format": 2, "files": ["drawn.jpg", "crops"]}')
    assert open_scenes(tmp_path, unlabelled=True).paths == ["a.png", "monday/b.png"]
