"""One loop for steps of any size: openings, replays, probes, partners, and what policies share."""

import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from ave_agents import Planner, Policy, settings_of
from ave_agents.policies import Attention, Central, Edge, Greedy, Grid, Move, Oracle, Random, Shuffled, StopWhenSure
from ave_agents.referee import Referee, split_steps
from ave_agents.roster import Roster
from ave_agents.tuning import SHIPPED, Fixed, Tuning, Zoom
from ave_env import AVEError, Layout, Needle, open_scenes
from ave_env.episodes import Setup
from ave_env.geometry import Perturbation, unit_grid
from ave_env.rendering import take_snapshot
from ave_env.scenes import BrokenSceneError, Subset, hold_out
from ave_scenarios.view import Session, Settings
from blobs import Blobs, ColourMapper
from elastic_model import load_observer
from helpers import assert_same

BUDGET = 100 + 3 * 16


class InContext(ColourMapper):
    """Has a wide opening. Every later encoding depends on the first step, so cutting steps otherwise shows."""

    spec = replace(ColourMapper.spec, name="in context", fingerprint="context", glimpse_grid=4, opening_grid=10)
    spec = replace(spec, min_side=1 / 100)

    def encode_opening(self, patches, boxes, mask):
        return super().encode(patches, boxes, mask), list(mask.sum(1, keepdims=True) / 100)

    def encode(self, patches, boxes, mask, contexts=None):
        codes = super().encode(patches, boxes, mask)
        return codes if contexts is None else codes + np.array(contexts)[..., None]

    def gflops(self, counts, opening=0):
        return counts * (1.0 + opening)


class Corner(Policy):
    def act(self, observation):
        return np.full((self.briefing.count, 3), 0.5)


@pytest.fixture(scope="module")
def wide():
    return Setup(Blobs(8), InContext(), 8, task="search")


def rollout_of(setup, policy, budget=BUDGET, scenes=(0, 1, 2), **options):
    with Referee(setup, np.array(scenes), **options) as referee:
        return referee.play(policy, budget)


def sizes(rollout):
    return np.bincount(rollout.steps[0][rollout.steps[0] >= 0]).tolist()


@pytest.mark.parametrize("name", ["greedy", "random", "attention", "oracle", "fixed", "shuffled:greedy", "greedy@1.0"])
def test_whoever_steps_begins_with_a_wide_opening_and_is_replayed_exactly(wide, name):
    policy = Roster(Tuning(wide, Blobs(2), all_scenes=True))[name]
    with Referee(wide, np.arange(3)) as referee:
        rollout = referee.play(policy, 132)
        assert sizes(rollout) == [100, 16, 16]
        assert_same(rollout.layout.boxes[0, :100], unit_grid(10))
        assert_same(referee.replay(rollout.layout, rollout.steps).belief, rollout.belief)
        assert not np.array_equal(referee.sense(rollout.layout, 16).belief, rollout.belief)
        trace = referee.trace(rollout)
    assert trace["tokens"][trace["place"] == 0].tolist() == [100, 116, 132]
    assert_same(trace["belief"][trace["step"] == 3], rollout.belief)


@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        ({}, {}, [100, 16, 16, 16]),
        ({}, {"opening_grid": 11}, [121, 16]),
        ({"opening_grid": 9}, {"opening_grid": 11}, [81, 16, 16, 16, 16]),
        ({"opening": False}, {}, [16] * 9),
        ({"observation": "glimpse"}, {}, [16] * 9),
    ],
)
def test_the_opening_is_the_policys_or_the_comparisons_or_the_observers(wide, declared, options, expected):
    policy = Corner()
    policy.env_settings = declared
    rollout = rollout_of(wide, policy, **options)
    assert sizes(rollout) == expected
    assert (rollout.gflops == expected[0] + sum(expected[1:]) * (1 + expected[0])).all()


def test_a_plan_and_an_observer_without_an_opening_get_none(wide):
    assert sizes(rollout_of(wide, Grid())) == [144]
    assert sizes(rollout_of(wide, Corner(), 16)) == [16]
    plain = Setup(Blobs(8), ColourMapper(), 8, task="search")
    for options in ({}, {"opening_grid": 2}):
        assert rollout_of(plain, Corner(), 8, **options).layout.boxes[..., 2].max() < 0.5
    assert sizes(rollout_of(plain, Corner(), 17, opening_grid=3)) == [9, 4, 4]


def test_a_policy_keeps_the_opening_that_it_was_trained_with(wide):
    env = gym.make("ave_env:AVE/Search-v0", data=Blobs(8), model=InContext(), opening=True, opening_grid=6, budget=68)
    policy = Corner()
    policy.env_settings = settings_of(env)
    assert sizes(rollout_of(wide, policy, 68)) == [36, 16, 16]


def test_a_sure_observer_stops_at_a_wide_opening(wide):
    assert sizes(rollout_of(wide, StopWhenSure(Greedy(), 0.0))) == [100]


def test_a_person_gets_the_opening_and_cant_undo_it():
    session = Session(Settings(data=Blobs(8), model=InContext(), task="search", budget=BUDGET, device="cpu"))
    session.restart()
    session.undo()
    session.glimpse(np.array([0, 0, 0.5]))
    assert [len(move) for move in session.lanes[0].moves] == [100, 16]
    assert [len(move) for move in session.stage.moves("greedy", session.place)[0]] == [100, 16, 16, 16]


def test_an_environment_draws_a_wide_opening_as_one_glimpse():
    env = gym.make("ave_env:AVE/Search-v0", data=Blobs(8), model=InContext(), opening=True, render_mode="rgb_array")
    env.reset(seed=0)
    env.step(np.zeros(3))
    glimpses = take_snapshot(env.unwrapped.adapter.episodes, 0, None).glimpses
    assert glimpses[:, 2] == pytest.approx([1, 0.2])


class Uneven(Policy):
    gets_observations = False

    def choose_steps(self, game):
        for grid in (3, 2, 4):
            counts = [max(1, grid**2 - row) for row in range(game.briefing.count)]
            yield Move(Layout.stack([unit_grid(grid)[:count] for count in counts]))


def test_steps_that_differ_between_episodes_are_replayed_with_what_noise_left(wide):
    policy = Uneven()
    policy.env_settings = {"opening": False}
    with Referee(wide, np.arange(2), noise=Perturbation(shake=0.3, drop=0.2)) as referee:
        rollout = referee.play(policy, 40)
        again = referee.replay(rollout.layout, rollout.steps)
    assert [np.bincount(row[row >= 0]).tolist() for row in rollout.steps[:2]] == [[9, 4, 16], [8, 3, 15]]
    steps = split_steps(rollout.layout, rollout.steps)
    assert_same(
        np.vstack([boxes[1][mask[1]] for boxes, mask in steps]), rollout.layout.boxes[1][rollout.layout.mask[1]]
    )
    assert (again.tokens < rollout.tokens).all()
    assert_same(again.belief, rollout.belief)


@pytest.mark.parametrize("stateful", [True, False])
def test_probing_the_next_step_equals_probing_from_the_start(wide, observer, folders, stateful):
    setup = wide if stateful else Setup(open_scenes(folders), observer, 3)

    class Prober(Policy):
        privileged = True

        def __init__(self, from_start):
            self.from_start = from_start
            self.scores = []

        def act(self, observation):
            told = self.briefing
            spent = observation["mask"][0].sum()
            tries = [Layout.repeat(unit_grid(told.glimpse_grid) * side, told.count) for side in (0.39, 0.1)]
            whole = (Layout.full(np.hstack([observation["boxes"][:, :spent], each.boxes])) for each in tries)
            self.scores.append(np.stack([*map(told.probe, whole)]) if self.from_start else told.probe_next(tries))
            return np.zeros((told.count, 3))

    probers = Prober(True), Prober(False)
    slow, quick = (rollout_of(setup, prober, BUDGET if stateful else 12) for prober in probers)
    assert_same(*(np.array(prober.scores) for prober in probers), 1e-6)
    assert np.ptp(probers[0].scores, axis=1).max() > 1e-4
    assert_same(quick.belief, slow.belief)
    assert_same(quick.gflops, slow.gflops, 1e-9)


@pytest.mark.parametrize("min_side", [1 / 32, 1 / 28, 1 / 20, 1 / 12])
@pytest.mark.parametrize("policy", [Edge(), Greedy(power=2), Attention(), Oracle()])
def test_heuristics_reach_the_zoom_limit(policy, min_side):
    class Sharper(ColourMapper):
        """Gains from every sharper look, and attends to the newest patches."""

        def update(self, state, codes, boxes, mask):
            belief, state = super().update(state, codes / boxes[..., 2:].clip(0.01) / 30, boxes, mask)
            return belief._replace(attention=(0.01 / boxes[..., 2].clip(0.01)) ** 2), state

    setup = Setup(Blobs(4), Sharper(), 4, task="search", min_side=min_side)
    rollout = rollout_of(setup, policy, 100, range(4))
    assert rollout.layout.boxes[rollout.layout.mask][:, 2].min() == pytest.approx(min_side, rel=1e-4)
    assert not rollout.too_close.any()


def test_central_reaches_collages_zoom_limit():
    setup = Setup(Blobs(1), ColourMapper(), 1, task="search", min_side=1 / 28)
    assert rollout_of(setup, Central(), 294, [0]).layout.boxes[..., 2].min() == pytest.approx(1 / 28)


def test_fixed_tries_cells_down_to_the_closest_zoom(wide, monkeypatch):
    tried = []
    sense = Referee.sense_moves
    monkeypatch.setattr(Referee, "sense_moves", lambda self, moves: tried.append(moves) or sense(self, moves))
    monkeypatch.setattr("ave_agents.tuning.sequences.MOVES", 0)
    rollout_of(wide, Fixed(Tuning(wide, Subset(Blobs(3), [2]), all_scenes=True)), 116)
    assert {moves[0].layout.mask.shape[1] for moves in tried} == {100}
    assert min(moves[-1].layout.boxes[0, 0, 2] for moves in tried) == pytest.approx(1 / 100)
    assert len(tried) < 120  # The pyramid has over 5,000 cells.


class OneBroken(Blobs):
    def image(self, index, size):
        if index == 5:
            raise BrokenSceneError("It is cut short.")
        return super().image(index, size)


def test_shuffled_is_the_same_in_any_batch_and_passes_over_empty_and_broken_scenes():
    setup = Setup(OneBroken(10), ColourMapper(), 10, task="search")
    scenes = [0, 1, 2, 3, 6, 7, 8]
    together = rollout_of(setup, Shuffled(Greedy()), 16, scenes)
    apart = [rollout_of(setup, Shuffled(Greedy()), 16, [scene]) for scene in scenes]
    assert_same(together.belief, np.concatenate([each.belief for each in apart]))
    assert_same(apart[0].layout.boxes[0], rollout_of(setup, Greedy(), 16, [6]).layout.boxes[0])
    with pytest.raises(AVEError, match="at least two scenes"):
        rollout_of(Setup(Blobs(1), ColourMapper(), 1, task="search"), Shuffled(Greedy()), 16, [0])


def test_shuffled_takes_its_boxes_from_another_image():
    class Crops(Blobs):
        def origin(self, index):
            return index % 2

    setup = Setup(Crops(4), ColourMapper(), 4, task="search")
    swapped = rollout_of(setup, Shuffled(Random()), 8, [0])
    assert_same(swapped.layout.boxes[0], rollout_of(setup, Random(), 8, [3]).layout.boxes[0])


def test_a_policy_learns_nothing_from_being_shuffled(wide):
    rollout_of(wide, Shuffled(policy := Corner()))
    assert not hasattr(policy, "briefing")


def test_a_vandal_leaves_its_rivals_scores_alone():
    class Vandal(Planner):
        privileged = True

        def plan(self, briefing):
            for part in (*briefing.scenes, briefing.goals, briefing.truth(), briefing.geometry.extent):
                part[...] = 0
            return Layout.repeat(unit_grid(1), briefing.count)

    class Reddest(Planner):
        privileged = True

        def plan(self, briefing):
            columns = [scene[..., 0].max(0).argmax() / len(scene) for scene in briefing.scenes]
            return Layout.stack([[(0.5 * column, 0, 0.5)] for column in columns])

    setup = Setup(Blobs(4), ColourMapper(), 4, task="search", fit="keep")
    outcomes = []
    for lineup in ([Reddest()], [Vandal(), Reddest()]):
        with Referee(setup, np.arange(4)) as referee:
            rollout = [referee.play(policy, 40) for policy in lineup][-1]
            outcomes.append(referee.outcomes(rollout) | {"boxes": rollout.layout.boxes})
    assert_same(*outcomes)


def test_a_briefing_names_the_goals(wide):
    rollout_of(wide, policy := Corner(), scenes=[0])
    assert policy.briefing.goal_names[policy.briefing.goals[0]] == Blobs.classes[Blobs(1).label(0)[0]]


def test_copies_of_a_lineup_share_their_tuning_and_stay_paired(wide):
    roster = Roster(Tuning(wide, Blobs(2), all_scenes=True))
    lineup = [roster[name] for name in ("fixed", "shuffled:fixed", "fixed@0.5")]
    rollout_of(wide, lineup[0], 116)
    fixed, shuffled, stopping = copy.deepcopy(lineup)
    assert fixed is shuffled.policy is stopping.policy is not lineup[0]
    assert fixed.tuning is roster.tuning


def test_the_scenes_tuned_on_are_seen_through_wrappers_and_from_the_cache(observer, folders):
    scenes = open_scenes(folders)
    setup = Setup(scenes, observer, 3)
    rollout_of(setup, Roster(Tuning(setup, scenes))["fixed"], 4)
    cached = Tuning(setup, scenes)
    assert cached.found
    seen = Roster(cached)["shuffled:fixed@0.5"].seen.among(scenes)
    assert np.flatnonzero(seen).tolist() == hold_out(scenes)[1].indices.tolist()


def test_a_shipped_tuning_serves_its_own_fit_alone(observer, folders, monkeypatch, tmp_path):
    scenes = open_scenes(folders)
    squashed, cropped = (Setup(scenes, observer, 3, fit=fit) for fit in ("squash", "crop"))
    made = Tuning(squashed, scenes)
    rollout_of(squashed, Zoom(made), 4)
    monkeypatch.setattr("ave_agents.tuning.tuning.SHIPPED", tmp_path)
    made.file.parent.rename(Tuning(squashed, None).file.parent)
    assert sizes(rollout_of(squashed, shipped := Zoom(Tuning(squashed, None)), 4)) == [4]
    assert shipped.seen.among(scenes).any()
    with pytest.raises(AVEError, match="no tuned zoom at 4 tokens with --fit crop"):
        rollout_of(cropped, Zoom(Tuning(cropped, None)), 4)


def test_a_torch_policy_can_keep_its_network_as_model():
    class WithAModule(Corner, torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.Linear(1, 1)

    assert isinstance(WithAModule().model, torch.nn.Linear)
    assert Roster().observer_of(WithAModule) is None


def test_settings_from_another_observer_are_refused_by_both_names(wide):
    policy = Corner()
    policy.env_settings = settings_of(
        gym.make("ave_env:AVE/Search-v0", data=Blobs(2), model=ColourMapper(), observation="map")
    )
    with pytest.raises(AVEError, match="with the model colour mapper, not with in context"):
        rollout_of(wide, copy.deepcopy(policy))


def test_a_policys_observer_is_known_before_any_model_loads():
    class Method(Corner):
        model = "painter"

    class WithANetwork(Corner):
        model = object()

    roster = Roster()
    stored = SHIPPED / "ppo-needle-v1"
    assert roster.observer_of(f"shuffled:{stored}@0.5") == ("needle-vit", False)
    assert roster.observer_of(Method) == roster.observer_of(Shuffled(Method())) == ("painter", True)
    assert [roster.observer_of(each) for each in (WithANetwork, "grid", "shuffled", "zoom")] == [None] * 4
    assert StopWhenSure(Method(), 0.5).model == "painter"
    ready = roster.with_tuning(Tuning(Setup(Needle(), load_observer("needle-vit"), 2), None))
    assert ready.admit(Method, "method") is ready.admit(Method, "method")
    assert ready[str(stored)].record["algorithm"] == "ppo"
