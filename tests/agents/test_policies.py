"""Laws that hold for every registered policy."""

import shutil

import gymnasium as gym
import numpy as np
import pytest

from ave_agents import Planner, Policy
from ave_agents.referee.referee import Referee
from ave_agents.roster import Roster
from ave_agents.roster.names import POLICIES, TUNED
from ave_agents.tuning import SHIPPED, Tuning
from ave_env import AVEError, Layout, Needle, open_scenes
from ave_env.episodes import Setup
from elastic_model import load_observer
from helpers import assert_same, noise

MAPLESS = {name: kind for name, kind in POLICIES.items() if kind.observation != "map"}
NAMES = [*MAPLESS, *TUNED, "shuffled:attention", "attention@0.6"]


@pytest.fixture(scope="module")
def setup(folders, observer):
    return Setup(open_scenes(folders), observer, 12)


@pytest.fixture(scope="module")
def roster(setup):
    return Roster(Tuning(setup, setup.source))


def play(setup, policy, budget, scenes=(0, 5, 9), seed=0):
    with Referee(setup, np.array(scenes), seed) as referee:
        return referee.play(policy, budget)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("budget", [4, 7, 18])
def test_no_policy_exceeds_its_budget_or_leaves_the_scene(setup, roster, name, budget):
    played = play(setup, roster[name], budget)
    boxes = played.layout.boxes[played.layout.mask]
    assert (
        played.tokens == played.layout.mask.sum(1)
    ).all() and 0 < played.tokens.min() <= played.tokens.max() <= budget
    assert boxes.min() >= 0 and (boxes[:, :2] + boxes[:, 2:]).max() <= 1 + 1e-6


@pytest.mark.parametrize("name", NAMES)
def test_a_scenes_episode_doesnt_depend_on_its_batch(setup, roster, name):
    together = play(setup, roster[name], 12)
    alone = play(setup, roster[name], 12, [5])
    assert_same(together.layout.boxes[1][together.layout.mask[1]], alone.layout.boxes[alone.layout.mask], 1e-6)


class ByActions(Policy):
    """Plays a planner as one would in an environment."""

    glimpse_grid = 1
    stop = privileged = True

    def __init__(self, planner):
        self.begin = planner.begin
        self.act = planner.act


@pytest.mark.parametrize("name", ["grid", "central", "edge", "zoom"])
@pytest.mark.parametrize("budget", [16, 30])
def test_a_plan_equals_its_own_actions(setup, roster, name, budget):
    quick = play(setup, roster[name], budget)
    slow = play(setup, ByActions(roster[name]), budget)
    assert_same(quick.layout.boxes[quick.layout.mask], slow.layout.boxes[slow.layout.mask], 1e-5)
    assert_same(quick.belief, slow.belief, 0.01)
    assert_same(quick.tokens, slow.tokens)
    assert_same(quick.gflops, slow.gflops, 1e-12)


def test_the_referee_plays_the_environments_own_episode(setup, roster, folders, observer):
    played = play(setup, roster["attention"], 12, [5])
    env = gym.make_vec("AVE/ImageNet-v0", 1, data=folders, model=observer, budget=12, observation="token_features")
    seen = env.reset(options={"scene": 5})[0]
    policy = roster["attention"]
    policy.begin(policy.briefing)
    for _ in range(3):
        seen = env.step(policy.act(seen))[0]
    assert_same(seen["boxes"], played.layout.boxes)
    assert_same(seen["summary"], played.summary, 1e-6)


class Peeking(Policy):
    """Starts small, and aims each glimpse by all that it is shown and told."""

    observation = "token_features"

    def act(self, observation):
        told = [value for value in vars(self.briefing).values() if isinstance(value, list | np.ndarray)]
        seed = [int(1e4 * abs(part).sum()) for part in observation.values()]
        seed += [int(np.sum(item)) for value in told for item in value if isinstance(item, np.ndarray)]
        return np.random.default_rng(seed).uniform([-1, -1, 0], 1, (1, 3))


@pytest.mark.parametrize("policy", [*(kind for kind in MAPLESS.values() if not kind.privileged), Peeking])
def test_unseen_pixels_and_labels_never_reach_an_unprivileged_policy(observer, policy):
    def episode(scene, label):
        return play(Setup(open_scenes(([scene], [label])), observer, 1), policy(), 8, [0])

    first = episode(scene := noise(), 0)
    seen = np.zeros((64, 64, 1), bool)
    for x, y, side in first.layout.boxes[first.layout.mask] * 64:
        seen[int(y) : int(np.ceil(y + side)), int(x) : int(np.ceil(x + side))] = True
    assert_same(first.layout.boxes, episode(np.where(seen, scene, 255 - scene), 1).layout.boxes)
    if policy is Peeking:  # The others see everything or heed nothing, so this is the one that would show a leak.
        assert seen.mean() < 0.2 and not np.array_equal(first.layout.boxes, episode(255 - scene, 0).layout.boxes)


def test_only_a_privileged_policy_is_told_the_scene(setup):
    class Spy(Policy):
        def act(self, observation):
            assert set(observation) == {"patches", "boxes", "mask"}
            observation["patches"][:] = 0  # which must not reach the episode
            return np.zeros((self.briefing.count, 3))

    play(setup, spy := Spy(), 8)
    assert spy.briefing.scenes is spy.briefing.truth is spy.briefing.probe is spy.briefing.probe_next is None
    spy.privileged = True
    assert play(setup, spy, 8).belief.std(0).min() > 0
    assert spy.briefing.truth().tolist() == [0, 1, 2] and spy.briefing.scenes[0].shape == (48, 48, 3)


def test_gflops_count_every_pass_that_was_needed(setup, roster, observer):
    cost = observer.gflops
    assert_same(play(setup, roster["random"], 12).gflops, cost(np.full(3, 12)))
    assert_same(play(setup, roster["attention"], 12).gflops, np.full(3, cost(np.array([4, 8, 12])).sum()), 1e-12)
    assert_same(play(setup, roster["oracle"], 4).gflops, 16 * cost(np.full(3, 4)), 1e-12)


def test_stopping_when_sure_reports_the_tokens_really_used(setup, roster):
    assert play(setup, roster["random@0.01"], 16).tokens.tolist() == [4] * 3
    assert play(setup, roster["random@1.0"], 16).tokens.tolist() == [16] * 3
    with pytest.raises(AVEError, match="can't stop early"):
        roster["grid@0.5"]


def test_shuffled_replays_each_scenes_boxes_on_another(setup, roster):
    own, swapped = (play(setup, roster[name], 8, [0, 3, 6, 9]).layout.boxes for name in ("random", "shuffled:random"))
    assert_same(swapped, own[[2, 3, 0, 1]])


def test_the_oracle_bounds_the_rest_and_tuning_finds_needles_zoom():
    setup = Setup(Needle("test"), load_observer("needle-vit"), 100)
    roster = Roster(Tuning(setup, Needle()))
    with Referee(setup, np.arange(100)) as referee:
        played = {name: referee.play(roster[name], 16) for name in ("grid", "zoom", "oracle")}
        right = {name: setup.task.outcome(each.belief, referee.truth()).mean() for name, each in played.items()}
    assert right["grid"] < right["zoom"] < right["oracle"]


def test_rivals_are_tuned_under_the_runs_own_fit(setup, observer):
    crop, pad = (Tuning(Setup(setup.source, observer, 2, fit=fit), setup.source) for fit in ("crop", "pad"))
    assert crop.fingerprint != pad.fingerprint
    assert [tuning.get("fit", lambda scorer: scorer.setup.fit) for tuning in (crop, pad)] == ["crop", "pad"]


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [(np.full((9, 3), 0.1), "over the budget"), ([[0.6, 0, 0.5]], "outside"), ([[np.nan] * 3], "outside")],
)
def test_a_bad_plan_is_refused(setup, boxes, cause):
    class Bad(Planner):
        def plan(self, briefing):
            return Layout.repeat(np.array(boxes), briefing.count)

    with pytest.raises(AVEError, match=cause):
        play(setup, Bad(), 8)


@pytest.mark.parametrize(
    ("name", "cause"), [("gird", "Did you mean 'grid'"), ("ppo", "No ppo agent ships"), ("os:getcwd", "not a policy")]
)
def test_an_unknown_policy_is_refused(roster, name, cause):
    with pytest.raises(AVEError, match=cause):
        roster[name]


@pytest.mark.parametrize("name", ["ppo", "grid", "ppo@0.8", "shuffled:ppo", "shuffled"])
def test_a_name_that_is_also_a_folder_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("ppo", "grid"):
        (tmp_path / folder).mkdir()
    with pytest.raises(AVEError, match=r"is both a built-in policy and a path.*\./"):
        Roster().observer_of(name)


def test_a_folder_and_a_built_in_name_can_each_be_asked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SHIPPED / "sac-needle-v1", "ppo")
    setup = Setup(Needle(), load_observer("needle-vit"), 1)
    roster = Roster(Tuning(setup, None))
    assert [roster[name].record["algorithm"] for name in ("./ppo", "builtin:ppo")] == ["sac", "ppo"]
