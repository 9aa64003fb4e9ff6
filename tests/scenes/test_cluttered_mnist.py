"""Cluttered MNIST, made from stand-in digits whose pixels say which one they are."""

import runpy

import numpy as np
import pytest
import torch
from torchvision import datasets

from ave_env import AVEError, open_scenes
from ave_env.scenes import Seen, hold_out
from ave_scenarios import evaluate
from helpers import ROOT, class_folders, save

SHADES = {"train": range(10, 30), "test": range(100, 120)}


@pytest.fixture
def mnist(tmp_path):
    for split, shades in SHADES.items():
        for shade in shades:
            save(tmp_path / split / str(shade % 2) / f"{shade}.png", np.full((28, 28), shade, np.uint8))
    return tmp_path


@pytest.mark.parametrize(("options", "size", "pieces"), [("", 100, 8), (",size=60", 60, 4), (",distractors=0", 100, 0)])
def test_a_scene_is_its_digit_and_pieces_of_others_from_the_same_split(mnist, options, size, pieces):
    scenes = open_scenes(f"cluttered-mnist:from={mnist}{options}", "test")
    assert len(scenes) == 20
    shown = []
    most_clutter = 0
    for index in range(20):
        image = scenes.image(index, size)
        *box, label = scenes.objects(index)[0]
        x, y, width, height = np.rint(np.multiply(box, size)).astype(int)
        assert image.shape == (size, size, 3) and (width, height) == (28, 28)
        digit = image[y : y + 28, x : x + 28]
        shown.append(digit.min())
        assert label == scenes.label(index) == digit.min() % 2
        assert set(np.unique(image[image < 200])) <= {0, *SHADES["test"]}  # Brighter ones are overlaps.
        digit[:] = 0
        assert shown[-1] not in image
        most_clutter = max(most_clutter, np.count_nonzero(image[..., 0]))
    assert sorted(shown) == list(SHADES["test"])
    assert (pieces - 1) * 64 < most_clutter <= pieces * 64


def test_scored_scenes_are_fixed_and_training_scenes_are_endless(mnist):
    val, test, train = (open_scenes(f"cluttered-mnist:from={mnist}", split) for split in ("val", "test", "train"))
    assert np.array_equal(val.image(3, 100), test.image(3, 100)) and val.fingerprint() == test.fingerprint()
    # Published scores rest on these places.
    assert np.rint(test.objects(0)[0, :2] * 100).tolist() == [29, 43]
    corners = np.array([train.objects(20 * turn)[0, :2] for turn in range(1000)]) * 100
    assert np.rint([corners.min(0), corners.max(0)]).tolist() == [[0, 0], [72, 72]]
    fitting, held_out = hold_out(train)
    assert not Seen.of(fitting).among(held_out).any() and not Seen.of(train).among(test).any()


def test_without_a_path_it_asks_torchvision_for_the_split(monkeypatch):
    class Downloaded(list):
        classes = ("0 - zero", "1 - one")

        def __init__(self, root, train, download):
            self.targets = [0, 1, 1] if train else [1, 0]
            super().__init__((np.full((28, 28, 3), 50, np.uint8), label) for label in self.targets)

    monkeypatch.setattr(datasets, "MNIST", Downloaded)
    scenes = open_scenes("cluttered-mnist:size=60")
    assert scenes.classes == ("0", "1")
    assert [scenes.label(index) for index in range(len(scenes))] == [1, 0] and scenes.image(0, 60).max() >= 50


def test_what_is_not_mnist_is_refused(mnist, tmp_path_factory):
    with pytest.raises(AVEError, match="28×28"):
        open_scenes(f"cluttered-mnist:from={class_folders(tmp_path_factory.mktemp('photos'))}").image(0, 100)
    with pytest.raises(AVEError, match="size"):
        open_scenes(f"cluttered-mnist:from={mnist},size=20")


def test_the_recurrent_attention_example_learns_and_is_charged_for_its_retina(tmp_path):
    for split, count in (("train", 10), ("test", 20)):
        for number in range(count):
            shade = 60 + 160 * (number % 2) + number + count
            save(tmp_path / split / str(number % 2) / f"{number}.png", np.full((28, 28), min(shade, 255), np.uint8))
    example = runpy.run_path(str(ROOT / "examples/recurrent_attention.py"))
    data = f"cluttered-mnist:from={tmp_path},size=40,distractors=0"
    torch.manual_seed(0)
    example["train"](ram := example["RAM"](), data, updates=60, count=16)
    (row,) = evaluate(data, policies=[ram], budgets=[example["BUDGET"]]).rows
    assert row["score"] > 85 and row["pixels"] == 4 * 4 * 12**2
