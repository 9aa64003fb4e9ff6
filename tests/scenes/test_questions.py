"""Every form of questions gives the same scenes, and a row that can't be scored is refused by its line."""

import base64
import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ave_env import AVEError
from ave_env.scenes import open_scenes, pack

COLOURS = ["red", "green", "blue"]
ASKED = [("a.png", "Which colour, then?", "green"), ("b.png", "Which is it?", "red"), ("a.png", "And now?", "blue")]


def png(name):
    pixels = np.random.default_rng(ord(name[0])).integers(256, size=(200, 400, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def with_images(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("a.png", "b.png"):
        (folder / name).write_bytes(png(name))
    return folder


def jsonl(folder, rows, name="metadata.jsonl"):
    (with_images(folder) / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def as_jsonl(folder):
    return jsonl(folder, [{"file_name": i, "question": q, "options": COLOURS, "answer": a} for i, q, a in ASKED])


def as_spreadsheet(folder):
    rows = [f"{image.upper()};{question};{';'.join(COLOURS)};{answer.title()}" for image, question, answer in ASKED]
    lines = ["Our questions", "", "Image;Question;A;B;C;Answer", *rows, ";;;;;"]
    (with_images(folder) / "questions.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return folder


def as_parquet(folder):
    rows = [
        {"image": {"bytes": png(image), "path": None}, "question": text, "choices": COLOURS, "answer": COLOURS.index(a)}
        for image, text, a in ASKED
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "test-00000.parquet")
    return folder


def as_vstar_table(folder):
    options = "\n(A) red\n(B) green\n(C) blue\nAnswer with the option's letter from the given choices directly."
    rows = [{"image": i, "text": q + options, "label": "ABC"[COLOURS.index(a)], "question_id": q} for i, q, a in ASKED]
    return jsonl(folder, rows, "test_questions.jsonl")


def as_vlmevalkit(folder):
    images = [base64.b64encode(png("a")).decode(), base64.b64encode(png("b")).decode(), "7"]
    with (file := folder / "bench.tsv").open("w", newline="") as opened:
        writer = csv.writer(opened, delimiter="\t")
        writer.writerow(["index", "image", "question", "A", "B", "C", "D", "answer"])
        for index, (image, (_, text, answer)) in enumerate(zip(images, ASKED, strict=True), 7):
            writer.writerow([index, image, text, *COLOURS, "", "ABC"[COLOURS.index(answer)]])
    return file


@pytest.mark.parametrize("write", [as_jsonl, as_spreadsheet, as_parquet, as_vstar_table, as_vlmevalkit])
def test_every_form_gives_one_scene_for_each_picture(write, tmp_path):
    scenes = open_scenes(write(tmp_path))
    assert "2 scenes with 3 questions" in scenes.provenance[0] and len(scenes.provenance) == 1
    for index, name in enumerate(("a.png", "b.png")):
        wanted = [(text, (answer,), tuple(COLOURS)) for image, text, answer in ASKED if image == name]
        assert [question[:3] for question in scenes.questions(index)] == wanted
        assert not any(question.shuffled for question in scenes.questions(index))
        assert np.array_equal(scenes.image(index, 400), Image.open(io.BytesIO(png(name))))


@pytest.mark.parametrize("write", [as_jsonl, as_vlmevalkit])
def test_unlabelled_leaves_the_questions_out(write, tmp_path):
    scenes = open_scenes(write(tmp_path), unlabelled=True)
    assert not scenes.questions(0) and scenes.default_task is None


def test_vstar_beside_its_images_is_marked_for_shuffling_and_lends_boxes_to_its_table(tmp_path):
    record = {"target_object": ["cap"], "bbox": [[100, 50, 40, 20]], "question": "Colour?", "options": COLOURS}
    for name in "ab":
        (with_images(tmp_path / "direct_attributes") / f"{name}.json").write_text(json.dumps(record))
    (beside,) = open_scenes(tmp_path).questions(1)
    assert (beside.answers, beside.shuffled, beside.category) == (("red",), True, "direct_attributes")

    row = {"image": "direct_attributes/b.png", "text": "Colour?\n(A) blue\n(B) red", "label": "B", "question_id": "0"}
    (tmp_path / "test_questions.jsonl").write_text(json.dumps(row))
    (listed,) = open_scenes(tmp_path).questions(0)
    assert (listed.answers, listed.options, listed.shuffled) == (("red",), ("blue", "red"), False)
    assert beside.boxes.tolist() == listed.boxes.tolist() == [[0.25, 0.25, 0.1, 0.1]]


def test_splits_stay_apart_and_a_number_keeps_its_digits(tmp_path):
    for split, total in (("train", "9.50"), ("val", "0")):
        row = f'{{"file_name": "a.png", "question": "Total?", "answer": {total}}}'
        (with_images(tmp_path / split) / "metadata.jsonl").write_text(row)
    assert open_scenes(tmp_path, "train").questions(0)[0].answers == ("9.50",)
    assert open_scenes(tmp_path).questions(0)[0].answers == ("0",)
    for split in ("train", "val"):
        (tmp_path / split / "metadata.jsonl").unlink()
    (tmp_path / "all.csv").write_text("image,question,answer\ntrain/a.png,Total?,1\nval/b.png,Total?,2\n")
    assert open_scenes(tmp_path).paths == ["val/b.png"]


def test_the_fingerprint_follows_the_answers_and_a_pack_never_drops_them(tmp_path):
    rows = [[{"image": "a.png", "question": "Total?", "answer": answer}] for answer in "12"]
    first, second = (open_scenes(jsonl(tmp_path / "data", each)) for each in rows)
    assert first.fingerprint() != second.fingerprint()
    with pytest.raises(AVEError, match="can't hold questions"):
        pack(first, tmp_path / "pack", 64, "keep")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"answer": None}, "no answer"),
        ({"answer": None, "options": COLOURS}, "no answer"),
        ({"question": " "}, "no question"),
        ({"image": "c.png"}, "isn't in"),
        ({"options": COLOURS}, "none of its options"),
        ({"options": ["2", "3", "4"], "answer": 2}, "Give its letter"),
        ({"bbox": [300, 100, 350, 150]}, "doesn't fit"),
        ({"bbox": [0.1, 0.1, 0.2, 0.2]}, "in pixels"),
        ({"bbox": [1, 2, 3]}, "has the box"),
    ],
)
def test_a_faulty_row_is_refused_by_its_line(fault, message, tmp_path):
    row = {"image": "a.png", "question": "What?", "answer": "this"}
    with pytest.raises(AVEError, match=f"line 2 .*{message}"):
        open_scenes(jsonl(tmp_path, [row, row | fault]))
