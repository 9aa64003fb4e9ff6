import numpy as np
import pytest
import torch

from ave_env import Belief, ObserverSpec
from ave_env.geometry import around, split
from ave_scenarios import evaluate
from ave_scenarios.elasticity.experiments import overlap, reduced_blocks, with_redundant
from ave_scenarios.embeddings import BACKBONES, build, sixty_thirty_ten
from ave_scenarios.reporting import Report
from elastic_model import load_model, save_model
from forms import write_parquet
from helpers import CLASSES, assert_same, ave, class_folders, read_csv, tinted, tiny_model


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    for part, count in (("train", 150), ("test", 12)):
        labels = [index % 3 for index in range(count)]
        write_parquet(
            root / f"{part}.parquet",
            [tinted(CLASSES[c], n, 32) for n, c in enumerate(labels, 1000 * count)],
            labels,
            CLASSES,
        )
    return root


def test_a_transferred_head_learns_and_every_command_takes_it(tmp_path):
    save_model(tiny_model("ab"), tmp_path / "base")
    data = class_folders(tmp_path / "data", 8)
    head = tmp_path / "head"
    assert ave("transfer", "--data", data, "--model", tmp_path / "base", "--policies", "edge,grid", "--out", head) == 0
    assert_same(load_model(head).embed.weight, tiny_model("ab").embed.weight)
    (row,) = evaluate(class_folders(tmp_path / "more", 10), model=head, policies="edge", budgets=16).rows
    assert (row["score"], row["n"]) == (100, 6)  # The first 8 of each class are copies of its training scenes.


def test_a_multi_label_head_is_scored_by_map(yolo, model_path, tmp_path):
    assert ave("transfer", "--data", f"{yolo},{yolo}", "--model", model_path, "--out", tmp_path / "head") == 0
    flags = "--budgets", 16, "--allow-seen", "--out", tmp_path / "c"
    assert ave("compare", "--data", yolo, "--model", tmp_path / "head", *flags) == 0
    row = read_csv(tmp_path / "c/results.csv")[0]
    assert row["metric"] == "mAP" and 0 < float(row["score"]) <= 100
    assert row["ci_low"] == "nan" and "(" not in (tmp_path / "head/held_out.md").read_text()  # too few scenes


def test_elasticity_runs_every_experiment_on_several_models(folders, model_path, tmp_path, monkeypatch):
    draw = Report.figure
    monkeypatch.setattr(Report, "figure", lambda self, name, figure, *_: draw(self, name, figure, ["pdf"]))
    save_model(tiny_model(positions=("bilinear",)), plain := tmp_path / "plain")
    models = f"{model_path},{plain},stitched:{plain}"
    assert (
        ave(
            "elasticity", "--data", folders, "--model", models, "--experiments", "all", "--points", 2, "--out", tmp_path
        )
        == 0
    )
    for name in ("single", "pairs", "combined", "stability", "density", "blocks", "redundancy", "ranks"):
        assert (
            len({row["model"] for row in read_csv(tmp_path / f"{name}.csv")}) == 3
            and (tmp_path / f"{name}.pdf").exists()
        )
    rows = read_csv(tmp_path / "combined.csv")
    assert [row["tokens"] for row in rows[::3]] == ["16", "3"] and rows[1]["model"] == f"nearest:{plain}"
    assert (
        ave(
            "compare",
            "--data",
            folders,
            "--model",
            model_path,
            "--policies",
            "grid",
            "--budgets",
            16,
            "--out",
            tmp_path / "c",
        )
        == 0
    )
    assert rows[0]["score"] == read_csv(tmp_path / "c/results.csv")[0]["score"]


def test_the_training_sweeps_drive_the_trainer(colours, tmp_path):
    assert (
        ave(
            "elasticity",
            "--data",
            colours,
            "--experiments",
            "share,patchmix",
            "--epochs",
            1,
            "--points",
            2,
            "--out",
            tmp_path,
        )
        == 0
    )
    assert [row["model"] for row in read_csv(tmp_path / "share.csv")[:4]] == [f"{n}% elastic" for n in (0, 15, 50, 100)]
    assert len(list(tmp_path.glob("models/*/model.json"))) == 5


@pytest.mark.parametrize("native", [4, 7, 14])
def test_the_supplements_layouts_have_their_counts(native):
    rng = np.random.default_rng(0)
    blocks = (native // 2) ** 2
    merged, dropped = (reduced_blocks(merge, 1.0, native, rng) for merge in (True, False))
    assert len(merged) == len(dropped) == native**2 - 3 * blocks
    assert (merged[:, 2] ** 2).sum() == pytest.approx(1) and np.allclose(dropped[:, 2], 1 / native)
    assert len(with_redundant(1.0, native, rng)) == 2 * native**2


class RightWithFewTokens:
    spec = ObserverSpec("right with few", CLASSES)

    def observe(self, patches, boxes, mask, *, tokens=False):
        colours = (patches.mean((2, 3)) * mask[..., None]).sum(1)[:, ::-1]
        return Belief(np.where(mask.sum(1, keepdims=True) < 40, colours, -colours))

    def gflops(self, counts):
        return np.zeros(len(counts))


def test_each_sweep_is_paired_with_its_own_first_point(folders, tmp_path):
    flags = "--model", f"{__name__}:RightWithFewTokens", "--experiments", "overlap", "--points", 2
    assert ave("elasticity", "--data", folders, *flags, "--out", tmp_path) == 0
    found = [(float(row["score"]), float(row["minus_start"])) for row in read_csv(tmp_path / "overlap.csv")]
    assert found == [(100, 0), (100, 0), (0, 0), (0, 0), (100, 0), (0, -100)]


def test_overlap_adds_one_glimpse_to_an_unchanged_layout():
    rng = np.random.default_rng(0)
    layouts = {(each.panel, each.x): each.draw(14, rng) for each in overlap(3)}
    assert [len(boxes) for boxes in layouts.values()] == [16, 20, 32, 49, 53, 65, 36, 40, 52]
    for (panel, added), boxes in layouts.items():
        plain = layouts[panel, 0]
        assert_same(boxes[: len(plain)], plain)
        if added:
            glimpse = around(boxes[len(plain) :])
            assert_same(boxes[len(plain) :], split(glimpse, round(added**0.5)), 1e-6)
            corners = plain[:, :2], plain[:, :2] + plain[:, 2:]
            assert ((corners[0] < glimpse[:2] + glimpse[2]) & (corners[1] > glimpse[:2])).all(1).any()


def test_each_backbone_learns_with_cre(colours, tmp_path):
    flags = ("--backbones", ",".join(BACKBONES), "--codes", "cre+pe", "--seeds", 1, "--epochs", 4, "--batch", 16)
    assert ave("embeddings", "--preset", "small", "--data", colours, *flags, "--out", tmp_path) == 0
    assert [(row["score"], row["n"]) for row in read_csv(tmp_path / "results.csv")] == [("100", "15")] * 3


@pytest.mark.parametrize(("backbone", "millions"), [("vit", 86.6), ("t2t", 21.5), ("swin", 28.6)])
def test_the_papers_backbones_have_their_published_sizes(backbone, millions):
    with torch.device("meta"):
        network, _ = build(backbone, "pe", "paper", tuple(map(str, range(1000))))
        if backbone == "t2t":
            assert network.embed_pixels(torch.zeros(196, 16, 16, 3)).shape == (196, 384)
    assert sum(parameter.numel() for parameter in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.01)


def test_the_split_is_60_30_10_and_disjoint(colours):
    from ave_env import open_scenes

    parts = sixty_thirty_ten(open_scenes(colours, "train"), 0)
    assert [len(part) for part in parts] == [90, 45, 15] and len({n for part in parts for n in part.indices}) == 150


@pytest.mark.hub
def test_a_real_convolutional_baseline_is_fed_stitched_images(real_data, tmp_path):
    flags = "--model", "timm/resnet50.a1_in1k", "--experiments", "combined", "--points", 2, "--limit", 16
    assert ave("elasticity", "--data", real_data / "imagenet/val", *flags, "--out", tmp_path) == 0
    plain, perturbed = read_csv(tmp_path / "combined.csv")
    assert plain["model"].startswith("stitched:") and float(plain["score"]) > 60 > 2 * float(perturbed["score"])
