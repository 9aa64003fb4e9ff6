import json
import re
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ave_env import AVEError, ObserverSpec, SceneSource, open_scenes
from ave_env.tasks.labels import Labels
from elastic_model import load_model
from elastic_model.networks import autocast, int8_available
from elastic_model.optimising import warm_cosine
from elastic_model.storage.bundle import load_bundle
from elastic_model.training import train
from elastic_model.training.augment import Tokens, patchmix
from elastic_model.training.batches import Batches
from elastic_model.training.recipe import PRESETS, Recipe, classes_of
from elastic_model.training.sampling import Sampling
from elastic_model.training.teacher import View
from helpers import (
    CLASSES,
    TORCH_DEVICES,
    assert_same,
    ave,
    class_folders,
    noise,
    read_csv,
    save,
    start,
    tinted,
    tiny_model,
)

TINY = {"width": 16, "depth": 2, "heads": 2, "patch_size": 4, "scene_size": 32, "native_grid": 4, "batch": 8}
TINY |= {"epochs": 2, "warmup_epochs": 1, "finetune_epochs": 1, "device": "cpu", "precision": "float32"}
FLAGS = [part for name, value in TINY.items() for part in (f"--{name.replace('_', '-')}", value)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("training"), 12)


def batches(data, process=0, processes=1, **changes):
    recipe = Recipe(**{"batch": 8} | changes)
    source = open_scenes(data)
    return Batches(
        recipe, recipe.config(CLASSES, False), source, Labels(source, ObserverSpec("", CLASSES)), process, processes
    )


def test_the_papers_patches_are_196_of_16_to_48_pixels_anywhere(data):
    each = [batches(data, mixup=0)[step] for step in range(4)]
    boxes = np.concatenate([batch.boxes for batch in each]) * 448
    assert all(batch.mask.shape == (8, 196) and batch.mask.all() for batch in each)
    assert 16 <= boxes[..., 2].min() < 16.1 and 47.9 < boxes[..., 2].max() <= 48
    assert 0 <= boxes[..., :2].min() < 1 and 447 < (boxes[..., :2] + boxes[..., 2:]).max() <= 448.001


def test_the_elastic_share_and_the_token_mix_hold(data):
    mixed = batches(data, **TINY | {"batch": 2, "elastic_share": 0.25, "tokens": (3, 9), "epochs": 99})
    counts = np.array([mixed[step].mask.shape[1] for step in range(300)])
    assert 0.17 < (counts != 16).mean() < 0.33 and set(counts) == {*range(3, 10), 16}


@given(st.floats(0, 1), st.integers(1, 50))
def test_patchmix_keeps_the_first_tokens_and_weighs_labels_by_their_count(share, count):
    owner = torch.arange(4.0)[:, None, None].expand(4, count, 3)
    mixed = patchmix(Tokens(owner, owner, torch.ones(4, count, dtype=torch.bool), torch.eye(4)), share)
    kept = int(share * count)
    assert mixed.patches[1, :, 0].tolist() == mixed.boxes[1, :, 0].tolist() == [1] * kept + [2] * (count - kept)
    assert_same(mixed.targets[1], [0, kept / count, 1 - kept / count, 0], 1e-6)


def test_mixup_blends_patches_of_equal_scale(data):
    source = batches(data, patchmix=0)
    batch = source[0]
    assert batch.mixing == "mixup" and (batch.boxes[0] != batch.boxes[1]).any()
    assert_same(batch.boxes, batch.boxes[::-1])
    mixed, plain = (each.tokens(source.config, "cpu") for each in (batch, batch._replace(mixing=None)))
    for field in ("patches", "targets"):
        part = getattr(plain, field).float()
        assert_same(getattr(mixed, field), batch.share * part + (1 - batch.share) * part.flip(0), 1e-3)


def test_the_default_recipe_is_deit_iii():
    recipe = Recipe(**PRESETS["imagenet"])
    later = Recipe().finetuning()
    assert (recipe.epochs, recipe.batch, recipe.optimizer, recipe.loss, recipe.repeats) == (800, 2048, "lamb", "bce", 3)
    assert (later.epochs, later.optimizer, later.lr, later.weight_decay, later.smoothing) == (
        20,
        "adamw",
        1e-5,
        0.1,
        0.1,
    )
    rates = [warm_cosine(epoch, 800, 5, recipe.lr, recipe.warmup_lr, recipe.final_lr) for epoch in (0, 5, 800)]
    assert rates == pytest.approx([1e-6, 3e-3, 1e-5])


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_the_regime_learns(data, tmp_path, device):
    flags = "--epochs 12 --optimizer adamw --lr 0.01 --no-three-augment --repeats 1 --layer-scale 1"
    assert ave("train-model", "--data", data, *FLAGS, *flags.split(), "--device", device, "--out", tmp_path) == 0
    for number, name in enumerate(4 * CLASSES):
        save(tmp_path / f"unseen/{name}/{number}.png", tinted(name, 500 + number))
    scoring = "--model", tmp_path, "--policies", "grid", "--budgets", 16, "--out", tmp_path / "c"
    assert ave("compare", "--data", tmp_path / "unseen", *scoring) == 0
    assert float(read_csv(tmp_path / "c/results.csv")[0]["score"]) > 90
    assert list(tmp_path.glob("logs/events.*")) and (tmp_path / "finetune/checkpoint.json").exists()


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path):
    command = "train-model", "--data", data, *FLAGS, "--epochs", 10, "--save-every", 3, "--out"
    same_threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    killed = start("-m", "ave_scenarios", *command, tmp_path / "killed", env=same_threads)
    while not (tmp_path / "killed/checkpoint.json").exists():
        assert killed.poll() is None, killed.communicate()[0]
        time.sleep(0.01)
    killed.kill()
    killed.communicate()
    assert json.loads((tmp_path / "killed/checkpoint.json").read_text())["step"] < 40
    assert ave(*command, tmp_path / "killed") == ave(*command, tmp_path / "alone") == 0
    assert_same(load_model(tmp_path / "killed").state_dict(), load_model(tmp_path / "alone").state_dict())


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(data, tmp_path, monkeypatch):
    losses = train._losses
    steps = iter(range(99))
    monkeypatch.setattr(train, "_losses", lambda *given: losses(*given) * (torch.nan if next(steps) == 5 else 1))
    recipe = Recipe(**TINY, out=tmp_path)
    with pytest.raises(AVEError, match=r"not finite.*last good checkpoint"):
        train.train_model(recipe, open_scenes(data))
    record, tensors = load_bundle(tmp_path, "checkpoint")
    assert record["step"] == 4 and all(tensor.isfinite().all() for tensor in tensors.values())
    with pytest.raises(AVEError, match=r"--lr 0.003, not 0.0001"):
        train.train_model(replace(recipe, lr=1e-4), open_scenes(data))


def test_bare_labels_are_read_once_for_each_origin():
    """As in an endless collage of a few pictures."""

    class Repeating(SceneSource):
        def __len__(self):
            return 3000

        def origin_period(self):
            return 3

        def image(self, index, size):
            return noise()

        def label(self, index):
            reads.append(index)
            return index % 3

    reads = []
    assert classes_of(Repeating()) == ("0", "1", "2") and max(reads) == 2


def test_training_starts_from_a_checkpoint(data, model_path, tmp_path):
    assert ave("train-model", "--data", data, *FLAGS, "--model", model_path, "--lr", 1e-5, "--out", tmp_path) == 0
    assert_same(load_model(tmp_path).state_dict(), tiny_model().state_dict(), 1e-2)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", *["int8"] * int8_available()])
def test_an_adapter_learns_merges_exactly_and_resumes(data, tmp_path, capsys, monkeypatch, precision):
    from elastic_model import save_model
    from elastic_model.training import adaptation as adapt

    save_model(tiny_model(positions=("bilinear",), depth=4, native_grid=8), base := tmp_path / "base")
    command = "adapt", "--data", data, "--model", base, "--steps", 40, "--batch", 4, "--rank", 4, "--blocks", 3
    command += "--lr", 0.01, "--tune-every", 1, "--precision", precision, "--device", "cpu", "--out"
    monkeypatch.setattr(adapt, "ROUND", 12)  # so that the run is cut off within a later round
    students = []
    attach = adapt.with_adapter
    draw = Sampling.example
    monkeypatch.setattr(adapt, "with_adapter", lambda *given: students.append(attach(*given)) or students[-1])
    assert ave(*command, tmp_path / "whole") == 0
    losses = [float(loss) for loss in re.findall(r"GRID 16 [^(]*\(loss ([\d.]+)", capsys.readouterr().out)]
    assert losses[-1] < 0.7 * losses[0]
    patches = torch.randint(256, (2, 5, 8, 8, 3))
    boxes = torch.rand(2, 5, 3) / 2
    merged = load_model(tmp_path / "whole")
    with autocast(precision, "cpu"):
        unmerged = students[0](patches, boxes).logits
    assert_same(merged(patches, boxes).logits, unmerged, 0.003 if precision == "float32" else 0.1)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        drawn = iter(range(99, -1, -1))
        patch.setattr(Sampling, "example", lambda *given: 1 / next(drawn) and draw(*given))
        ave(*command, tmp_path / "cut")
    assert ave(*command, tmp_path / "cut") == 0
    assert_same(load_model(tmp_path / "cut").state_dict(), merged.state_dict())


def test_an_adapter_starts_from_a_saved_one_of_its_shape(data, tmp_path, capsys, monkeypatch):
    from elastic_model.storage.saving import NamedModel
    from elastic_model.training import adaptation as adapt

    base = NamedModel(tiny_model(positions=("bilinear",), depth=4), "base", "fingerprint", "base")
    monkeypatch.setattr(adapt, "load_vit", lambda _: base)
    first = tmp_path / "first"
    command = "adapt", "--data", data, "--steps", 2, "--batch", 2, "--precision", "float32", "--device", "cpu"
    assert ave(*command, "--lr", 0.01, "--out", first) == 0
    assert ave(*command, "--lr", 0, "--seed", 1, "--start", first, "--out", tmp_path / "second") == 0
    assert_same(load_bundle(tmp_path / "second", "model").tensors, load_bundle(first, "model").tensors)
    command += "--blocks", 2
    assert ave(*command, "--start", first, "--out", tmp_path / "fewer") == 2
    assert ave(*command, "--out", tmp_path / "fewer") == 0
    assert ave(*command, "--blocks", 4, "--start", tmp_path / "fewer", "--out", tmp_path / "more") == 0
    assert ave(*command, "--blocks", 4, "--rank", 3, "--start", first, "--out", tmp_path / "third") == 2
    assert "another --rank" in capsys.readouterr().err


def test_the_mix_gives_each_heuristic_one_share():
    from elastic_model.training.layout_mix import MIX

    assert len({MIX[name][1] for name in ("grid", "zoom", "central", "edge", "random")}) == 1
    assert sum(share for _, share in MIX.values()) == pytest.approx(1)


def examples(kind, count, **shares):
    sampling = Sampling(kind, 14, **{"plain_share": 0, "split_share": 0, "overlap_share": 0} | shares)
    rng = np.random.default_rng(0)
    return [sampling.example(View(noise(), None, None), rng) for _ in range(count)]


@pytest.mark.parametrize("kind", ["paper", "paper-dropped"])
def test_an_adapter_by_the_papers_sampling_sees_only_its_patches(kind):
    layouts = [example.boxes for example in examples(kind, 60)]
    sides = np.concatenate(layouts)[:, 2] * 448
    assert 16 <= sides.min() < 16.5 and 47.5 < sides.max() <= 48
    assert ({len(boxes) for boxes in layouts} == {196}) == (kind == "paper")


def test_the_split_and_overlap_shares_hold():
    drawn = examples("paper-dropped", 400, split_share=0.2, overlap_share=0.4)
    assert np.mean([example.split for example in drawn]) == pytest.approx(0.2, abs=0.06)
    assert np.mean([len(set(example.boxes[:, 2])) <= 3 for example in drawn]) == pytest.approx(0.4, abs=0.06)


def test_the_papers_sampling_makes_a_model_that_does_not_antialias(data, tmp_path, capsys):
    from elastic_model import save_model

    save_model(tiny_model(positions=("bilinear",), native_grid=8), base := tmp_path / "base")
    command = "adapt", "--data", data, "--model", base, "--steps", 2, "--batch", 4, "--device", "cpu"
    assert ave(*command, "--sampling", "paper", "--split-share", 0.5, "--out", tmp_path / "paper") == 0
    config = load_model(tmp_path / "paper").config
    assert config.resampling == "bilinear" and not config.contracted_table
    assert ave(*command, "--split-share", 0.5, "--out", tmp_path / "paper") == 2
    assert "--sampling paper, not mixed" in capsys.readouterr().err


def test_one_process_trains_in_one_precision_and_then_in_another(data, tmp_path):
    def trained(precision):
        recipe = Recipe(**TINY | {"epochs": 1, "finetune_epochs": 0, "precision": precision}, out=tmp_path / precision)
        return load_model(train.train_model(recipe, open_scenes(data))).head.weight

    assert 0 < (trained("float32") - trained("bfloat16")).abs().max() < 0.05
