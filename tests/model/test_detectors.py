"""Detectors as observers, the merging of their views, and OWL-ViT as a map observer."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ave_scenarios
from ave_env import AVEError
from ave_env.geometry import Tiling, unit_grid
from ave_env.scenes.generators.samples import photograph
from elastic_model.detectors import load_detector
from elastic_model.detectors.merging import merged
from elastic_model.detectors.owl import OwlDetector
from elastic_model.words import OwlObserver, load_pretrained
from elastic_model.words.observer import _table_in_scene
from helpers import TORCH_DEVICES, assert_same, noise

CAT = photograph("chelsea.png")
WHOLE = np.array([0, 0, 100, 100])
TILES = Tiling.of((100, 100), 40).rectangles()


def seen_in(view, box, confidence=0.9, label=0):
    """A perfect detector's row for the part of a box that a view shows, if it shows any."""
    low = np.maximum(box[:2], view[:2])
    lengths = np.minimum(np.add(box[:2], box[2:]), view[:2] + view[2:]) - low
    row = [*(low - view[:2]) / view[2:], *lengths / view[2:], confidence, label]
    return np.array([row] if (lengths > 0).all() else []).reshape(-1, 6)


@given(st.integers(0, 60), st.integers(0, 60), st.integers(2, 40), st.integers(2, 40), st.booleans(), st.randoms())
def test_an_object_that_edges_cut_or_two_scales_see_is_one_box(x, y, width, height, with_whole, random):
    views = [*TILES, WHOLE] if with_whole else [*TILES]
    random.shuffle(views)
    codes = [seen_in(view, (x, y, width, height), random.uniform(0.3, 0.9)) for view in views]
    best = np.vstack(codes)[:, 4].max()
    assert_same(merged(codes, views), np.array([[x, y, width, height, best, 0]]), 1e-9)


def test_merging_fuses_neither_a_views_own_boxes_nor_neighbours_nor_classes():
    overlapping = np.vstack([seen_in(WHOLE, (10, 10, 20, 20)), seen_in(WHOLE, (12, 10, 20, 20), 0.8)])
    assert len(merged([overlapping], [WHOLE])) == 2
    objects = [((25, 5, 12, 9), 0.9, 0), ((37, 5, 12, 9), 0.8, 0), ((25, 5, 12, 9), 0.7, 1), ((38, 7, 4, 3), 0.6, 0)]
    codes = [np.vstack([seen_in(view, *each) for each in objects]) for view in TILES]
    assert_same(merged(codes, TILES), np.array([[*box, *rest] for box, *rest in objects]), 1e-9)


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (None, "must return a list of"),
        ([(1, 2, 30, 40, "car")], "must return a list of"),
        ([(1, 2, 30, 40, 87, "car")], "confidence 87"),
        ([(1, 2, np.nan, 40, 0.5, "car")], "isn't x, y, width and height"),
        ([(0.1, 0.2, 0.3, 0.4, 0.5, "car")], "not fractions"),
    ],
)
def test_a_function_that_returns_something_else_is_told_so(returned, cause):
    with pytest.raises(AVEError, match=cause):
        load_detector(lambda picture: returned).detect([noise()])


def test_a_functions_rows_may_be_a_tensor_and_its_cost_is_unknown():
    found = ave_scenarios.find(noise(), model=lambda picture: torch.tensor([[0, 0, *picture.size, 0.5, 3]]))
    assert (found.detections, found.gflops) == ([((0, 0, 64, 64), 0.5, "3")], None)


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_a_transformers_detector_gives_its_own_boxes(device, tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    names = {0: "N/A", 1: "cat", 2: "cup"}
    config = transformers.YolosConfig(**sizes, image_size=[64, 64], num_detection_tokens=8, id2label=names)
    config.initializer_range = 0.3
    model = transformers.YolosForObjectDetection(config).eval()
    model.vit.embeddings.detection_tokens.data.normal_()
    processor = transformers.YolosImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)

    detector = load_detector(tmp_path, device)
    pictures = [noise(64, 64), noise(64, 96, 1), noise(64, 64, 2)]
    for picture, ours in zip(pictures, detector.detect(pictures), strict=True):
        with torch.no_grad():
            outputs = model(**processor(images=picture, return_tensors="pt"))
        (theirs,) = processor.post_process_object_detection(outputs, 0.01, [(1, 1)])
        order = [n for n in theirs["scores"].argsort(descending=True).tolist() if theirs["labels"][n]]
        assert order and ours.labels == [names[label] for label in theirs["labels"][order].tolist()]
        assert_same(ours.boxes[:, :2] + ours.boxes[:, 2:], theirs["boxes"][order, 2:], 1e-4)
    assert detector.spec.classes == ("cat", "cup") and detector.gflops(np.array([4]))[0] > 0
    with pytest.raises(AVEError, match="has no class 'dog'"):
        detector.looking_for(["cat", "dog"])


def test_without_transformers_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(AVEError, match=r"pip install '.\[find\]'"):
        load_detector("owl-vit")


@pytest.mark.parametrize(("across", "first_cell"), [(24, 0), (12, 6), (7, 8)])
def test_a_glimpse_reads_whole_cells_in_the_middle_of_the_position_table(across, first_cell):
    boxes = torch.tensor(unit_grid(across) * 0.3 + [0.1, 0.6, 0])[None]
    origin, span = _table_in_scene(boxes, torch.ones(boxes.shape[:2], dtype=bool), 24)
    assert_same(24 * (boxes[..., :2] - origin) / span, across * unit_grid(across)[None, :, :2] + first_cell, 1e-3)


@pytest.mark.hub
def test_by_default_a_pass_of_owl_vit_is_what_transformers_computes_in_float32():
    from transformers import OwlViTImageProcessor

    model, tokeniser = load_pretrained()
    pixels = np.array(Image.fromarray(CAT).resize((768, 768)))
    with torch.no_grad():
        theirs = model(**tokeniser("a cat", return_tensors="pt"), **OwlViTImageProcessor()(pixels, return_tensors="pt"))
    detector = OwlDetector(precision="auto", pretrained=(model, tokeniser))
    (ours,) = detector.detect([pixels], ["a cat"])
    middle, size = theirs.pred_boxes[0, theirs.logits.argmax()].split(2)
    assert_same(ours.boxes[0], torch.cat([middle - size / 2, size]), 1e-3)
    assert ours.confidences[0] == pytest.approx(float(theirs.logits.max().sigmoid()), abs=1e-3)
    assert detector.shortened("a cat " * 9) == " ".join(["a cat"] * 7)


@pytest.mark.hub
def test_the_map_observer_takes_any_words_and_a_data_sets_classes_are_goals():
    observer = OwlObserver(precision="auto")
    assert observer.precision == "float32"
    env = gym.make("ave_env:AVE/Search-v1", data=[CAT], model=observer, budget=100, glimpse_grid=6)
    confidences = []
    for words in ("a tabby cat", "a fire engine"):
        observation, _ = env.reset(options={"goal": words})
        confidences.append(env.step([0, 0, -1])[4]["confidence"])
        assert observation in env.observation_space
    assert confidences[0] > 3 * confidences[1]
    results = ave_scenarios.evaluate(
        "collage:target=0.3,distractors=0", model=observer, policies="grid", budgets=150, limit=2
    )
    assert results.rows[0]["score"] >= 75
