"""Commands under torchrun, with two processes on loopback."""

import json
import os
import socket
from types import SimpleNamespace

import psutil
import pytest
from torch.distributed import HashStore

from ave_agents import load_agent
from ave_env.support import processes
from elastic_model import load_model
from elastic_model.storage import load_bundle
from helpers import TORCHRUN, assert_same, ave, class_folders, python, start
from model.test_mapper import QUICK, write_squares
from model.test_training import FLAGS

PPO = "train-agent --data needle --limit 40 --n-envs 4 --rollout 32 --batch 16 --tune-every 64 --device cpu"
EACH_IN_TURN = """
import contextlib, io, json, os, sys
from ave_env.support import gathered, process_count, weights_hash, with_peers

rank = os.environ["RANK"]
assert process_count() == 1
with with_peers():
    assert gathered(rank) == ["0", "1"]
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        os._exit(1)

from ave_scenarios.cli import run
from torch.optim.optimizer import register_optimizer_step_post_hook
import torch

def remember(optimizer, *_):
    weights[name] = weights_hash(torch.nn.ParameterList(p for g in optimizer.param_groups for p in g["params"]))

weights = {}
register_optimizer_step_post_hook(remember)
endings = {}
with with_peers():  # so that a refusal doesn't end the other process
    for name, command in json.loads(sys.argv[1]).items():
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            status = run([word.replace("{rank}", rank) for word in command])
        endings[name] = status and errors.getvalue()
json.dump([endings, weights], open(f"{sys.argv[2]}/rank-{rank}.json", "w"))
"""
TRAINED = ["ppo", "ppo resumed", "seeds", "method", "adapt", "head", "mapper", "model"]


@pytest.fixture(scope="module")
def job(folders, model_path, tmp_path_factory):
    """One job runs every command in turn, as starting processes is slow. It dies once, and torchrun restarts it."""
    root = tmp_path_factory.mktemp("job")
    given = f"--data {folders} --model {model_path} --device cpu --precision float32"
    squares = write_squares(root / "squares", outlines=False, count=12)
    for name, count in (("data-0", 5), ("data-1", 4), ("twelve", 12)):
        class_folders(root / name, count)
    one_step = "--batch 20 --epochs 1 --finetune-epochs 0 --layer-scale 1 --tokens 3 9 --micro-batch 4"
    commands = {
        "ppo": f"{PPO} --steps 128 --stop --token-price 0.01",
        "seeds": "train-agent --data needle --limit 40 --algorithm supervised --steps 8 --n-envs 4 --seeds 2",
        "method": f"train-method --preset needle {given} --steps 6 --batch 8",
        "adapt": f"adapt {given} --steps 2 --batch 2 --rank 2",
        "head": f"transfer {given} --budgets 16",
        "mapper": f"transfer --task search {given} --data {squares} {' '.join(map(str, QUICK))}",
        "model": f"train-model --data {root / 'twelve'} {' '.join(map(str, FLAGS))} {one_step}",
        "pack": f"pack --data {folders}",
        "one seed": "train-agent --data needle --algorithm sac",
    }
    for trainer in ("train-agent", "train-model", "adapt", "transfer"):
        commands[f"{trainer} on other data"] = f"{trainer} {given} --data {root}/data-{{rank}}"
        commands[f"{trainer} at another rate"] = f"{trainer} {given} --lr 0.{{rank}}1"
    lines = {name: [*command.split(), "--out", str(root / name)] for name, command in commands.items()}
    lines["ppo resumed"] = [*lines["ppo"], "--steps", "192"]
    (script := root / "each.py").write_text(EACH_IN_TURN)
    output = python(*TORCHRUN, "--max-restarts", 1, script, json.dumps(lines), root)
    endings, weights = zip(*(json.loads((root / f"rank-{n}.json").read_text()) for n in "01"), strict=True)
    return SimpleNamespace(root=root, lines=lines, output=output, endings=endings, weights=weights)


def test_every_trainer_ends_with_the_same_weights_everywhere(job):
    assert [each[name] for each in job.endings for name in TRAINED] == [0] * 2 * len(TRAINED), job.output
    first, second = job.weights
    assert [name for name in second if first[name] != second[name]] == ["seeds"] and len(second) >= 6
    assert job.output.count("Saved the agent") == 3
    assert [load_agent(job.root / name).record["step"] for name in ("ppo/steps-128", "ppo")] == [128, 192]
    assert load_agent(job.root / "seeds/seed-1").record["seeds"]
    assert "torchrun --nproc-per-node 2 -m ave_scenarios train-agent" in (job.root / "ppo/README.md").read_text()


def test_two_processes_fit_the_head_of_one(job, tmp_path):
    assert ave(*job.lines["head"], "--out", tmp_path) == 0
    assert_same(load_model(job.root / "head").state_dict(), load_model(tmp_path).state_dict(), 1e-5)


def test_two_processes_compute_the_gradients_of_one(job, tmp_path):
    """After one step, Adam's first moment is a tenth of the gradient."""
    assert ave(*job.lines["model"], "--micro-batch", 20, "--out", tmp_path) == 0
    one, two = (load_bundle(folder, "checkpoint") for folder in (tmp_path, job.root / "model"))
    gradients = [name for name in one.tensors if name.endswith("exp_avg")]
    assert one.record["step"] == 1 and sum(one.tensors[name].norm() for name in gradients) > 0.01
    for name in gradients:
        assert_same(one.tensors[name], two.tensors[name], 1e-7)


def test_work_that_cannot_be_shared_is_refused(job):
    for endings in job.endings:
        assert "can't share its work" in endings["pack"] and "--seeds 2 or more" in endings["one seed"]


@pytest.mark.parametrize("trainer", ["train-agent", "train-model", "adapt", "transfer"])
def test_processes_that_differ_are_refused(job, trainer):
    for endings in job.endings:
        assert "number of scenes: process 0 has 15, and process 1 has 12" in endings[f"{trainer} on other data"]
        assert "--lr: process 0 has 0.01, and process 1 has 0.11" in endings[f"{trainer} at another rate"]


@pytest.mark.parametrize("name", ["ppo resumed", "adapt", "method"])
def test_a_run_whose_result_depends_on_the_processes_resumes_only_with_as_many(job, name, capsys):
    assert ave(*job.lines[name]) == 2
    assert "number of processes is 2, not 1" in capsys.readouterr().err


def test_train_model_resumes_with_any_number_of_processes(job):
    assert ave(*job.lines["model"]) == 0


@pytest.mark.parametrize("size", ["2", "two", "0"])
def test_a_world_size_with_no_launcher_is_named(size, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("WORLD_SIZE", size)
    assert ave("compare", "--data", "needle", "--out", tmp_path) == 2
    assert "WORLD_SIZE" in capsys.readouterr().err


@pytest.mark.parametrize(("peer", "expected"), [("192.0.2.7", "fabric"), ("127.0.0.1", None)])
def test_the_first_machine_listens_where_its_peers_can_reach_it(peer, expected, monkeypatch):
    """Its own name resolves to loopback. The routes are made up, and no socket is opened."""
    routes = {"first": "127.0.0.1", "192.0.2.7": "192.0.2.1"}
    interfaces = {"lo": "127.0.0.1", "office": "198.51.100.1", "fabric": "192.0.2.1"}
    monkeypatch.setenv("MASTER_ADDR", "first")
    monkeypatch.setattr(processes, "_own_address_towards", routes.get)
    monkeypatch.setattr(
        psutil, "net_if_addrs", lambda: {k: [SimpleNamespace(address=v)] for k, v in interfaces.items()}
    )
    store = HashStore()
    store.set("address/1", peer)
    assert processes._interface_to_peers(store, 0, 2) == expected


def test_processes_share_the_machines_cores(monkeypatch):
    from ave_scenarios.cli import _share_cores

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(48), raising=False)
    for given, expected in (("1", "12"), ("3", "3")):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
        monkeypatch.setenv("OMP_NUM_THREADS", given)
        _share_cores()
        assert os.environ["OMP_NUM_THREADS"] == expected


WAITING = """
import time
from ave_env.support import with_peers
with with_peers():
    print("joined", flush=True)
    time.sleep(300)
"""


def test_when_a_peer_is_killed_the_other_says_so():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
    meeting["GLOO_SOCKET_IFNAME"] = "lo"
    first, second = (start("-c", WAITING, env=meeting | {"RANK": rank}) for rank in "01")
    try:
        assert "joined\n" in first.stdout and "joined\n" in second.stdout
        second.kill()
        output = first.stdout.read()
    finally:
        second.kill()
        second.communicate()
        first.communicate(timeout=120)
    assert first.returncode == 2 and "another process of this run has died" in output and "Traceback" not in output
