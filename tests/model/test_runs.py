"""What holds for every trainer: it keeps its precision, outlives a broken image, and says what it has seen."""

import json
import shutil

import numpy as np
import pytest
import torch

from ave_agents import load_agent
from ave_env import AVEError, open_scenes
from ave_env.geometry import unit_grid
from ave_env.scenes import Seen
from elastic_model import load_model, load_observer, make_observer, save_model
from elastic_model.networks import autocast
from elastic_model.optimising import outside_autocast
from elastic_model.runs import Checkpoint, RunScenes
from elastic_model.storage import load_bundle
from helpers import CLASSES, assert_same, ave, class_folders, noise, python, save, tinted, tiny_model

TRAINERS = {
    "train-model": "--epochs 3 --finetune-epochs 0 --batch 8 --repeats 1 --warmup-epochs 1 --save-every 1",
    "adapt": "--steps 12 --batch 8 --reuse 1 --rank 1 --blocks 1 --save-every 1",
    "train-agent": "--steps 256 --n-envs 16 --rollout 64 --batch 32 --reuse 1 --tune-every 64",
    "transfer": "--epochs 1",
}
RESUMABLE = ["train-model", "adapt", "train-agent"]


@pytest.fixture
def data(tmp_path):
    return class_folders(tmp_path / "data", 7)


def command(trainer, data, model, out):
    shared = "--data", data, "--model", model, "--device", "cpu", "--precision", "float32", "--out", out
    return trainer, *TRAINERS[trainer].split(), *shared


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


def test_the_launchers_mixed_precision_does_not_reach_train_model(data, model_path, tmp_path):
    assert ave(*command("train-model", data, model_path, tmp_path / "plain")) == 0
    launched = command("train-model", data, model_path, tmp_path / "launched")
    same_threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    python("-m", "ave_scenarios", *launched, env=same_threads | {"ACCELERATE_MIXED_PRECISION": "bf16"})
    assert_same(load_model(tmp_path / "launched").state_dict(), load_model(tmp_path / "plain").state_dict())


@pytest.mark.parametrize("trainer", RESUMABLE)
def test_truncated_images_are_listed_and_passed_over(trainer, data, model_path, tmp_path):
    broken = ["blue0.png", "blue3.png"]  # The first is held out.
    for name in broken:
        (file := data / "blue" / name).write_bytes(file.read_bytes()[:2000])
    out = tmp_path / "out"
    assert ave(*command(trainer, data, model_path, out)) == 0
    listed = (out / "skipped.txt").read_text().splitlines()
    assert len(listed) == 2 and all(name in "".join(listed) for name in broken)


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
