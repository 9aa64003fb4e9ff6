"""A file of each stored format, as a release wrote it. Never rewrite one: add a folder for a new format."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from stable_baselines3 import PPO

from ave_agents import from_sb3, load_agent, make_vec_env
from ave_agents.referee import Referee
from ave_agents.trained import finished_runs
from ave_agents.tuning import Tuning
from ave_env import open_scenes
from ave_env.episodes.setup import Setup
from ave_env.scenes import Collage
from ave_env.scenes.generators.needle import Needle
from ave_scenarios.evaluation import Comparison
from ave_scenarios.reporting import recorded_settings
from ave_scenarios.view.episode_file import load_episode
from ave_scenarios.view.settings import Settings
from elastic_model import load_model, load_observer
from elastic_model.storage import WEIGHTS, read_record
from elastic_model.storage.saving import stored_fingerprint
from helpers import ROOT, assert_same, ave, read_csv

pytestmark = pytest.mark.usefixtures("without_figures")

STORED = ROOT / "tests/formats/1"
THIRD = ROOT / "tests/formats/da21315"
SECOND = ROOT / "tests/formats/54b3367"
EXPECTED = json.loads((STORED / "expected.json").read_text())
TRAINING = "train-model --preset needle --data needle --width 8 --depth 1 --heads 1 --patch-size 2 --native-grid 4 "
TRAINING += "--epochs 1 --epoch-size 8 --batch 4 --device cpu --precision float32"
RELEASED_WEIGHTS = {
    "elastic-vit-b-v1": "add52a25556d9a28",
    "elastic-vit-b-v2": "8025753d4660aa10",
    "elastic-vit-b-coco-v1": "b39eca69dd7319d6",
    "elastic-vit-b-paper-v1": "bb6875fbeae31ed4",
    "needle-vit-v1": "b4b095317781a1cd",
}


def tokens(patch_size):
    patches = (np.arange(4 * patch_size**2 * 3) * 37 % 256).astype(np.uint8).reshape(1, 4, patch_size, patch_size, 3)
    boxes = np.float32([[[0, 0, 1], [0.5, 0.25, 0.25], [0.1, 0.7, 0.05], [0.3, 0.3, 0.5]]])
    return {"patches": patches, "boxes": boxes, "mask": np.ones((1, 4), bool)}


@pytest.mark.parametrize("name", ["model", "head"])
def test_a_model_gives_the_same_logits(name):
    observer = load_observer(STORED / name)
    assert_same(observer.observe(**tokens(observer.spec.patch_size)).logits, EXPECTED[name], 1e-3)


@pytest.mark.hub
def test_the_shipped_adapter_gives_the_same_logits():
    assert_same(load_observer("elastic-vit-b-v1").observe(**tokens(16)).logits[0, :8], EXPECTED["adapter"], 1e-2)


@pytest.mark.parametrize("version", RELEASED_WEIGHTS)
def test_a_versioned_name_keeps_its_weights(version):
    assert stored_fingerprint(read_record(WEIGHTS / version, "model")) == RELEASED_WEIGHTS[version]


def test_an_agent_takes_the_same_action():
    assert_same(load_agent(STORED / "agent").act(tokens(8)), EXPECTED["agent"], 1e-4)


def map_with_a_peak():
    belief = np.full((3, 28, 28), 0.001, np.float32)
    belief[0, 3, 20] = belief[1, 22:26, 4:9] = belief[2, 10:24, 10:24] = 0.9
    return {"map": np.stack([belief, np.full_like(belief, 0.25)], 1), "left": np.full((3, 1), 0.75, np.float32)}


def test_a_map_agent_takes_the_same_actions():
    expected = json.loads((STORED.parent / "2/expected.json").read_text())
    assert_same(load_agent(STORED.parent / "2/agent").act(map_with_a_peak()), expected["agent"], 1e-4)


def test_a_checkpoint_resumes(tmp_path):
    for file in STORED.glob("model/checkpoint*"):
        shutil.copy(file, tmp_path)
    assert ave(*TRAINING.split(), "--lr", 1, "--out", tmp_path) == 2  # so it is read, not passed over
    assert ave(*TRAINING.split(), "--out", tmp_path) == 0
    assert_same(load_model(tmp_path).state_dict(), load_model(STORED / "model").state_dict())


ON_COCO = "--split val --device cpu --precision float32"
CUT_OFF = {
    "train-model": f"{ON_COCO} --preset needle --width 8 --depth 1 --heads 1 --patch-size 2 --native-grid 4 "
    "--epochs 2 --epoch-size 4 --batch 4",
    "adapt": f"{ON_COCO} --steps 2 --batch 2 --rank 1 --blocks 1",
}


@pytest.mark.parametrize(
    ("release", "trainer", "finished"),
    [
        ("2860295", "train-model", "trained"),
        ("54b3367", "train-model", "trained"),
        ("2860295", "adapt", "adapted-from-2860295"),
        ("54b3367", "adapt", "adapted"),
    ],
)
def test_a_run_that_was_cut_off_ends_as_it_would_have(release, trainer, finished, tmp_path):
    """As the second release ended it. The scenes have masks, for which the two stored different fingerprints."""
    out = shutil.copytree(STORED.parent / release / trainer, tmp_path / "out")
    command = trainer, *CUT_OFF[trainer].split(), "--out", out
    if trainer == "adapt":
        command += "--model", STORED / "model"
        assert ave(*command, "--data", STORED.parent / "2/coco", "--split-share", 0.5) == 2
    assert ave(*command, "--data", STORED.parent / "2/coco", "--limit", 3) == 2
    for _ in range(2):  # The second time, this release's own checkpoint is there.
        assert ave(*command, "--data", STORED.parent / "2/coco") == 0
        assert_same(load_model(out).state_dict(), load_model(SECOND / finished).state_dict(), 1e-4)


@pytest.mark.parametrize("release", ["2860295", "54b3367"])
def test_an_agents_run_that_was_cut_off_goes_on(release, tmp_path, capsys):
    out = shutil.copytree(STORED.parent / release / "train-agent", tmp_path / "out")
    flags = "--data needle --device cpu --steps 64 --n-envs 4 --rollout 32 --batch 16"
    assert ave("train-agent", *flags.split(), "--out", out) == 0
    assert capsys.readouterr().out.startswith("step 32:") and load_agent(out).record["step"] == 64


def test_the_second_releases_agent_takes_the_same_action():
    (folder,) = finished_runs(SECOND / "agent").values()
    assert_same(load_agent(folder).act(tokens(8)), json.loads((SECOND / "expected.json").read_text())["agent"], 1e-4)


def test_a_stable_baselines3_file_with_our_extractor_takes_the_same_action():
    policy = from_sb3(PPO.load(SECOND / "ppo.zip", device="cpu"), make_vec_env("AVE/Needle-v0", budget=8))
    expected = np.clip(json.loads((SECOND / "expected.json").read_text())["sb3"], -1, 1)
    assert_same(policy.act(tokens(8)), expected, 1e-4)


def test_a_pack_opens():
    pack = open_scenes(STORED / "pack")
    found = [
        [pack.name(n), pack.label(n), int(pack.image(n, 16).sum()), len(pack.objects(n))] for n in range(len(pack))
    ]
    assert found == EXPECTED["pack"]


@pytest.mark.parametrize("file", ["1/episode.json", "1/trajectories.parquet"])
def test_an_episode_replays(file, tmp_path):
    assert ave("view", "--replay", STORED.parent / file, "--record", tmp_path / "a.gif") == 0
    assert Image.open(tmp_path / "a.gif").n_frames == 3


@pytest.mark.parametrize("stored", [STORED, SECOND / "compare"])
def test_a_run_repeats(stored, tmp_path):
    assert ave("compare", "--repeat", stored / "run.json", "--out", tmp_path) == 0
    for ours, theirs in zip(read_csv(tmp_path / "results.csv"), read_csv(stored / "results.csv"), strict=True):
        assert theirs.items() <= ours.items()


@pytest.mark.parametrize(
    ("stored", "meant"),
    [
        ("collage", Collage("val", 1536, 1 / 12, 2, 0)),
        ("Collage:Sheets=3,size=300", Collage("val", 300, 1 / 12, 2, 3)),
        ("collage:from=needle", open_scenes("collage:from=needle")),
    ],
)
def test_a_run_of_format_1_keeps_the_collage_that_it_was_made_on(stored, meant, tmp_path):
    record = json.loads((STORED / "run.json").read_text())
    record["settings"]["data"] = stored
    for number, expected in ((1, meant), (2, open_scenes(stored))):
        (tmp_path / "run.json").write_text(json.dumps(record | {"format": number}))
        with recorded_settings(tmp_path, "compare", Comparison, ()) as settings:
            assert open_scenes(settings["data"]) == expected


def test_an_episode_of_format_2_keeps_its_collage():
    settings, _ = load_episode(ROOT / "tests/formats/2/episode.json", Settings())
    assert open_scenes(settings.data, "val") == Collage("val", 1536, 1 / 12, 2, 0)


def test_a_tuning_opens(tmp_path, monkeypatch):
    monkeypatch.setenv("AVE_CACHE", str(tmp_path))
    setup = Setup(Needle("val"), load_observer("needle-vit-v1"), 2)
    file = Tuning(setup, Needle()).file
    file.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(STORED / "tuning.json", file)
    assert Tuning(setup, Needle()).get("zoom at 16 tokens", search=None) == 0.5


def assert_plays_as_in_the_third_release(method):
    expected = json.loads((THIRD / "expected.json").read_text())
    with Referee(Setup(Needle("test"), load_observer(method), 2), np.arange(2)) as referee:
        rollout = referee.play(load_agent(method), 16)
    assert_same(rollout.layout.boxes[:, ::4], np.array(expected["boxes"]), 1e-4)
    assert_same(rollout.belief, np.array(expected["logits"]), 1e-3)


def test_a_method_of_the_third_release_plays_as_it_did():
    assert_plays_as_in_the_third_release(THIRD / "method")


def test_the_checkpoint_of_its_recipe_becomes_that_method(tmp_path, capsys):
    out = shutil.copytree(THIRD / "cut-off", tmp_path / "out")
    assert ave("train-method", "--preset", "needle", "--out", out) == 2
    assert f"--model {out / 'steps-12'} and another --out" in capsys.readouterr().err
    assert_plays_as_in_the_third_release(out / "steps-12")
    assert (
        ave("train-method", "--preset", "needle", "--steps", 2, "--model", out / "steps-12", "--out", tmp_path / "on")
        == 0
    )
