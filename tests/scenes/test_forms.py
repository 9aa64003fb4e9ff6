"""Every form of the same data gives the same scenes, and ambiguous data is refused."""

import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from ave_env import AVEError, open_scenes
from ave_env.scenes.classes import imagenet_classes
from ave_env.scenes.derived import hold_out
from ave_env.scenes.loaded.scene import load_scene
from ave_env.tasks.labels import Labels
from elastic_model import make_observer
from forms import (
    IDS,
    IMAGENET_FORMS,
    IMAGES,
    LABELS,
    OBJECT_FORMS,
    OBJECTS,
    WIDE,
    coco_document,
    flat_with_val_txt,
    kaggle,
    parquet,
    wordnet_folders,
    write_coco,
    write_yolo,
)
from helpers import CLASSES, assert_same, noise, save, tiny_model


@pytest.fixture(scope="module")
def imagenet_observer():
    return make_observer(tiny_model(imagenet_classes()))


def episodes(data, model):
    """(label, reward) by the scene's pixels, as forms list their scenes in different orders."""
    env = gym.make("AVE/ImageNet-v0", data=data, split="val", model=model, budget=4)
    found = {}
    for scene in range(len(env.unwrapped.scenes)):
        env.reset(options={"scene": scene})
        _, reward, *_, info = env.step([0, 0, -1])
        found[env.unwrapped.scenes.image(scene, 64).tobytes()] = info["label"], reward
    return found


@pytest.mark.parametrize("form", IMAGENET_FORMS)
def test_every_form_of_imagenet_gives_the_same_labels_and_scores(form, tmp_path, imagenet_observer):
    (folder := tmp_path / "données").mkdir()
    data = form(folder)
    assert episodes(data, imagenet_observer) == episodes((IMAGES, LABELS), imagenet_observer)
    assert [episodes(data, None)[image.tobytes()][0] for image in IMAGES] == LABELS


@pytest.mark.parametrize("form", OBJECT_FORMS)
def test_every_form_of_annotation_gives_the_same_labels_and_objects(form, tmp_path):
    source = open_scenes(OBJECT_FORMS[form](tmp_path))
    assert (len(source), source.classes, source.labelled) == (4, CLASSES, "multi")
    for index, objects in enumerate(OBJECTS):
        scene = load_scene(source, index, 448, source.fit)
        assert_same(scene.pixels, WIDE[index])
        assert_same(scene.objects, np.reshape(objects, (-1, 5)) / [80, 40, 80, 40, 1], 1e-6)
        assert source.label(index) == sorted({entry[4] for entry in objects})


@pytest.mark.parametrize(
    ("fit", "expected"), [("crop", []), ("pad", [[0, 0.3, 0.1, 0.2, 0], [0.75, 0.5, 0.25, 0.25, 2]])]
)
def test_objects_follow_the_fit(yolo, fit, expected):
    scene = load_scene(open_scenes(yolo), 0, 448, fit)
    assert scene.pixels.shape == ((40, 40, 3) if fit == "crop" else (80, 80, 3))
    assert_same(scene.objects, np.reshape(expected, (-1, 5)), 1e-6)


def test_objects_are_in_info_and_a_crowd_labels_without_a_box(tmp_path):
    document = coco_document()
    document["annotations"][0]["iscrowd"] = 1
    env = gym.make("AVE/COCO-v0", data=write_coco(tmp_path, document=document), model=None, budget=4)
    assert_same(env.reset(options={"scene": 0})[1]["objects"], [[0.75, 0.5, 0.25, 0.5, 2]], 1e-6)
    assert env.step([0, 0, 0])[4]["label"].tolist() == [True, False, True]


def test_exif_rotation_applies_except_under_cocos_boxes(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_coco(tmp_path)
    Image.fromarray(WIDE[0]).save(tmp_path / "val2017/0.jpg", "PNG", exif=exif)
    assert_same(open_scenes(tmp_path).image(0, 448), WIDE[0])
    assert_same(open_scenes(tmp_path / "val2017/0.jpg").image(0, 448), np.rot90(WIDE[0], -1))


def test_splits_are_chosen_and_litter_is_ignored(tmp_path):
    kaggle(tmp_path)
    folder = tmp_path / "ILSVRC/Data/CLS-LOC/train"
    for litter in (f"{IDS[0]}/._other.JPEG", ".thumbnails/a.png", "__MACOSX/n1/a.jpg", f"{IDS[0]}/Thumbs.db"):
        (folder / litter).parent.mkdir(parents=True, exist_ok=True)
        (folder / litter).write_bytes(b"litter")
    (folder / IDS[0] / "loop").symlink_to(folder)
    assert (len(open_scenes(tmp_path, "train")), len(open_scenes(tmp_path))) == (1, 5)
    with pytest.raises(AVEError, match="no test split, only train, val"):
        open_scenes(tmp_path, "test")


@pytest.mark.parametrize("classes", [("bus", "train"), ("control", "test")])
def test_a_class_named_like_a_split_or_beside_an_archive_stays_a_class(tmp_path, classes):
    for name in classes:
        save(tmp_path / name / "0.PNG", noise())
    (tmp_path / f"{classes[0]}.tar").touch()
    assert open_scenes(tmp_path, "train").classes == open_scenes(tmp_path).classes == classes


def test_classes_match_by_name_not_by_rank(tmp_path, observer):
    for name in ("Red", "GREEN"):
        save(tmp_path / name / "0.png", noise())
    assert Labels(open_scenes(tmp_path), observer.spec)(np.arange(2)).tolist() == [1, 2]
    save(tmp_path / "purple" / "0.png", noise())
    with pytest.raises(AVEError, match=r"'purple'.*ave transfer"):
        Labels(open_scenes(tmp_path), observer.spec)


def test_a_model_for_other_data_is_refused(tmp_path, yolo, observer):
    for data in (wordnet_folders(tmp_path), yolo):
        with pytest.raises(AVEError, match="ave transfer"):
            Labels(open_scenes(data), observer.spec)


def test_imagenets_classes_are_timms():
    from timm.data import ImageNetInfo

    assert list(imagenet_classes()) == ImageNetInfo().label_names()


CLEAN = ["a,cat", "b b.png,dog", "c,cat"]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(CLEAN),
        "\ufeffMy labels\r\n\r\nFile;Label\r\nA.PNG;cat\r\n;\r\nb b;dog\r\nc;Cat\r\nother;fox\r\n",
        "class\timage\tnote\ncat\timages\\a.png\tx\ndog\t./b b.png\ty\ncat\tc.png\tz\n",
        "a,\uff43at\u00a0\nb b,dog\nc,cat",
        "a.png   cat\nb b.png dog \n\nc.png cat\nc.png cat",
        '"id","label"\n"a", "cat"\n"b b","dog"\n"c","cat",\n',
    ],
)
def test_a_label_file_reads_the_same_however_it_was_saved(tmp_path, text):
    for name in ("a", "b b", "c"):
        save(tmp_path / "images" / f"{name}.png", noise())
    (tmp_path / "table.csv").write_bytes(text.encode())
    source = open_scenes(tmp_path / "images", labels=tmp_path / "table.csv")
    assert [source.classes[source.label(index)] for index in range(3)] == ["cat", "dog", "cat"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (CLEAN[:2], "no row for 1 of the images, such as c.png"),
        ([*CLEAN, "a,dog"], "line 4: a.png is 'dog' here, but 'cat' above"),
        (["a,", *CLEAN[1:]], "a.png has no label"),
        (["a,N/A", *CLEAN[1:]], "a.png has no label"),
        (["a,3", *CLEAN[1:]], "mixes labels"),
        (["a,\x1b[32mcat", *CLEAN[1:]], "must be plain text"),
        (["a,1.5", "b b,2.5", "c,-1"], "has the label"),
        ([f"{line},7" for line in CLEAN], "2 columns that might be the label"),
        (["x,cat"], "names none of the images"),
        (["490", "361", "171"], "devkit"),
    ],
)
def test_an_ambiguous_label_file_is_refused(tmp_path, lines, cause):
    for name in ("a", "b b", "c"):
        save(tmp_path / "images" / f"{name}.png", noise())
    (tmp_path / "table.csv").write_text("\n".join(lines))
    with pytest.raises(AVEError, match=cause):
        open_scenes(tmp_path / "images", labels=tmp_path / "table.csv")


def test_imagenets_traps_are_refused(tmp_path, imagenet_observer):
    folder = flat_with_val_txt(tmp_path)
    table = tmp_path / "val.txt"
    table.write_text(table.read_text().replace(" 999", " 1000"))
    with pytest.raises(AVEError, match="numbered from 0"):
        Labels(open_scenes(folder), imagenet_observer.spec)
    table.write_text("".join(f"ILSVRC2012_val_{n:08} {n}\n" for n in range(1, 50)))
    with pytest.raises(AVEError, match="numbers its rows"):
        open_scenes(folder)
    table.unlink()
    with pytest.raises(AVEError, match=r"LOC_val_solution.csv.*--labels FILE.*--unlabelled"):
        open_scenes(folder)
    assert open_scenes(folder, unlabelled=True).labelled == "none"
    with pytest.raises(AVEError, match="label -1"):
        open_scenes(parquet(tmp_path / "hub"), "test")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3 .5 .5 .1 .1", "outside the 3 names"),
        ("0 0,5 0,5 0,1 0,1", "decimal points"),
        ("0 40 20 8 8", "fractions"),
        ("0 .5", "expected"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, cause):
    (write_yolo(tmp_path) / "labels/val/1.txt").write_text(f"\n{line}\n")
    with pytest.raises(AVEError, match=f"1.txt, line 2.*{cause}"):
        open_scenes(tmp_path)


def test_bad_coco_files_are_named(tmp_path):
    document = coco_document()
    document["annotations"][0]["category_id"] = 12
    file = write_coco(tmp_path, document=document) / "annotations/instances_val2017.json"
    clean = json.dumps(coco_document())
    faults = [(json.dumps(document), "category_id 12"), ("{", "as JSON"), ("{}", "has no 'images'")]
    faults += [(clean.replace('"red"', "null"), "named None"), (clean.replace("[0, 4,", "[NaN, 4,"), "0.jpg has a box")]
    for text, cause in faults:
        file.write_text(text)
        with pytest.raises(AVEError, match=cause):
            open_scenes(tmp_path)


def test_missing_empty_and_mixed_folders_are_refused(tmp_path):
    for data, cause in ((tmp_path, "holds no images"), (tmp_path / "nowhere", "doesn't exist"), ("cifar", "cifar10")):
        with pytest.raises(AVEError, match=cause):
            open_scenes(data)
    save(wordnet_folders(tmp_path) / "stray.png", noise())
    with pytest.raises(AVEError, match=r"in none, such as stray\.png"):
        open_scenes(tmp_path)


def test_a_normalised_dataset_is_refused():
    with pytest.raises(AVEError, match="Normalize"):
        open_scenes(torch.randn(2, 3, 8, 8)).image(0, 8)


@pytest.mark.parametrize("count", [2, 10, 11, 2000, 60_000])
def test_held_out_scenes_are_never_fitted(count):
    fitting, tuning = hold_out(open_scenes(np.zeros((count, 1, 1, 3), np.uint8)))
    assert sorted([*(fitting.locate(index)[1] for index in range(len(fitting))), *tuning.indices]) == list(range(count))
    assert len(tuning) == min(5000, -(-count // 10))


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Where torchvision looks. Made-up files can't have the real checksums, so those checks pass."""
    from torchvision import datasets

    monkeypatch.setenv("AVE_CACHE", str(tmp_path))
    for module in (datasets.cifar, datasets.flowers102):
        monkeypatch.setattr(module, "check_integrity", lambda *_: True)
    return tmp_path / "datasets"


@pytest.mark.parametrize(
    ("name", "batch", "meta", "key"),
    [
        ("cifar10", "cifar-10-batches-py/test_batch", "batches.meta", ""),
        ("cifar100", "cifar-100-python/test", "meta", "fine_"),
    ],
)
def test_cifar_by_name(downloads, name, batch, meta, key):
    (file := downloads / batch).parent.mkdir(parents=True)
    file.write_bytes(pickle.dumps({"data": noise(32, 32).transpose(2, 0, 1).reshape(1, -1), f"{key}labels": [2]}))
    file.with_name(meta).write_bytes(pickle.dumps({f"{key}label_names": list(CLASSES)}))
    source = open_scenes(name)
    assert source.classes[source.label(0)] == "red"
    assert_same(source.image(0, 32), noise(32, 32))


def test_imagenette_by_name_has_imagenets_labels(downloads):
    for wordnet_id in ("n01440764", "n02102040"):
        save(downloads / "imagenette2/val" / wordnet_id / "a.JPEG", noise())
    assert [open_scenes("imagenette").label(index) for index in range(2)] == [0, 217]


def test_flowers_by_name(downloads):
    for number in (1, 2):
        save(downloads / f"flowers-102/jpg/image_{number:05}.jpg", noise(seed=number))
    savemat(downloads / "flowers-102/setid.mat", {"trnid": [1, 1], "valid": [2, 2], "tstid": [1, 2]})
    savemat(downloads / "flowers-102/imagelabels.mat", {"labels": [77, 1]})
    source = open_scenes("flowers102")
    assert (source.label(0), source.classes[0]) == (0, "pink primrose")
    assert_same(source.image(0, 64), noise(seed=2))


def test_the_real_samples_open(real_data):
    imagenet = open_scenes(real_data / "imagenet")
    published = [line[:9] for line in (real_data / "imagenet/synset_words.txt").read_text().splitlines()]
    assert len(imagenet) == 789 and all(published[imagenet.label(n)] == imagenet.name(n)[:9] for n in range(789))
    coco, yolo, cifar = (open_scenes(real_data / name) for name in ("coco", "coco-yolo", "cifar10"))
    assert (len(coco), len(yolo), len(cifar), len(cifar.classes)) == (50, 128, 10_000, 10)
    assert coco.classes == yolo.classes and cifar.image(9999, 32).shape == (32, 32, 3)
