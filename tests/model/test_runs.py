"""What holds for every trainer: it resumes, outlives a broken image, says what it has seen, and can be shared."""

import json
import shutil
import signal

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ave_agents import load_agent
from ave_env import AVEError, open_scenes
from ave_env.geometry import unit_grid
from ave_env.scenes import Seen
from ave_scenarios import evaluate
from elastic_model import load_model, load_observer, make_observer, save_model
from elastic_model.networks import FrozenViT, autocast
from elastic_model.optimising import outside_autocast
from elastic_model.runs import Checkpoint, EncodedBatches, RunScenes, with_placeholder_paths
from elastic_model.storage import load_bundle
from helpers import CLASSES, assert_same, ave, class_folders, noise, save, tinted, tiny_model
from model.test_mapper import QUICK, write_squares

TRAINERS = {
    "train-model": "--epochs 3 --finetune-epochs 0 --batch 8 --repeats 1 --warmup-epochs 1 --save-every 1",
    "adapt": "--steps 12 --batch 8 --reuse 1 --rank 1 --blocks 1 --save-every 1",
    "train-agent": "--steps 256 --n-envs 16 --rollout 64 --batch 32 --reuse 1 --tune-every 64",
    "transfer": "--epochs 1",
}
METHOD = "--preset needle --steps 4 --batch 32 --tries 2 --min-crop 1"
RESUMABLE = ["train-model", "adapt", "train-agent"]


@pytest.fixture
def data(tmp_path):
    return class_folders(tmp_path / "data", 7)


def command(trainer, data, model, out):
    shared = "--data", data, "--model", model, "--device", "cpu", "--precision", "float32", "--out", out
    return trainer, *TRAINERS.get(trainer, METHOD).split(), *shared


def made_by(trainer, out):
    return load_bundle(out, "agent" if trainer == "train-agent" else "model")


def other_photographs(root):
    """Under the same names as those of `class_folders`."""
    for number, name in enumerate(CLASSES):
        for index in range(7):
            save(root / name / f"{name}{index}.png", tinted(name, 9000 + 10 * number + index))
    return root


def cut_off(arguments, monkeypatch):
    first_save = Checkpoint.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "save", lambda *given: first_save(*given) or 1 / 0)
        ave(*arguments)


@pytest.mark.parametrize("prefix", ["", "split:", "apart:", "canvas:"])
def test_a_callers_autocast_does_not_reach_an_observer(model_path, prefix):
    observer = load_observer(f"{prefix}{model_path}")
    look = observer.encode if prefix == "apart:" else lambda *sensed: observer.observe(*sensed).logits
    sensed = noise(32, 8).reshape(1, 4, 8, 8, 3), unit_grid(2)[None], np.ones((1, 4), bool)
    with torch.autocast("cpu", torch.bfloat16):
        inside = look(*sensed)
    assert_same(inside, look(*sensed))


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_callers_autocast_does_not_reach_a_trainer(trainer, data, model_path, tmp_path):
    assert ave(*command(trainer, data, model_path, tmp_path / "plain")) == 0
    with torch.autocast("cpu", torch.bfloat16):
        assert ave(*command(trainer, data, model_path, tmp_path / "inside")) == 0
    assert_same(made_by(trainer, tmp_path / "inside").tensors, made_by(trainer, tmp_path / "plain").tensors)


def test_training_in_bfloat16_sees_each_steps_new_weights():
    layer = torch.nn.Linear(1, 1, bias=False)
    outputs = []
    with outside_autocast():
        for weight in (1, 2):
            layer.weight.data.fill_(weight)
            with autocast("bfloat16", "cpu"):
                outputs.append(layer(torch.ones(1, 1)).item())
    assert outputs == [1, 2]


@pytest.mark.parametrize("trainer", [*TRAINERS, "train-method"])
def test_what_is_stored_protects_its_scenes_and_holds_no_absolute_path(trainer, data, model_path, tmp_path):
    broken = ["blue/blue0.png", "blue/blue3.png"]  # The first is held out.
    for name in broken:
        (data / name).write_bytes((data / name).read_bytes()[:2000])
    out = tmp_path / "out"
    own_flags = {"train-agent": ["--seeds", 2], "transfer": ["--skip-broken"]}.get(trainer, [])
    assert ave(*command(trainer, data, model_path, out), *own_flags) == 0

    private = str(tmp_path.parent).encode()  # which holds the model too
    assert [file for file in out.rglob("*") if file.is_file() and private in file.read_bytes()] == []
    if trainer != "transfer":
        assert sorted(next(out.rglob("skipped.txt")).read_text().splitlines()) == broken

    save(data / "red/new.png", tinted("red", 77))
    stored = {"policies": out} if trainer in ("train-agent", "train-method") else {"model": out, "policies": "grid"}
    assert {row["n"] for row in evaluate(data, split="train", budgets=16, **stored).rows} == {1}


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("/home/me/my photos", "path/to/my photos"),
        ("apart:split:~/runs/head", "apart:split:path/to/head"),
        ("coco,/mnt/voc,collage:from=/mnt/cifar,size=9", "coco,path/to/voc,collage:from=path/to/cifar,size=9"),
        (r"C:\Users\me\data,D:/other/data,\\server\share\data", "path/to/data,path/to/data,path/to/data"),
        *((same, same) for same in ("runs/head", "hf-hub:owner/name@v1", "rewards:shaped", "https://example.com/a/b")),
    ],
)
def test_a_stored_setting_keeps_only_the_last_name_of_an_absolute_path(given, stored):
    assert with_placeholder_paths({"settings": [given, 3]}) == {"settings": [stored, 3]}


@pytest.mark.parametrize("trainer", ["train-model", "adapt", "train-method"])
def test_ctrl_c_within_a_step_saves_and_the_run_ends_as_it_would_have(trainer, data, model_path, tmp_path):
    def arguments(out):
        never = "--tune-every" if trainer == "train-method" else "--save-every"
        return *command(trainer, data, model_path, tmp_path / out), never, 999

    with register_optimizer_step_pre_hook(lambda *_: signal.raise_signal(signal.SIGINT) or hook.remove()) as hook:
        assert ave(*arguments("cut")) == 130
    assert load_bundle(tmp_path / "cut", "checkpoint").record["step"] == 1
    assert ave(*arguments("cut")) == ave(*arguments("whole")) == 0
    assert_same(made_by(trainer, tmp_path / "cut").tensors, made_by(trainer, tmp_path / "whole").tensors)


@pytest.mark.parametrize("kind", ["model", "mapper"])
def test_transfer_resumes_without_encoding_anything_twice(kind, data, model_path, tmp_path, monkeypatch):
    flags = ["--budgets", 16, "--policies", "grid"]
    if kind == "mapper":
        flags += ["--task", "search", "--data", write_squares(tmp_path / "squares", outlines=False, count=6), *QUICK]
    passes = []
    observe = FrozenViT._passes
    monkeypatch.setattr(FrozenViT, "_passes", lambda *given: passes.append(None) or observe(*given))

    def transfer(out, status):
        passes.clear()
        assert ave(*command("transfer", data, model_path, tmp_path / out), *flags) == status
        return len(passes)

    write = EncodedBatches.write
    with monkeypatch.context() as patch:
        patch.setattr(EncodedBatches, "write", lambda *given: write(*given) or signal.raise_signal(signal.SIGINT))
        before = transfer("cut", 130)
    assert before > 0 and before + transfer("cut", 0) == transfer("whole", 0)
    assert_same(load_bundle(tmp_path / "cut", kind).tensors, load_bundle(tmp_path / "whole", kind).tensors)
    assert not (tmp_path / "cut/encoded").exists()


def test_a_run_refuses_other_weights_under_the_same_name(data, model_path, tmp_path, monkeypatch, capsys):
    cut_off(command("train-model", data, model_path, tmp_path / "out"), monkeypatch)
    other = tiny_model()
    other.head.bias.data += 1
    save_model(other, namesake := tmp_path / model_path.name)
    assert ave(*command("train-model", data, namesake, tmp_path / "out")) == 2
    assert "another --model" in capsys.readouterr().err


@pytest.mark.parametrize("trainer", RESUMABLE)
def test_a_run_goes_on_after_an_image_is_removed_but_not_on_other_data(
    trainer, data, model_path, tmp_path, monkeypatch, capsys
):
    cut_off(command(trainer, data, model_path, out := tmp_path / "out"), monkeypatch)
    assert ave(*command(trainer, other_photographs(tmp_path / "other"), model_path, out)) == 2
    assert "only 0 of these 21" in capsys.readouterr().err
    (data / "blue/blue3.png").unlink()
    assert ave(*command(trainer, data, model_path, out)) == 0
    (change,) = made_by(trainer, out).record["made_by"]["data_changes"]
    assert change["step"] > 0 and (change["new"], change["gone"]) == (0, 1)
    assert Seen.read(out).among(open_scenes(class_folders(tmp_path / "whole", 7))).all()


def test_no_scene_changes_sides_when_others_are_mended_removed_or_added(data, tmp_path):
    def resumed():
        scenes = RunScenes(open_scenes(data), tmp_path / "out")
        scenes.save()
        Checkpoint(tmp_path / "out", {}, []).save(1, {"data": scenes.fingerprint})
        parts = scenes.fitting.source, scenes.held_out(99)
        return [{part.name(index) for index in range(len(part))} for part in parts]

    whole = (file := data / "blue/blue2.png").read_bytes()
    file.write_bytes(whole[:2000])
    fitting, tuning = resumed()
    file.write_bytes(whole)
    assert resumed() == [fitting, tuning]
    (data / "blue/blue1.png").unlink()  # Every later scene's number changes.
    assert resumed() == resumed() == [fitting - {"blue/blue1.png"}, tuning]
    save(data / "red/new.png", tinted("red", 77))
    assert resumed() == [fitting - {"blue/blue1.png"} | {"red/new.png"}, tuning]
    (data / "blue").rename(data / "azure")
    with pytest.raises(AVEError, match="other classes"):
        resumed()


@pytest.mark.parametrize("trainer", ["train-model", "adapt", "transfer"])
def test_a_model_has_seen_its_own_scenes_and_those_of_its_base(trainer, data, model_path, tmp_path):
    earlier = other_photographs(tmp_path / "earlier")
    base = shutil.copytree(model_path, tmp_path / "base")
    Seen.of(open_scenes(earlier)).write(base)
    assert ave(*command(trainer, data, base, tmp_path / "out")) == 0
    seen = load_observer(tmp_path / "out").spec.seen
    assert seen.among(open_scenes(data)).all() and seen.among(open_scenes(earlier)).all()
    save(tmp_path / "fresh/a.png", noise())
    assert not seen.among(open_scenes(tmp_path / "fresh")).any()


def test_what_a_model_has_seen_follows_it_through_every_prefix_and_copy(data, tmp_path):
    save_model(tiny_model(positions=("bilinear",)), model := tmp_path / "model")
    (seen := Seen.of(open_scenes(data))).write(model)
    save_model(load_model(model), tmp_path / "copy")
    prefixes = ("", "split:", "apart:split:", "canvas:", "stitched:", "nearest:")
    observers = [load_observer(f"{prefix}{tmp_path / 'copy'}") for prefix in prefixes]
    assert all(observer.spec.seen == seen for observer in [*observers, make_observer(load_model(model))])


def test_an_agent_has_seen_the_scenes_that_it_was_fitted_and_scored_on(data, model_path, tmp_path):
    assert ave(*command("train-agent", data, model_path, tmp_path / "out"), "--fit", "pad") == 0
    agent = load_agent(tmp_path / "out")
    assert agent.seen.among(open_scenes(data)).all() and agent.fit == "pad"
    assert not agent.seen.among(open_scenes(other_photographs(tmp_path / "other"))).any()


@pytest.mark.parametrize("first", ["transfer", "train-model"])
@pytest.mark.parametrize("second", ["transfer", "adapt"])
def test_no_trainer_destroys_an_earlier_model(first, second, data, model_path, tmp_path):
    out = tmp_path / "out"
    assert ave(*command(first, data, model_path, out)) == 0
    earlier = json.loads((out / "model.json").read_text())["sha256"]
    assert ave(*command(second, data, model_path, out), "--seed", 1) == (0 if second == "transfer" else 2)
    assert earlier in [load_bundle(file, "model").record["sha256"] for file in out.rglob("model.json")]
