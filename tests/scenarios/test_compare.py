import json
import shutil
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ave_agents.referee.referee import Referee
from ave_scenarios import evaluate
from ave_scenarios.evaluation.results import Results
from ave_scenarios.evaluation.runner import split_scenes
from ave_scenarios.reporting.tables import as_latex, as_markdown, without_folders
from elastic_model import save_model
from helpers import ROOT, TORCHRUN, ave, noise, python, read_csv, save, tiny_model

pytestmark = pytest.mark.usefixtures("without_figures")

COLUMNS = ["model", "policy", "budget", "tokens", "gflops", "privileged", "metric", "score", "ci_low", "ci_high", "n"]


@pytest.fixture
def command(folders, model_path):
    return (
        "compare",
        "--data",
        folders,
        "--model",
        model_path,
        "--policies",
        "grid,edge,random",
        "--budgets",
        "7,16",
        "--batch",
        4,
    )


@pytest.fixture
def plays(monkeypatch):
    """The scenes of each batch that is really played."""
    played = []
    begin = Referee.__init__
    monkeypatch.setattr(
        Referee,
        "__init__",
        lambda self, setup, indices, *rest, **more: (
            played.append(indices) or begin(self, setup, indices, *rest, **more)
        ),
    )
    return played


@given(st.integers(1, 500), st.integers(1, 40))
def test_batches_visit_each_scene_exactly_once(count, size):
    parts = split_scenes(np.arange(count), size)
    assert (
        sorted(np.concatenate(parts)) == list(range(count))
        and 0 < min(map(len, parts)) <= max(map(len, parts)) <= size + 1
    )


@pytest.mark.draws
def test_compare_writes_the_contracts_table_and_pictures(command, tmp_path, capsys):
    assert ave(*command, "--out", tmp_path) == 0
    rows = read_csv(tmp_path / "results.csv")
    scenes = read_csv(tmp_path / "scenes.csv")
    assert list(rows[0])[:11] == COLUMNS and {"glimpse_grid", "resampling", "precision"} < set(rows[0])
    assert [(row["policy"], row["tokens"], row["privileged"]) for row in rows[::2]] == [
        ("grid", "4", "False"), ("edge", "7", "True"), ("random", "4", "False"),
    ]  # fmt: skip
    for row in rows:
        own = [scene for scene in scenes if (scene["policy"], scene["budget"]) == (row["policy"], row["budget"])]
        assert len({scene["scene"] for scene in own}) == len(own) == int(row["n"]) == 12
        assert float(row["score"]) == pytest.approx(100 * np.mean([s["truth"] == s["answer"] for s in own]), abs=1e-3)
    assert "edge (privileged)" in capsys.readouterr().out and len(read_csv(tmp_path / "differences.csv")) == 6
    assert all(np.asarray(Image.open(tmp_path / name)).std() > 5 for name in ("accuracy.png", "gallery.png"))


def test_a_cut_off_run_resumes_but_never_reuses_other_settings(command, folders, tmp_path, plays, monkeypatch):
    data = shutil.copytree(folders, tmp_path / "data")
    command = *command, "--data", data, "--out", tmp_path / "out"
    monkeypatch.setattr(Results, "_write", lambda self, _: results.append(self.rows))
    results = []
    play = Referee.play
    with monkeypatch.context() as patch:
        patch.setattr(
            Referee, "play", lambda *given: signal.raise_signal(signal.SIGINT) if len(plays) == 3 else play(*given)
        )
        assert ave(*command) == 130
    plays.clear()
    assert ave(*command) == 0 and len(plays) == 1
    assert ave(*command, "--out", tmp_path / "fresh") == 0 and results[0] == results[1]

    save_model(tiny_model(seed=5), tmp_path / "other")
    changes = [("--seed", 1), ("--model", tmp_path / "other"), ("--resampling", "area"), ("--glimpse-grid", 1)]
    for change in (*changes, ("--precision", "bfloat16"), ("--fit", "pad"), ("--unlabelled",), ()):
        if not change:
            save(data / "red/red0.png", noise())
        plays.clear()
        assert ave(*command, *change) == 0 and len(plays) == 3, change


UNDER_TORCHRUN = """
import json, os, sys
from ave_env import AVEError
from ave_scenarios import evaluate
from ave_scenarios.cli import run

rank = int(os.environ["RANK"])
found = {"alone": evaluate("needle", policies=["ppo", "grid"][rank], budgets=16, limit=12).rows[0]["score"]}
for name, own in {"limit": [8, 6], "policies": ["grid", "central"], "budgets": [4, 16], "fit": ["crop", "pad"]}.items():
    try:
        evaluate(sys.argv[3], model=sys.argv[5], share=True, **{"policies": "grid", "budgets": 4, name: own[rank]})
    except AVEError as error:
        found[name] = str(error)
found["status"] = run(sys.argv[1:])
json.dump(found, open(f"{sys.argv[-1]}-{rank}.json", "w"))
"""


def test_processes_share_only_when_asked_and_alike_and_then_give_the_results_of_one(command, tmp_path):
    (script := tmp_path / "script.py").write_text(UNDER_TORCHRUN)
    python(*TORCHRUN, script, *command, "--out", tmp_path / "two")
    assert ave(*command, "--out", tmp_path / "one") == 0
    assert (tmp_path / "one/scenes.csv").read_text() == (tmp_path / "two/scenes.csv").read_text()
    first, second = (json.loads((tmp_path / f"two-{rank}.json").read_text()) for rank in "01")
    assert first.pop("alone") == 100 and second.pop("alone") < 50 and first == second
    causes = {"limit": "number of scenes", "policies": "policy", "budgets": "budget", "fit": "model's settings"}
    for name, cause in causes.items():
        assert f"differ in the {cause}" in first[name]


def test_a_corrupt_image_stops_the_run_or_is_skipped_and_listed(command, folders, tmp_path, capsys):
    data = shutil.copytree(folders, tmp_path / "data")
    (data / "green/green1.png").write_bytes(b"not an image")
    command = *command, "--data", data, "--out", tmp_path / "out"
    assert ave(*command) == 2 and "green1.png" in capsys.readouterr().err
    assert ave(*command, "--skip-broken") == 0 and "green/green1.png" in capsys.readouterr().out
    assert {row["n"] for row in read_csv(tmp_path / "out/results.csv")} == {"11"}
    assert json.loads((tmp_path / "out/run.json").read_text())["skipped"] == ["green/green1.png"]
    assert ave(*command) == 2


def test_names_replace_the_policies_own(command, tmp_path, capsys):
    assert ave(*command, "--policies", "grid,edge", "--names", "Plain grid, Ours", "--out", tmp_path) == 0
    rows = {(row["policy"], row["privileged"]) for row in read_csv(tmp_path / "results.csv")}
    assert rows == {("Plain grid", "False"), ("Ours", "True")}
    assert ave(*command, "--policies", "grid,edge", "--names", "Ours,Ours", "--out", tmp_path) == 2
    assert "2 different names" in capsys.readouterr().err


@pytest.mark.draws
def test_what_is_passed_on_holds_no_absolute_path(folders, tmp_path):
    home = tmp_path / "private name"
    data = shutil.copytree(folders, home / "photos")
    for seed, name in enumerate("ab"):
        save_model(tiny_model(seed=seed), home / name / "model")
    flags = "--model", f"{home}/a/model,{home}/b/model", "--policies", "grid", "--budgets", 4, "--limit", 2
    assert ave("compare", "--data", data, *flags, "--out", home / "out") == 0
    for file in ("report.html", "results.md", "results.tex", "accuracy.svg"):
        text = (home / "out" / file).read_text()
        assert "private" not in text and tmp_path.name not in text and "a/model" in text and "b/model" in text
    assert "from photos. Using 2 of them" in (home / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("from /home/me/val, and /mnt/x/", "from val, and x/"),
        ("collage:from=/home/me/cifar,size=1/2", "collage:from=cifar,size=1/2"),
        (r"in C:\Users\me\val and \\host\me\train", "in val and train"),
        ("hf-hub:owner/name runs/a https://example.org/a/b 1 / 2", None),
    ],
)
def test_only_the_folders_of_absolute_paths_are_cut(text, shared):
    assert without_folders(text) == (shared or text)


def test_a_record_keeps_the_meaning_of_a_name_that_is_now_also_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("agent", "ppo"):
        shutil.copytree(ROOT / "tests/formats/1/agent", name)
    record = json.loads((ROOT / "tests/formats/1/run.json").read_text())
    record["settings"]["policies"] = "agent,ppo"
    (tmp_path / "run.json").write_text(json.dumps(record))
    meant = evaluate("needle", policies="./agent,builtin:ppo", budgets=16, limit=20).rows
    repeated = [(row["policy"], row["score"]) for row in evaluate(repeat="run.json").rows]
    assert repeated == [("agent", meant[0]["score"]), ("ppo", 100)] and meant[0]["score"] < 100


def test_a_judge_scores_the_same_boxes(command, tmp_path):
    save_model(tiny_model(seed=5, patch_size=4), judge := tmp_path / "judge")
    assert ave(*command, "--judge", judge, "--out", tmp_path / "judged") == 0
    assert ave(*command, "--model", judge, "--out", tmp_path / "direct") == 0
    judged, direct = (read_csv(tmp_path / name / "scenes.csv") for name in ("judged", "direct"))
    assert [row["confidence"] for row in judged[len(direct) :]] == [row["confidence"] for row in direct]


def test_a_run_repeats_from_its_record_but_a_record_runs_no_code(command, tmp_path, capsys):
    assert ave(*command, "--seed", 3, "--limit", 7, "--out", tmp_path / "first") == 0
    record = tmp_path / "first/run.json"
    assert ave("compare", "--repeat", record) == 0
    assert (tmp_path / "first/scenes.csv").read_text() == (tmp_path / "first-repeat/scenes.csv").read_text()
    record.write_text(record.read_text().replace("grid,edge", "grid,shuffled:this:s"))
    assert ave("compare", "--repeat", record) == 2 and "may not run" in capsys.readouterr().err


@pytest.mark.draws
def test_users_names_stay_text(tmp_path):
    classes = ("=1+1", "<script>&", "_50%$x$")
    for index, name in enumerate(classes * 4):
        save(tmp_path / "data" / name / f"@{index}<b>.png", noise(seed=index))
    save_model(tiny_model(classes), model := tmp_path / "m_<i>&%")
    assert (
        ave(
            "compare",
            "--data",
            tmp_path / "data",
            "--model",
            model,
            "--policies",
            "grid,random",
            "--budgets",
            4,
            "--out",
            tmp_path,
        )
        == 0
    )
    assert {row["truth"] for row in read_csv(tmp_path / "scenes.csv")} == {"'=1+1", *classes[1:]}
    page = (tmp_path / "report.html").read_text()
    assert "m_&lt;i&gt;&amp;%" in page and "&lt;b&gt;.png" in page and "<script" not in page and "<i>" not in page
    assert r"a\_\textless{}\&\%\textbackslash{}" in as_latex([{"x": "a_<&%\\"}], "")
    assert r"a\_\<\&\|" in as_markdown([{"x": "a_<&|"}], "")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--budgets", "16,x"), "whole number"),
        (("--budgets", 2), "can't pay for one 2×2 glimpse"),
        (("--policies", "egde"), "Did you mean 'edge'"),
        (("--policies", "zoom"), "--tune-on"),
        (("--limit", 0), "limit must be"),
        (("--data", "needle"), "ave transfer"),
        (("--out", "/dev/null/x"), "Can't write"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(command, tmp_path, capsys, flags, cause):
    assert ave(*command, "--out", tmp_path, *flags) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message


@pytest.mark.hub
def test_the_default_models_rivals_come_tuned_for_every_default_budget(tmp_path):
    assert ave("compare", "--limit", 2, "--policies", "zoom,fixed,shuffled", "--out", tmp_path) == 0
    tokens = {(row["policy"], int(row["tokens"])) for row in read_csv(tmp_path / "results.csv")}
    assert {("zoom", 16), ("zoom", 25), ("zoom", 49)} < tokens
    assert {("fixed", 16), ("fixed", 24), ("fixed", 48)} < tokens
    assert len(tokens) == 9


@pytest.mark.hub
def test_with_no_arguments_it_scores_the_samples_by_agreement(tmp_path, capsys):
    assert ave("compare", "--limit", 3, "--budgets", 25, "--out", tmp_path) == 0
    rows = read_csv(tmp_path / "results.csv")
    printed = capsys.readouterr().out
    assert {(row["model"], row["metric"]) for row in rows} == {("elastic-vit-b", "agreement")}
    assert [row["policy"] for row in rows] == ["grid", "central", "edge", "ppo"]
    assert "small sample" in printed and "--data" in printed and "not the paper's" in printed


@pytest.mark.hub
def test_the_shipped_models_see_real_scenes(real_data, tmp_path):
    for data, budget, least in (("imagenet/val", 25, 35), ("coco/val2017", 25, 30)):
        flags = "--policies", "grid", "--budgets", budget, "--limit", 40, "--out", tmp_path
        assert ave("compare", "--data", real_data / data, *flags) == 0
        assert float(read_csv(tmp_path / "results.csv")[0]["score"]) > least
