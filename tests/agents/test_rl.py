import json
import shutil
import signal
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from ave_agents import TokenExtractor, load_agent, make_vec_env
from ave_agents.referee.referee import Referee
from ave_agents.rl import sb3_loop
from ave_agents.rl.algorithms import buffer_size
from ave_agents.rl.settings import AgentSettings
from ave_agents.rl.train import train_agent
from ave_agents.trained import finished_runs
from ave_env import Belief, ObserverSpec, SceneSource
from ave_env.episodes.setup import Setup
from ave_env.geometry.boxes import centres
from ave_env.scenes.derived import Subset, Unlabelled
from ave_env.scenes.opening import open_scenes
from ave_env.support.errors import AVEError
from ave_scenarios import evaluate
from blobs import Blobs, ColourMapper
from elastic_model import load_observer
from elastic_model.runs import Checkpoint, Run
from helpers import ROOT, assert_same, ave, read_csv, trained

pytestmark = pytest.mark.usefixtures("without_figures")

NEEDLE = "AVE/Needle-v0"


def test_the_vec_env_equals_sb3s_own_over_single_environments():
    ours = make_vec_env(NEEDLE, 3, stop=True)
    theirs = DummyVecEnv([lambda: gym.make(NEEDLE, stop=True)] * 3)
    ours.seed(4), theirs.seed(4)
    assert_same(ours.reset(), dict(theirs.reset()))
    for actions in np.random.default_rng(0).uniform(-1, 1, (12, 3, 4)) - [0, 0, 0, 0.6]:
        first = ours.step(actions)
        second = theirs.step(actions)
        for pair in zip(first[:3], second[:3], strict=True):
            assert_same(*pair, 1e-3)
        for row in np.flatnonzero(first[2]):
            assert not first[3][row]["TimeLimit.truncated"]
            for key in ("terminal_observation", "label", "tokens"):
                assert_same(first[3][row][key], second[3][row][key])


@pytest.mark.parametrize(
    ("policy", "observation"), [("MlpPolicy", "features"), ("CnnPolicy", "canvas"), ("MultiInputPolicy", "tokens")]
)
def test_stock_ppo_runs(policy, observation):
    model = PPO(
        policy, make_vec_env(NEEDLE, 4, observation=observation, canvas_size=48), n_steps=8, batch_size=16, n_epochs=1
    )
    assert model.learn(64).num_timesteps == 64 and len(model.ep_info_buffer) == 16


@pytest.mark.parametrize("observation", ["tokens", "token_features"])
def test_the_extractor_ignores_order_and_padding(observation):
    envs = make_vec_env(NEEDLE, 2, seed=0, observation=observation)
    envs.reset()
    seen = {key: torch.tensor(part).float() for key, part in envs.step(np.zeros((2, 3)))[0].items()}
    order = torch.randperm(16, generator=torch.Generator().manual_seed(0))
    extractor = TokenExtractor(envs.observation_space)
    moved = {key: part[:, order] if part.shape[1] == 16 else part for key, part in seen.items()}
    moved["boxes"] = moved["boxes"] + (1 - moved["mask"][..., None]) * 0.3
    assert_same(extractor(seen), extractor(moved), 1e-5)


def test_ppo_clips_the_average_of_the_processes_gradients(monkeypatch):
    def with_a_peer(parameters):
        """Its gradients nearly cancel these."""
        gradients = [each.grad for each in parameters]
        own_norms.append(float(torch.nn.utils.get_total_norm(gradients)))
        for gradient in gradients:
            gradient *= 0.1

    def note_norm(*_):
        applied_norms.append(float(torch.nn.utils.get_total_norm([each.grad for each in model.policy.parameters()])))

    own_norms = []
    applied_norms = []
    monkeypatch.setattr(sb3_loop, "average_gradients", with_a_peer)
    envs = make_vec_env(NEEDLE, 4, observation="features")
    model = PPO("MlpPolicy", envs, n_steps=8, batch_size=4, n_epochs=1, max_grad_norm=0.5, seed=0)
    sb3_loop.average_before_clipping(model)
    model.policy.optimizer.register_step_pre_hook(note_norm)
    model.learn(32)
    assert min(own_norms) > 0.5 and max(applied_norms) == pytest.approx(0.5, abs=1e-4)
    assert_same(applied_norms, np.minimum(0.1 * np.array(own_norms), 0.5), 1e-4)


def test_the_replay_buffer_stays_under_2_gb():
    envs = make_vec_env("AVE/Photos-v0", 2, model=None, budget=48)
    size = buffer_size(envs, AgentSettings("sac", steps=10**7))
    assert 1.5e9 < size * 2 * 48 * (768 + 13) < 2e9


class Beacon(SceneSource):
    """One quadrant is red. Its label is known only to an observer that looks at that quadrant alone."""

    generated = True
    classes = ("here", "elsewhere")

    def __len__(self):
        return 400

    def image(self, index, size):
        pixels = np.full((16, 16, 3), 110, np.uint8)
        row, column = divmod(index // 10 % 4, 2)
        pixels[8 * row : 8 * row + 8, 8 * column : 8 * column + 8] = (200, 60, 60)
        return pixels

    def label(self, index):
        return 0


class RednessObserver:
    spec = ObserverSpec("redness", Beacon.classes, patch_size=4, scene_size=16, fingerprint="redness")

    def observe(self, patches, boxes, mask, *, tokens=False):
        redness = (patches[:, 4:, ..., 0] > 150).mean((1, 2, 3)) if patches.shape[1] > 4 else np.zeros(len(mask))
        return Belief(np.stack([2 * redness - 1.2, np.zeros(len(mask))], axis=1).astype(np.float32))

    def gflops(self, counts):
        return 0 * counts


@pytest.mark.parametrize(("algorithm", "steps"), [("ppo", 3000), ("sac", 3000)])
def test_each_algorithm_learns_where_to_look(tmp_path, algorithm, steps):
    sizes = {"n_envs": 32, "rollout": 256, "batch": 64, "reuse": 4, "lr": 0.01}
    trained(AgentSettings(algorithm, tmp_path, budget=8, steps=steps, **sizes), Beacon(), RednessObserver())
    with Referee(Setup(Beacon(), RednessObserver(), 4), np.arange(0, 40, 10)) as referee:
        assert (referee.play(load_agent(tmp_path), 8).belief[:, 0] > 0).all()


def test_an_agent_resumes_competes_and_refuses_another_model(folders, model_path, tmp_path, capsys, monkeypatch):
    flags = "--data", folders, "--model", model_path
    training = ("train-agent", *flags, "--steps", 96, "--n-envs", 4, "--rollout", 32, "--batch", 16, "--tune-every", 32)
    training += ("--observation", "token_features", "--stop", "--token-price", 0.01, "--out", tmp_path / "agent")
    save = Checkpoint.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "save", lambda self, step, record: save(self, step, record) if step < 64 else 1 / 0)
        ave(*training)
    capsys.readouterr()
    assert ave(*training) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("step 32:") and list(tmp_path.glob("agent/logs/events.*"))
    assert json.loads((tmp_path / "agent/checkpoint.json").read_text())["step"] == 96

    scoring = (
        "--policies",
        f"{tmp_path / 'agent'},shuffled:{tmp_path / 'agent'}",
        "--budgets",
        24,
        "--out",
        tmp_path / "c",
    )
    assert ave("compare", *flags, *scoring, "--allow-seen") == 0
    own, shuffled = read_csv(tmp_path / "c/results.csv")
    assert own["tokens"] == shuffled["tokens"] and float(own["gflops"]) > 0
    assert ave("compare", "--data", "needle", "--model", "needle-vit", *scoring) == 2
    assert f"was trained with the model {model_path}, not with needle-vit" in capsys.readouterr().err


def test_the_shipped_needle_agents_lead_every_blind_rival(tmp_path):
    flags = "--limit", 100, "--policies", "ppo,sac,grid,shuffled", "--budgets", 16, "--out", tmp_path
    assert ave("compare", "--data", "needle", *flags) == 0
    ppo, sac, *rivals = (float(row["score"]) for row in read_csv(tmp_path / "results.csv"))
    assert min(ppo, sac) >= 90 and max(rivals) < 40


class Lopsided(Beacon):
    """The red patch is a little to the left of the middle, or to the right."""

    def image(self, index, size):
        pixels = np.full((16, 16, 3), 110, np.uint8)
        left = 2 + 4 * (index // 10 % 2)
        pixels[4:12, left : left + 8] = (200, 60, 60)
        return pixels


class SharpRednessObserver(RednessObserver):
    def observe(self, patches, boxes, mask, *, tokens=False):
        return Belief(8 * super().observe(patches, boxes, mask).logits - np.float32([6, 0]))


def test_imitation_alone_learns_to_move_towards_the_subject(tmp_path):
    sizes = {"steps": 32, "n_envs": 16, "rollout": 32, "batch": 16, "lr": 0.0}
    trained(AgentSettings("ppo", tmp_path, budget=8, imitate=1500, **sizes), Lopsided(), SharpRednessObserver())
    load_agent(tmp_path / "before-rl").save(str(tmp_path / "copy"))
    agent = load_agent(tmp_path / "copy")
    with Referee(Setup(Lopsided(), RednessObserver(), 2), np.array([0, 10])) as referee:
        boxes = referee.play(agent, 48).layout.boxes
        assert_same(referee.play(load_agent(tmp_path), 48).layout.boxes, boxes)  # PPO starts from this very agent
    left, right = centres(boxes[:, 4:8]).mean(1)[:, 0]
    assert left < 0.49 and right > 0.51
    assert len(np.unique(boxes[0].round(2), axis=0)) > 40  # Past its own budget, it still looks at new places.


def test_crops_of_an_unlabelled_scene_share_one_full_view(tmp_path):
    class Counting(RednessObserver):
        full_views = 0

        def observe(self, patches, boxes, mask, *, tokens=False):
            self.full_views += len(mask) * (mask.shape[1] > 8)
            return super().observe(patches, boxes, mask)

    observer = Counting()
    scenes = Unlabelled([Subset(Beacon(), np.arange(0, 40, 10))])
    sizes = {"steps": 256, "n_envs": 16, "rollout": 128, "batch": 64}
    trained(AgentSettings("ppo", tmp_path, budget=8, **sizes), scenes, observer)
    assert observer.full_views == 4


SMALL = {"n_envs": 4, "rollout": 32, "batch": 16, "steps": 32}


@pytest.mark.parametrize("change", [{"resampling": "area"}, {"fit": "pad"}, {"min_side": 1 / 16}])
def test_a_run_resumes_only_with_its_own_sensing(folders, observer, tmp_path, change):
    settings = AgentSettings(out=tmp_path, **SMALL)
    trained(settings, open_scenes(folders), observer)
    saved = (tmp_path / "agent.json").read_text()
    with pytest.raises(AVEError, match=f"with --{next(iter(change)).replace('_', '-')} "):
        trained(settings, open_scenes(folders), observer, **change)
    assert (tmp_path / "agent.json").read_text() == saved


def test_ctrl_c_saves_the_run(folders, observer, tmp_path, monkeypatch):
    reached = Run.reached

    def interrupt(run, step):
        if step == 40:
            signal.raise_signal(signal.SIGINT)
        reached(run, step)

    monkeypatch.setattr(Run, "reached", interrupt)
    with pytest.raises(KeyboardInterrupt):
        trained(AgentSettings(out=tmp_path, **SMALL | {"steps": 999}), open_scenes(folders), observer)
    assert json.loads((tmp_path / "checkpoint.json").read_text())["step"] == 40 and load_agent(tmp_path)
    with pytest.raises(AVEError, match="stopped at step 40 of 999"):
        finished_runs(tmp_path)
    record = json.loads((tmp_path / "agent.json").read_text())
    del record["step"]  # as earlier releases wrote it
    (tmp_path / "agent.json").write_text(json.dumps(record | {"format": 2}))
    with pytest.raises(AVEError, match="stopped at step 40 of 999"):
        finished_runs(tmp_path)


@pytest.mark.parametrize("algorithm", ["ppo", "supervised"])
def test_a_finished_run_goes_on_with_more_steps_and_keeps_the_earlier_agent(tmp_path, algorithm):
    sizes = SMALL if algorithm == "ppo" else {"n_envs": 4, "steps": 32}
    settings = AgentSettings(algorithm, tmp_path, **sizes)
    scenes = Subset(open_scenes("needle", "train"), np.arange(40))
    observer = load_observer("needle-vit")
    short = trained(settings, scenes, observer).network.state_dict()
    longer = trained(replace(settings, steps=64), scenes, observer).network.state_dict()
    assert any((short[name] != longer[name]).any() for name in short)
    assert_same(load_agent(tmp_path / "steps-32").network.state_dict(), short)
    assert finished_runs(tmp_path) == {None: tmp_path} and load_agent(tmp_path).record["step"] == 64
    with pytest.raises(AVEError, match="--steps 64, not 32"):
        trained(settings, scenes, observer)
    shutil.move(tmp_path / "steps-32", alone := tmp_path / "alone")
    with pytest.raises(AVEError, match="no checkpoint to go on from"):
        trained(replace(settings, out=alone), scenes, observer)


def test_an_agent_saved_under_a_shipped_name_is_offered_by_its_path(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = "--data needle --limit 20 --algorithm supervised --steps 4 --n-envs 4 --out ppo"
    assert ave("train-agent", *flags.split()) == 0
    assert capsys.readouterr().out.endswith("Use it with --policies ./ppo\n")


def test_a_stored_dqn_agent_still_plays():
    """As it did in the last release that could train one."""
    outcomes = evaluate("needle", policies=ROOT / "tests/agents/dqn", budgets=16, limit=8).outcomes
    expected = [0.1071, 0.1091, 0.1054, 0.11, 0.1085, 0.1079, 0.4231, 0.1113]
    assert_same([row["confidence"] for row in outcomes], expected, 2e-4)


def test_seeds_that_were_cut_off_are_not_a_method(folders, model_path, tmp_path, monkeypatch):
    from ave_scenarios import train_agent as command

    def first_seed_alone(settings, *given, **keywords):
        return train_agent(settings, *given, **keywords) if settings.seed == 0 else 1 / 0

    training = "train-agent", "--data", folders, "--model", model_path, "--seeds", 2, "--out", tmp_path
    training += "--n-envs", 4, "--rollout", 32, "--batch", 16, "--steps"
    for steps in (32, 64):  # and then while they are extended
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(command, "train_agent", first_seed_alone)
            ave(*training, steps)
        with pytest.raises(AVEError, match="stopped before seed 1"):
            finished_runs(tmp_path)
        assert ave(*training, steps) == 0
        assert list(finished_runs(tmp_path)) == ["seed-0", "seed-1"]


def test_an_agents_network_is_charged_at_the_budget_played(tmp_path):
    def charged(training_budget):
        settings = AgentSettings(out=tmp_path / str(training_budget), budget=training_budget, **SMALL)
        agent = trained(settings, Beacon(), RednessObserver())
        with Referee(Setup(Beacon(), RednessObserver(), 1), np.arange(1)) as referee:
            return referee.play(agent, 32).gflops[0]

    assert charged(8) == charged(32) > 0


def test_held_out_scenes_are_scored_a_batch_at_a_time(tmp_path, capsys):
    class Measuring(RednessObserver):
        most = 0

        def observe(self, patches, boxes, mask, *, tokens=False):
            self.most = max(self.most, len(mask))
            return super().observe(patches, boxes, mask)

    trained(AgentSettings(out=tmp_path, budget=8, **SMALL), Beacon(), observer := Measuring())
    assert observer.most == 32 and "on 40 held-out episodes" in capsys.readouterr().out


class Misleading(ColourMapper):
    """It is blind in glimpses of half the scene's side, which are the ones that `greedy` likes best."""

    def encode(self, patches, boxes, mask):
        return np.where(np.isclose(boxes[..., 2:], 1 / 8), -4, super().encode(patches, boxes, mask))


def test_a_map_agent_starts_as_greedy_and_learns_what_greedy_cannot(tmp_path):
    def hits(policy):
        run = {"task": "search", "model": Misleading(), "policies": policy, "budgets": 32, "glimpse_grid": 4}
        return evaluate(Subset(Blobs(400, side=7), np.arange(300, 400)), **run).rows[0]["score"]

    sizes = {"budget": 32, "glimpse_grid": 4, "n_envs": 32, "rollout": 256, "batch": 64, "lr": 0.01, "min_crop": 1}
    for name, steps in (("untrained", {"steps": 1, "lr": 0}), ("trained", {"steps": 1500})):
        trained(AgentSettings(out=tmp_path / name, **sizes | steps), Blobs(300, side=7), Misleading(), task="search")
    assert hits(tmp_path / "untrained") == pytest.approx(hits("greedy"), abs=3)
    assert hits(tmp_path / "trained") > hits("greedy") + 5
    with pytest.raises(AVEError, match="reads the map of a task scored by hit"):
        evaluate(Blobs(), task="segment", model=Misleading(), policies=tmp_path / "trained")


def test_an_agent_trains_and_plays_with_its_models_wide_opening(tmp_path):
    observer = ColourMapper()
    observer.spec = replace(observer.spec, glimpse_grid=2, opening_grid=4)

    def first_sides(tokens, **given):
        out = tmp_path / str(given)
        trained(AgentSettings(out=out, **SMALL, **given), Blobs(), observer, task="search")
        with Referee(Setup(Blobs(), observer, 1, task="search"), np.arange(1)) as referee:
            return set(referee.play(load_agent(out), tokens).layout.boxes[0, :4, 2].round(3).tolist())

    assert first_sides(24) == {0.25}
    assert first_sides(8) == {0.5}  # It narrows, to leave room for a glimpse.
    assert first_sides(40, opening_grid=2) == {0.5}
    assert first_sides(72, opening_grid=8, budget=72) == {0.125}


def test_a_supervised_agent_learns_from_boxes_to_look_at_the_needle(tmp_path, monkeypatch):
    monkeypatch.setattr("ave_agents.rl.train.HELD_OUT_SCENES", 8)  # It is judged below.
    command = "train-agent", "--data", "needle", "--algorithm", "supervised", "--out", tmp_path
    assert ave(*command, "--steps", 2400, "--n-envs", 16) == 0
    own, shuffled = evaluate("needle", policies=[tmp_path, f"shuffled:{tmp_path}"], budgets=16, limit=60).rows
    assert own["score"] > 70 and shuffled["score"] < 30


def test_a_supervised_agent_needs_boxes_and_takes_no_setting_of_rl(tmp_path):
    with pytest.raises(AVEError, match="--gamma is for RL"):
        AgentSettings("supervised", gamma=1)
    with pytest.raises(AVEError, match="these scenes have none"):
        trained(AgentSettings("supervised", tmp_path, budget=8), Beacon(), RednessObserver())
