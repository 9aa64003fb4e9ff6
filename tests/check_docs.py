"""Every `ave` command of the manual runs, at a small size. It takes minutes, so only scripts/check-docs collects it."""

import json
import re
from dataclasses import fields

import numpy as np
import pytest
from PIL import Image

from ave_env.scenes import Samples
from ave_scenarios import cli
from helpers import ave
from manual import PAGES, commands, name_of

STAND_INS = {
    r"(path/to/)?imagenet|path/to/(data|classes)|(path/to/)?cifar10": "imagenet",
    r"(path/to/)?imagenet/val|path/to/val": "imagenet/val",
    r"(path/to/)?imagenet/train|path/to/(photos|more)|unlabelled": "imagenet/train",
    r"path/to/(yolo|coco|signs)|coco-\w+|signs(-large)?|mosaics": "yolo",
    r"path/to/(questions|vstar)|plates|receipts": "questions",
    r"(path/to/)?mnist": "mnist",
    r"\w+\.(jpg|png)": "street.jpg",
    r"\w+\.(svs|tif)": "slide.tif",
}
"""Each pattern matches the whole of a name of the reader's own data."""
MADE_EARLIER = {"hf-hub:OWNER/NAME": "runs/ppo", "runs/first": "runs/compare", "runs/second": "runs/compare"}
SMALL = {
    "compare": "--limit 2",
    "transfer": "--limit 12",
    "benchmark": "--limit 2",
    "elasticity": "--limit 2 --points 2",
    "embeddings": "--seeds 1 --epochs 1 --backbones vit",
    "train-agent": "--steps 32 --n-envs 4",
    "train-method": "--steps 2 --batch 8",
    "train-model": "--width 16 --depth 1 --heads 1 --epochs 1 --epoch-size 8 --finetune-epochs 0 --batch 4 --workers 0",
    "adapt": "--steps 2 --batch 2 --limit 12",
    "bench": "--quick --rounds 1",
}
SMALL_WITH = {("transfer", "search"): "--examples 8 --epochs 1", ("train-agent", "oracle"): "--imitate 8"}
"""For a command that also has this word."""
LOWERED = {"--seeds": "2"}


def _save(path, pixels, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).resize(size).save(path)


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    root = tmp_path_factory.mktemp("stand-ins")
    samples = Samples()
    for index in range(len(samples)):
        pixels = samples.image(index, 448)
        split = "val" if index % 8 == 0 else "train"
        _save(
            root / "imagenet" / split / ("n02123045", "n07930864")[index // 8 % 2] / f"{index}.jpg", pixels, (224, 224)
        )
        _save(root / f"mnist/{split.replace('val', 'test')}/{index % 10}/{index}.png", pixels[..., 0], (28, 28))
        _save(root / f"yolo/images/{split}/{index}.jpg", pixels, (448, 336))
        (root / f"yolo/labels/{split}").mkdir(parents=True, exist_ok=True)
        (root / f"yolo/labels/{split}/{index}.txt").write_text(f"{index // 8 % 2} 0.2 0.2 0.6 0.2 0.6 0.7 0.2 0.7\n")
        _save(root / f"questions/{split}/{index}.jpg", pixels, (640, 480))
        row = {"file_name": f"{index}.jpg", "question": "What is it?", "answers": ["a cat"], "bbox": [9, 9, 99, 99]}
        with (root / f"questions/{split}/metadata.jsonl").open("a") as file:
            print(json.dumps(row), file=file)
    (root / "yolo/data.yaml").write_text("train: images/train\nval: images/val\nnames: [person, cat]\n")
    _save(root / "street.jpg", samples.image(0, 448), (640, 480))
    _save(root / "slide.tif", np.ascontiguousarray(samples.image(1, 448)), (1200, 900))
    return root


def _with_stand_ins(word, root):
    def stand_in(name):
        found = (str(root / own) for pattern, own in STAND_INS.items() if re.fullmatch(pattern, name[0]))
        return next(found, name[0])

    return MADE_EARLIER.get(word) or re.sub(r"[^,=:]+", stand_in, word)


def _at_a_small_size(name, arguments, root):
    flags = {f"--{field.name.replace('_', '-')}" for field in fields(cli.module_of(name).Settings)}
    words = [
        LOWERED.get(before, word if before in ("--out", "--record") else _with_stand_ins(word, root))
        for before, word in zip(["", *arguments], arguments, strict=False)
    ]
    if name == "find":  # It has no --limit, so it gets the smaller folder.
        words = [word.replace("imagenet/train", "imagenet/val/n07930864") for word in words]
    smaller = SMALL.get(name, "").split()
    smaller += " ".join(
        more for (command, word), more in SMALL_WITH.items() if command == name and word in words
    ).split()
    assert {word for word in smaller if word.startswith("--")} <= flags
    if name == "train-agent" and "supervised" not in words:
        smaller += ["--rollout", "32", "--batch", "16"]
    if name == "view" and "--record" not in words:  # A window would wait for a person.
        smaller += ["--record", "view.gif", *([] if "--policy" in words else ["--policy", "grid"])]
    return [name, *words, *smaller]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=name_of)
def test_every_command_runs(page, stand_ins, tmp_path, monkeypatch, capsys):
    """In the page's order and in one folder, as a reader would type them."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_module.py").write_text("from ave_agents.policies import Random as MyPolicy\n")
    words = {word for command in commands(page) for word in command}
    if "runs/method" in words and "train-method" not in words:  # Another page makes it.
        assert (
            ave(
                "train-method", "--data", stand_ins / "imagenet", *SMALL["train-method"].split(), "--out", "runs/method"
            )
            == 0
        )
    failures = []
    for name, *arguments in commands(page):
        if any(word.startswith("openai:") for word in arguments):  # The tests of the task answer start a server.
            continue
        if ave(*_at_a_small_size(name, arguments, stand_ins)):
            failures.append(f"ave {name} {' '.join(arguments)}\n{capsys.readouterr().err.splitlines()[-1]}")
    assert not failures, "\n\n".join(failures)
