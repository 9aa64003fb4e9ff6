"""`ave find` and `ave_scenarios.find`, mostly with a detector of coloured squares."""

import json

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ave_scenarios
import detecting
from ave_env import AVEError
from ave_env.scenes.generators.samples import photograph
from ave_scenarios.finding import phrases_in, pictures_in
from detecting import VIEW, painted, scattered, squares, write_coco
from helpers import TORCHRUN, assert_same, ave, python, save
from large import write_repeating

BOXES = [(300, 200, 14, 12, "red"), (40, 330, 13, 11, "green")]
PICTURE = painted(512, 384, BOXES)
SQUARES = ("--model", "detecting:squares")


def boxes_of(found):
    return [(*each.box, each.label) for each in found.detections]


def results_in(folder):
    return json.loads((folder / "found.json").read_text())["results"]


def test_every_match_is_returned_and_words_choose_among_a_models_classes():
    found = ave_scenarios.find(PICTURE, model=squares)
    assert boxes_of(found) == BOXES
    assert (found.box, found.confidence) == (BOXES[0][:4], found.detections[0].confidence)
    with pytest.warns(UserWarning, match="gave the label 'red'"):
        assert boxes_of(ave_scenarios.find(PICTURE, "a Green", model=squares)) == [(*BOXES[1][:4], "Green")]
    doubtful = ave_scenarios.find(PICTURE, model=squares, threshold=0.99)
    assert not doubtful and doubtful.best_guess == found.box and "not found; the best guess is x 300" in str(doubtful)
    assert ave_scenarios.find(PICTURE * 0, model=squares).best_guess is None


def test_effort_and_budget_bound_the_views_and_the_result_says_what_was_not_seen():
    one, usual, every = (ave_scenarios.find(PICTURE, model=squares, effort=effort) for effort in (0, None, 1))
    assert [(1 + len(each.glimpses), each.gflops) for each in (one, usual, every)] == [(1, 2), (5, 10), (21, 42)]
    seen = np.zeros((384, 512), bool)
    for x, y, width, height in usual.glimpses:
        seen[y : y + height, x : x + width] = True
    assert (one.unseen, usual.unseen, every.unseen) == (1, pytest.approx(1 - seen.mean()), 0)
    assert "The budget ended the search at 5 views" in str(usual) and "% never seen closely" in str(usual)
    assert every.complete and "All was searched" in str(every)
    for budget in (4, VIEW, 10 * VIEW + 3):
        assert 0.7 * budget < ave_scenarios.find(PICTURE, model=squares, budget=budget).tokens <= budget


def test_pictures_come_in_any_form(tmp_path):
    file = save(tmp_path / "trip/monday/a.png", PICTURE)
    tensor = torch.from_numpy(PICTURE).permute(2, 0, 1) / 255
    exif = Image.Exif()
    exif[0x0112] = 6  # It is stored on its side.
    Image.fromarray(PICTURE).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "[turned].png", exif=exif)
    for single in (file, tmp_path / "[turned].png", Image.open(file), tensor):
        assert boxes_of(ave_scenarios.find(single, model=squares)) == BOXES
    for several in (tensor[None], tmp_path / "trip", f"{tmp_path}/trip/**/*.png"):
        assert [*map(boxes_of, ave_scenarios.find(several, model=squares))] == [BOXES]
    for pair in ([PICTURE * 0, file], (PICTURE * 0, PICTURE), np.stack([PICTURE * 0, PICTURE])):
        assert [*map(boxes_of, ave_scenarios.find(pair, model=squares))] == [[], BOXES]


@pytest.mark.parametrize("size", [(1, 1), (3, 2000), (900, 2)])
def test_a_picture_may_have_any_shape(size):
    found = ave_scenarios.find(painted(*size, [(0, 0, *size, "red")]), model=squares, effort=1)
    assert (boxes_of(found), found.size, found.unseen) == ([(0, 0, *size, "red")], size, 0)


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        ("a spoon . a dog .", ["a spoon", "a dog"]),
        ("a cup, a  bicycle; a cup.", ["a cup", "a bicycle"]),
        ("a St. Bernard. a 3.5 inch disk", ["a St. Bernard", "a 3.5 inch disk"]),
        (["a big, red ball", "a cup"], ["a big, red ball", "a cup"]),
    ],
)
def test_phrases_are_told_apart(words, phrases):
    assert phrases_in(words) == phrases


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["{picture}", " "], "no words"),
        (["{picture}"], "then what to look for"),
        (["{picture}", "{picture}"], "then what to look for"),
        (["nowhere.jpg", "a cat"], "nowhere.jpg doesn't exist"),
        (["nowhere/*.jpg", "a cat"], "pattern nowhere/*.jpg matches no picture"),
        (["{picture}", "red", "umbrella"], "in quotes"),
        (["{picture}", "a cat", "--effort", "25"], "effort"),
        (["{picture}", "--model", "vit-b"], "vit-b is not a detector"),
        (["{picture}", *SQUARES, "--coco-ids", "{picture}"], "Can't read COCO's images"),
    ],
)
def test_a_mistake_gets_one_clear_line(arguments, cause, tmp_path, capsys):
    picture = save(tmp_path / "a.png", PICTURE)
    assert ave("find", *(word.format(picture=picture) for word in arguments), "--out", tmp_path / "out") == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_every_picture_in_a_folder_is_searched_on_its_own_and_a_bad_one_loses_no_other(tmp_path, capsys):
    names = ["a.png", "a_mask.png", "out/own.png", "test/b.png", "train/c.png"]
    for name in names:
        save(tmp_path / name, PICTURE)
    for name, top in (("dim.tif", 2**12 - 1), ("bright.tif", 2**16 - 1)):
        tifffile.imwrite(tmp_path / name, (PICTURE // 255).astype(np.uint16) * top, photometric="rgb")
    (tmp_path / "broken.jpg").write_bytes(b"no")
    (tmp_path / "clip.avi").write_bytes(b"no")
    for drawing in ("--draw", "--no-draw"):  # The second run must tell the first's drawings from the user's picture.
        assert ave("find", tmp_path, *SQUARES, drawing, "--out", tmp_path / "out") == 2
        printed = capsys.readouterr()
        assert "broken.jpg" in printed.err and "clip.avi" in printed.out
        results = results_in(tmp_path / "out")
        assert {each["image"] for each in results} == {
            str(tmp_path / name) for name in (*names, "dim.tif", "bright.tif")
        }
        assert all(len(each["detections"]) == 2 for each in results)


def test_a_result_keeps_the_fields_of_format_1_and_its_drawing_is_small(tmp_path):
    Image.fromarray(photograph("coffee.png")).save(tmp_path / "coffee.jpg", quality=90)
    assert ave("find", tmp_path / "coffee.jpg", *SQUARES, "--out", tmp_path / "out") == 0
    (result,) = results_in(tmp_path / "out")
    fields = "image found words box confidence tokens gflops best_guess size glimpses path_picture"
    assert result.keys() >= set(fields.split())
    drawing = tmp_path / "out" / result["path_picture"]
    assert len(pictures_in(f"{tmp_path}/**/*.jpg").pictures) == 1
    assert np.asarray(Image.open(drawing)).std() > 10
    assert drawing.stat().st_size < 1.2 * (tmp_path / "coffee.jpg").stat().st_size


def test_pycocotools_scores_the_results_against_the_users_annotations(tmp_path):
    annotations = write_coco(tmp_path, [scattered(seed) for seed in range(4)])
    flags = [*SQUARES, "--no-draw", "--coco-ids", annotations, "--out", tmp_path / "out"]
    assert ave("find", tmp_path / "val2017", *flags) == 0
    for truth in (COCO(annotations), COCO(tmp_path / "out/coco.json")):
        scoring = COCOeval(truth, truth.loadRes(str(tmp_path / "out/coco_results.json")), "bbox")
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
        assert scoring.stats[0] == pytest.approx(1)


UTM = (3072, 0, 1, 32633)
NORTH_UP = [(33550, "d", 3, (0.5, 0.5, 0)), (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0))]
TURNED = [(34264, "d", 16, (0, 2, 0, 100, 2, 0, 0, 50, *[0] * 7, 1))]


@pytest.mark.parametrize(
    ("tags", "keys", "bounds", "system"),
    [
        ([], [], (300, 200, 314, 212), None),
        (NORTH_UP, [UTM], (500_150, 3_999_894, 500_157, 3_999_900), "EPSG::32633"),
        (NORTH_UP, [(1025, 0, 1, 2), UTM], (500_149.75, 3_999_894.25, 500_156.75, 3_999_900.25), "EPSG::32633"),
        (TURNED, [UTM], (500, 650, 524, 678), "EPSG::32633"),
    ],
    ids=["slide", "north up", "pixel is point", "turned"],
)
def test_geojson_is_in_the_maps_coordinates_or_else_in_pixels(tags, keys, bounds, system, tmp_path):
    directory = np.ravel([(1, 1, 0, len(keys)), *keys]).tolist()
    extra = [*tags, (34735, "H", len(directory), directory)] if keys else []
    tifffile.imwrite(tmp_path / "field.tif", PICTURE, photometric="rgb", tile=(128, 128), extratags=extra)
    assert ave("find", tmp_path / "field.tif", *SQUARES, "--no-draw", "--out", tmp_path / "out") == 0
    shapes = json.loads((tmp_path / "out" / results_in(tmp_path / "out")[0]["geojson"]).read_text())
    ring = np.array(shapes["features"][0]["geometry"]["coordinates"][0])
    assert (*ring.min(0), *ring.max(0)) == bounds and (ring[0] == ring[-1]).all()
    assert shapes["features"][0]["properties"]["classification"] == {"name": "red"}
    assert shapes.get("crs") == (system and {"type": "name", "properties": {"name": f"urn:ogc:def:crs:{system}"}})


def test_a_run_that_was_cut_off_resumes_and_searches_an_edited_picture_again(tmp_path, monkeypatch):
    for seed in range(4):
        save(tmp_path / f"in/{seed}.png", painted(512, 384, scattered(seed)))
    calls = []

    def counted(picture):
        calls.append(picture)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return squares(picture)

    counted.side = squares.side
    monkeypatch.setattr(detecting, "counted", counted, raising=False)
    command = ["find", tmp_path / "in", "--model", "detecting:counted", "--effort", 0, "--no-draw", "--out"]
    assert ave(*command, tmp_path / "out") == 130
    (journal,) = (tmp_path / "out").glob("unfinished-*.jsonl")
    assert len(journal.read_text().splitlines()) == 3
    journal.write_bytes(journal.read_bytes()[:-20])  # as a kill in the middle of a line leaves it
    save(tmp_path / "in/0.png", PICTURE)
    assert ave(*command, tmp_path / "out") == 0
    assert len(calls) == 4 + 3 and not journal.exists()
    assert ave(*command, tmp_path / "whole") == 0
    assert results_in(tmp_path / "out") == results_in(tmp_path / "whole")


def test_two_processes_write_what_one_does(tmp_path):
    for seed in range(3):
        save(tmp_path / f"in/{seed}.png", painted(512, 384, scattered(seed)))
    command = ["find", tmp_path / "in", *SQUARES, "--no-draw", "--out"]
    python(*TORCHRUN, "-m", "ave_scenarios", *command, tmp_path / "two")
    assert ave(*command, tmp_path / "one") == 0
    assert results_in(tmp_path / "two") == results_in(tmp_path / "one")


def test_a_gigapixel_slide_and_a_pack_are_searched(tmp_path):
    slide = write_repeating(tmp_path / "slide.tif", 40_000, painted(256, 256, [(100, 100, 16, 16, "red")]))
    found = ave_scenarios.find(slide, model=squares, budget=8 * VIEW)
    assert found.size == (40_000, 40_000) and len(found.glimpses) == 7 and found.unseen > 0.99
    save(tmp_path / "in/a.png", PICTURE)
    assert ave("pack", "--data", tmp_path / "in", "--fit", "keep", "--size", 512, "--out", tmp_path / "pack") == 0
    assert [*map(boxes_of, ave_scenarios.find(tmp_path / "pack", model=squares))] == [BOXES]


@pytest.mark.hub
def test_owl_vit_finds_each_phrase_in_a_budget_of_any_size_and_refuses_what_it_cannot_read():
    coffee = photograph("coffee.png")
    found = ave_scenarios.find(coffee, "a spoon . a dog . a cup .", budget=300)
    assert {each.label for each in found.detections} == {"a spoon", "a cup"} and found.tokens == 17**2
    assert_same(next(each.box for each in found.detections if each.label == "a cup"), (170, 15, 243, 290), 30)
    for words, cause in (("咖啡杯", "English"), ("a cat " * 9, "has 18. Use fewer words")):
        with pytest.raises(AVEError, match=cause):
            ave_scenarios.find(coffee, words)
