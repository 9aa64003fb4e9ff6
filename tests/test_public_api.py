"""What is promised to keep working. Add to these freely; never remove or rename."""

import importlib
import inspect
import json
import runpy
from dataclasses import fields

import pytest

from ave_env.gym.keywords import KEYWORDS
from ave_env.gym.registration import ENVIRONMENTS
from ave_scenarios.cli import COMMANDS, module_of
from helpers import ROOT, ave

pytestmark = pytest.mark.usefixtures("without_figures")

NAMES = {
    "ave_env": "AVEError Belief Depiction Geometry Layout Needle Observer ObserverSpec Perturbation Question Scene "
    "SceneSource Sensed StatefulObserver Task Transition View ViewObserver "
    "action_to_glimpse glimpse_to_action open_scenes sense",
    "ave_env.wrappers": "NoisySensor PyramidActions VectorNoisySensor VectorPyramidActions",
    "elastic_model": "ElasticViT ModelConfig from_timm load_model load_observer make_observer save_model",
    "ave_agents": "Briefing Planner Policy TokenExtractor from_sb3 load_agent make_vec_env "
    "oracle_demonstrations register_policy settings_of",
    "ave_agents.trl": "ZoomTraining",
    "ave_scenarios": "Answered Detection Found Results ask evaluate find",
}
FLAGS = json.loads((ROOT / "tests/promised_flags.json").read_text())
ARGUMENTS = {
    "ave_env.open_scenes": "data split labels unlabelled",
    "ave_env.action_to_glimpse": "actions glimpse_grid geometry",
    "ave_env.glimpse_to_action": "glimpses glimpse_grid geometry",
    "ave_env.Perturbation": "scale shake drop",
    "ave_env.Needle": "split class_count distractors target similarity noise",
    "ave_env.ObserverSpec": "name classes width patch_size scene_size native_grid resampling multi_label fingerprint "
    "min_side glimpse_grid belief_shape",
    "elastic_model.load_observer": "name device precision",
    "elastic_model.make_observer": "model name device precision",
    "ave_env.sense": "images boxes patch_size resampling",
    "ave_scenarios.find": "image words",
    "ave_agents.make_vec_env": "id n_envs seed wrapper",
}


@pytest.mark.parametrize("module", NAMES)
def test_the_public_names(module):
    found = importlib.import_module(module)
    assert found.__all__ == NAMES[module].split() and all(hasattr(found, name) for name in found.__all__)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_public_arguments(name):
    module, attribute = name.split(".")
    promised = ARGUMENTS[name].split()
    assert (
        list(inspect.signature(getattr(importlib.import_module(module), attribute)).parameters)[: len(promised)]
        == promised
    )


def test_the_ids_and_their_keywords():
    assert {
        f"AVE/{name}-v0" for name in ("Photos", "ImageNet", "COCO", "Needle", "Search", "Segment", "Reconstruct")
    } <= set(ENVIRONMENTS)
    promised = (
        "data model budget glimpse_grid observation reward stop resampling device render_mode token_price opening "
    )
    promised += "canvas_size precision fit scene_size patch_size tensors cache_bytes split labels unlabelled "
    promised += "task min_side encoding_bytes opening_grid goal"
    assert set(promised.split()) <= set(KEYWORDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_the_shared_flags(command, capsys):
    with pytest.raises(SystemExit) as stopped:
        ave(command, "--help")
    assert stopped.value.code == 0 and "--out" in capsys.readouterr().out
    settings = module_of(command).Settings
    fixed = {"bench": {"seed", "out"}, "benchmark": {"limit", "out"}, "frontier": {"out"}, "find": {"out"}}
    fixed["ask"] = {"out"}
    shared = fixed.get(command, {"seed", "out", "data", "split", "limit"})
    assert shared <= {field.name for field in fields(settings)}


@pytest.mark.parametrize("command", FLAGS)
def test_every_promised_flag_remains(command):
    settings = module_of(command).Settings
    assert set(FLAGS[command].split()) <= {field.name for field in fields(settings)}


def test_every_benchmark_runs(tmp_path):
    assert ave("bench", "--quick", "--rounds", 1, "--device", "cpu", "--out", tmp_path) == 0
    record = json.loads((tmp_path / "bench.json").read_text())
    assert len({row["benchmark"] for row in record["rows"]}) >= 10 and record["scaling"]
    assert all(row["rate"] > 0 for row in record["rows"])


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/api_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["reference"](), "Run scripts/api_reference.py."
