"""The viewer, driven by synthetic events under SDL's dummy driver."""

import json
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace

import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from PIL import Image

from ave_agents import Policy
from ave_env import AVEError, Task
from ave_env.rendering import Overlays
from ave_env.rendering.palette import BACKGROUND, GREEN, ORANGE, TEXT, YELLOW
from ave_env.rendering.screen import as_array
from ave_env.rendering.snapshot import UNSEEN
from ave_env.tasks.depiction import Depiction, Guess
from ave_scenarios.view import Session, window
from ave_scenarios.view.backdrop import Backdrop
from ave_scenarios.view.drawing import draw_state
from ave_scenarios.view.settings import Settings
from blobs import Blobs, ColourMapper
from detecting import write_coco
from helpers import CLASSES, ROOT, assert_same, ave, noise, python, save
from large import write_repeating


class User:
    def __init__(self, settings):
        self.viewer = window.Viewer(settings)
        self.settle()

    def settle(self):
        self.viewer.tick()
        deadline = time.monotonic() + 120
        while self.viewer.worker.busy:
            assert time.monotonic() < deadline
            time.sleep(0.002)
        for _ in range(3):  # A detail on its way, the one for this view, and its drawing.
            self.viewer.draw(self.viewer.window.get_surface(), 0)
            while self.viewer.fetcher.busy:
                time.sleep(0.002)

    def post(self, kind, **fields):
        pygame.event.post(pygame.Event(kind, **fields))
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.post(pygame.KEYDOWN, key=pygame.key.key_code(key))
            pygame.event.post(pygame.Event(pygame.KEYUP, key=pygame.key.key_code(key)))

    def at(self, x, y):
        square = self.viewer.controls.port.square
        return round(square.x + x * square.width), round(square.y + y * square.width)

    def click(self, x, y):
        self.post(pygame.MOUSEBUTTONDOWN, button=pygame.BUTTON_LEFT, pos=self.at(x, y))

    def pixel(self, x, y):
        return tuple(self.viewer.window.get_surface().get_at(self.at(x, y)))[:3]

    @property
    def screen(self):
        return as_array(self.viewer.window.get_surface())

    @property
    def state(self):
        return self.viewer.worker.state

    @property
    def episode(self):
        return self.state.lanes[0][1]


@pytest.fixture
def open_viewer(folders, model_path, tmp_path, monkeypatch):
    users = []
    settings = Settings(data=str(folders), model=str(model_path), budget=12, out=tmp_path)
    monkeypatch.setattr(window, "STEP_MS", 10**9)  # so that only a test's own keys step a policy
    yield lambda **changes: users.append(User(replace(settings, **changes))) or users[-1]
    for user in users:
        assert user.viewer.close()


def test_the_mouse_aims_zooms_and_spends_and_undo_takes_it_back(open_viewer):
    user = open_viewer()
    user.post(pygame.MOUSEWHEEL, y=4)
    user.post(pygame.MOUSEMOTION, pos=user.at(0.625, 0.375))
    assert user.pixel(0.501, 0.4) == ORANGE
    before = user.screen
    user.click(0.625, 0.375)
    assert_same(user.episode.glimpses, [[0.5, 0.25, 0.25]], 0.003)
    assert (user.episode.spent, len(user.episode.shown.guesses), len(user.episode.curve)) == (4, 3, 1)
    assert (user.screen == YELLOW).all(-1).any() and not (before == YELLOW).all(-1).any()
    user.press("u")
    assert_same(user.screen, before)


def test_it_all_works_from_the_keyboard(open_viewer):
    user = open_viewer()
    user.press("left", "left", "down", "return", "-", "-", "-", "-", "return", "return", "return")
    assert_same(user.episode.glimpses[:2], [[0.125, 0.3125, 0.5], [0, 0, 1]], 1e-5)
    assert user.episode.done and user.episode.spent == 12 and "over" in user.state.message
    user.press("r")
    assert user.episode.spent == 0
    user.press("n", "n", "p")
    assert (user.state.scene, user.episode.name) == (1, "blue/blue1.png")
    plain = user.screen
    user.press("h")
    assert (user.screen != plain).mean() > 0.5
    user.press("escape")
    assert_same(user.screen, plain)
    assert not user.viewer.controls.quit
    user.press("escape")
    assert user.viewer.controls.quit


def test_overlaps_and_attention_show(open_viewer):
    user = open_viewer()
    user.click(0.5, 0.5)
    once = user.pixel(0.4, 0.4)
    user.click(0.5, 0.5)
    assert user.pixel(0.4, 0.4) != once
    plain = user.screen
    user.press("a")
    assert (user.screen != plain).any(-1).mean() > 0.2 and user.episode.attention.sum() == pytest.approx(1)


def test_blind_mode_shows_nothing_unseen_until_the_end(open_viewer, model_path, tmp_path):
    screens = []
    scene = noise()
    for label, edge in (("red", 0), ("blue", 255)):
        scene[:, :8] = edge
        save(tmp_path / label / label / f"{label}.png", scene)
        user = open_viewer(data=str(tmp_path / label), blind=True)
        user.press("return", "return", "u")
        assert user.episode.spent == 8 and not user.state.standings
        screens.append(user.screen)
    assert_same(*screens)
    user.press("return")
    assert [standing.name for standing in user.state.standings] == ["you", "grid", "central", "edge (privileged)"]
    assert user.state.standings[0].last == user.episode.verdict[0] and min(user.pixel(0.05, 0.5)) > 150


def test_watch_pause_take_over_and_race(open_viewer, monkeypatch):
    user = open_viewer(policy="attention")
    assert user.state.playing
    user.press("space", ".")
    assert (user.state.playing, user.episode.spent) == (False, 4)
    user.click(0.3, 0.3)
    assert (user.state.lanes[0][0], user.episode.spent) == ("you, after attention", 8)
    user.press("v")
    assert [name for name, _ in user.state.lanes] == ["attention", "grid", "central", "edge (privileged)"]
    monkeypatch.setattr(window, "STEP_MS", 0)
    for _ in range(3):
        user.settle()
    assert [(lane.spent, lane.done) for _, lane in user.state.lanes] == [(12, True), (9, True), (10, True), (10, True)]
    assert not user.state.playing


def test_screenshots_and_saved_episodes(open_viewer, tmp_path, capsys):
    user = open_viewer(scene=7)
    user.click(0.3, 0.6)
    user.press("return", "k", "s", "s")
    assert Image.open(tmp_path / "screenshot-002.png").size == window.SIZE
    again = open_viewer(replay=(file := tmp_path / "episode-001.json"), data=None, model=None, budget=99)
    again.press(".", ".")
    assert again.episode.shown.guesses == user.episode.shown.guesses and again.episode.name == user.episode.name
    assert_same(again.episode.boxes, user.episode.boxes)
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"settings": record["settings"] | {"model": "this:s"}}))
    assert (
        ave("view", "--replay", file, "--record", tmp_path / "x.gif") == 2 and "may not run" in capsys.readouterr().err
    )


def test_a_dropped_image_opens_and_a_broken_one_gives_a_message(open_viewer, tmp_path):
    user = open_viewer()
    (tmp_path / "broken.jpg").write_bytes(b"no")
    user.post(pygame.DROPFILE, file=str(tmp_path / "broken.jpg"))
    assert user.state.failed and "broken.jpg" in user.state.message and user.state.scenes == 12
    user.post(pygame.DROPFILE, file=str(save(tmp_path / "good.png", noise())))
    assert (user.state.failed, user.episode.name) == (False, "good.png")
    folder = open_viewer(data=str(tmp_path))
    assert folder.state.failed and not folder.state.lanes and (folder.screen == ORANGE).all(-1).any()
    folder.press("n")
    assert folder.episode.name == "good.png"


def test_only_aiming_keys_repeat_while_held():
    from ave_scenarios.view.controls import Controls

    controls = Controls()
    enter, right = (pygame.Event(pygame.KEYDOWN, key=key) for key in (pygame.K_RETURN, pygame.K_RIGHT))
    assert controls.handle(enter) and not controls.handle(enter)
    controls.handle(pygame.Event(pygame.KEYUP, key=pygame.K_RETURN))
    assert controls.handle(enter)
    controls.handle(right), controls.handle(right)
    assert controls.centre[0] == pytest.approx(0.5 + 2 * controls.side / 8)


def test_the_window_answers_while_the_model_is_busy(open_viewer):
    user = open_viewer()
    release = threading.Event()
    user.viewer.worker.send(lambda _: release.wait(60))
    pygame.event.post(pygame.Event(pygame.KEYDOWN, key=pygame.K_h))
    before = user.screen
    user.viewer.tick()
    assert user.viewer.worker.busy and (user.screen != before).any()
    release.set()


@pytest.mark.parametrize("size", [(640, 480), (640, 1000), (1900, 500), (2560, 1440)])
@pytest.mark.parametrize("lanes", [1, 2, 4])
def test_long_names_stay_inside_the_window_at_any_size(open_viewer, size, lanes):
    user = open_viewer()
    long = "Greater Swiss Mountain dog " * 9
    user.press("return")
    episode = replace(user.episode, name=long, shown=Depiction(long, long, [Guess(long, 1.0, True)] * 5))
    draw_state(
        surface := pygame.Surface(size, depth=32), replace(user.state, lanes=((long, episode),) * lanes), Overlays()
    )
    below_header = as_array(surface)[46:]
    assert (below_header[:, :8] == BACKGROUND).all() and (below_header[:, -8:] == BACKGROUND).all()
    assert (below_header[-2:] == BACKGROUND).all()


def test_record_needs_no_screen(folders, model_path, tmp_path):
    for name, policy in (("a.gif", "random"), ("a.mp4", "grid,edge")):
        assert (
            ave(
                "view",
                "--data",
                folders,
                "--model",
                model_path,
                "--budget",
                12,
                "--policy",
                policy,
                "--record",
                tmp_path / name,
            )
            == 0
        )
    assert Image.open(tmp_path / "a.gif").n_frames == 4
    frames = list(imageio_ffmpeg.read_frames(str(tmp_path / "a.mp4")))[1:]
    assert np.abs(np.frombuffer(frames[0], np.uint8).astype(int) - np.frombuffer(frames[-1], np.uint8)).mean() > 3


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_it_points_to_record():
    script = "import os; from ave_scenarios.cli import main\n"
    script += "for name in ('SDL_VIDEODRIVER', 'DISPLAY', 'WAYLAND_DISPLAY', 'XDG_RUNTIME_DIR'):\n"
    script += "    os.environ.pop(name, 0)\nmain()"
    output = python("-c", script, "view", status=2)
    assert "no display" in output and "--record" in output and "Traceback" not in output


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_a_real_window_survives_loading_the_model_after_it_opens():
    script = """
import os, time; del os.environ["SDL_VIDEODRIVER"]
from ave_scenarios.view.window import Settings, Viewer
viewer = Viewer(Settings(data="needle"))
while viewer.worker.busy or viewer.worker.fatal:
    viewer.tick(), time.sleep(0.05)
print(viewer.worker.state.model, viewer.close())
"""
    ran = subprocess.run(["xvfb-run", "-a", sys.executable, "-c", script], capture_output=True, text=True, timeout=200)
    assert "needle-vit True" in ran.stdout, ran.stderr


@pytest.mark.parametrize(("name", "size"), [("a.gif", (320, 240)), ("a.mp4", (1281, 301)), ("a.mp4", (330, 900))])
def test_a_recording_has_the_size_asked_for(tmp_path, name, size):
    command = ["view", "--data", "blobs:Blobs", "--task", "search", "--model", "blobs:ColourMapper", "--budget", 8]
    command += ["--policy", "greedy,grid" if size[0] > 1000 else "greedy", "--record", path := tmp_path / name]
    assert ave(*command, "--record-size", "{}x{}".format(*size)) == 0
    assert (Image.open(path).size if name == "a.gif" else next(imageio_ffmpeg.read_frames(str(path)))["size"]) == size
    assert [ave(*command, "--record-size", wrong) for wrong in ("720p", "100x100", "9000x720")] == [2] * 3


@pytest.fixture
def open_blobs(open_viewer):
    usual = {"data": "blobs:Blobs", "model": "blobs:ColourMapper", "task": "search", "budget": 48, "scene": 2}
    return lambda **changes: open_viewer(**usual | changes)


def count(user, colour):
    """Pixels of this colour in the picture of the scene."""
    frame = user.viewer.controls.port.frame
    return (user.screen[frame.top : frame.bottom, frame.left : frame.right] == colour).all(-1).sum()


def test_a_search_names_its_goal_maps_it_and_marks_the_answer(open_blobs):
    user = open_blobs(policy="greedy")
    goals = [CLASSES[label] for label in Blobs().label(2)]
    assert len(goals) > 1 and user.episode.shown.goal == f"Find: {goals[0]}" and user.episode.shown.answer is None
    user.press("g")
    assert user.episode.shown.goal == f"Find: {goals[1]}" and {name for _, name in user.episode.objects} == {goals[1]}
    user.press(*"." * 11)
    ringless = count(user, TEXT)
    user.press(".")
    x, y = user.episode.shown.answer
    assert user.episode.verdict == "✓ hit" and Blobs().masks(2)[int(64 * y), int(64 * x)] == CLASSES.index(goals[1])
    assert count(user, TEXT) > ringless + 100 and user.episode.shown.belief_layer[int(16 * y), int(16 * x), 3] > 180
    user.press("n", "n")
    assert user.state.scene == 5, "scene 4 has nothing to find"


def test_a_blind_search_hides_the_target_until_the_end_and_then_scores_you_against_greedy(open_blobs):
    user = open_blobs(blind=True)
    user.press("return", "g", "z", "z")
    assert user.episode.shown.goal.startswith("Find") and not count(user, GREEN) and "once" in user.state.message
    assert user.pixel(0.5, 0.5) != UNSEEN
    user.press("0")
    assert user.pixel(0.05, 0.95) == UNSEEN
    user.press(*["return"] * 11)
    assert count(user, GREEN) and [each.name for each in user.state.standings][:3] == ["you", "greedy", "grid"]
    assert user.state.standings[1].last == "✓"


def test_a_saved_search_replays_its_own_goal(open_blobs, tmp_path):
    user = open_blobs(min_side=1 / 32, scene_size=32)
    user.press("g", "return", "k")
    again = open_blobs(replay=tmp_path / "episode-001.json", task=None, scene=0)
    again.press(".")
    assert again.episode.shown.goal == user.episode.shown.goal and again.state.closest == 1 / 16
    assert_same(again.episode.patches, user.episode.patches)


def test_segmentation_lays_the_truth_over_the_scene_and_the_answer_over_what_was_seen(open_blobs):
    user = open_blobs(task="segment", policy="grid", budget=256)
    user.press(".")
    shown = user.episode.shown
    assert_same(shown.truth_layer[7::14, 7::14, 3] > 0, Blobs().masks(2)[2::4, 2::4] >= 0)
    assert ((shown.belief_layer[..., 3] > 0) == (Blobs().masks(2)[2::4, 2::4] >= 0)).mean() > 0.95
    x, y, width, _, _ = Blobs().objects(2)[0]
    tinted = user.pixel(x + width / 3, y + width / 3)
    user.press("o")
    assert user.pixel(x + width / 3, y + width / 3) != tinted and user.episode.verdict.startswith("mIoU")


def test_reconstruction_gains_from_looking(open_blobs):
    user = open_blobs(task="reconstruct", model=None, policy="greedy", budget=16)
    scores = [(user.press("."), user.episode.score)[1] for _ in range(4)]
    assert scores[-1] > scores[0] + 1 and user.episode.verdict == f"{scores[-1]:.1f} dB"
    assert user.episode.scored_as == "PSNR" and [value for _, value in user.episode.curve] == scores


def test_tags_leave_a_small_target_in_view_and_a_crowd_leaves_the_glimpses(open_viewer):
    user = open_viewer(data="needle", model="needle-vit", budget=16, scene=3)
    ((box, _),) = user.episode.objects
    user.post(pygame.MOUSEWHEEL, y=7)
    user.click(*(box[:2] + user.viewer.controls.side / 2))
    user.post(pygame.MOUSEMOTION, pos=user.at(*((box[:2] + 0.5) % 1)))
    target = user.viewer.controls.port.placed(box).inflate(-8, -8)
    inside = user.screen[target.top : target.bottom, target.left : target.right]
    assert not any((inside == colour).all(-1).any() for colour in (YELLOW, GREEN)) and count(user, YELLOW)

    crowd = [(np.array([*np.random.default_rng(n).random(2) * 0.7, 0.3, 0.3]), f"class {n}") for n in range(40)]
    surface = pygame.Surface(window.SIZE, depth=32)
    yellows = []
    for objects in ([], crowd):
        draw_state(surface, replace(user.state, lanes=(("you", replace(user.episode, objects=objects)),)), Overlays())
        yellows.append((as_array(surface) == YELLOW).all(-1).sum())
    assert yellows[1] >= 0.9 * yellows[0]


def test_a_wide_scene_is_drawn_and_aimed_at_in_its_own_shape(open_viewer, tmp_path):
    user = open_viewer(data=str(save(tmp_path / "wide.png", noise(30, 90))), fit="keep", unlabelled=True)
    frame = user.viewer.controls.port.frame
    assert frame.width / frame.height == pytest.approx(3, abs=0.1) and user.pixel(0.5, 0.36) == BACKGROUND
    user.click(0.5, 0.5)
    assert user.episode.spent == 0, "that click was below the scene"
    user.post(pygame.MOUSEWHEEL, y=4)
    user.click(0.99, 0.32)
    assert_same(user.episode.glimpses, [[0.75, 21 / 64 - 0.25, 0.25]], 1e-5)


def test_the_view_zooms_about_the_aim_down_to_a_huge_scenes_own_pixels_and_pans(open_viewer, tmp_path):
    motif = np.kron(noise(32, 32), np.ones((8, 8, 1), np.uint8))
    path = write_repeating(tmp_path / "slide.tif", 12_000, motif)
    user = open_viewer(data=str(path), fit="keep", min_side=8 / 12_000, unlabelled=True)
    controls = user.viewer.controls
    user.post(pygame.MOUSEMOTION, pos=(pointer := user.at(0.7, 0.2)))
    aimed = controls.port.at(pointer)
    user.press(*"z" * 12)
    user.post(pygame.KEYDOWN, key=pygame.K_LCTRL)
    user.post(pygame.MOUSEWHEEL, y=2)
    user.post(pygame.KEYUP, key=pygame.K_LCTRL)
    assert controls.view.zoom == pytest.approx(128) and np.abs(controls.port.at(pointer) - aimed).max() < 2e-4

    def assert_shows_the_scene():
        x, y = (controls.port.at(np.add(controls.cell.bottomleft, (60, -60))) * 12_000 // 8 * 8 + 4).astype(int)
        assert user.pixel(x / 12_000, y / 12_000) == tuple(motif[y % 256, x % 256])

    assert_shows_the_scene()
    before = controls.port.square
    user.post(pygame.MOUSEMOTION, pos=pointer, rel=(-300, 200), buttons=(0, 0, 1))
    assert_same(np.subtract(controls.port.square.topleft, before.topleft), [-300, 200], 1)
    assert_shows_the_scene()
    user.post(pygame.MOUSEBUTTONDOWN, button=pygame.BUTTON_LEFT, pos=pointer)
    assert_same(user.episode.glimpses[0], [*(controls.port.at(pointer) - 1 / 512), 1 / 256], 1e-6)
    user.press("0", "f", "-", "-")
    assert controls.view.zoom == pytest.approx(128) and count(user, YELLOW) > 1000
    user.press("0")
    assert controls.port.square == controls.port.frame


def test_the_window_answers_while_a_detail_is_being_read(open_viewer, monkeypatch):
    user = open_viewer()
    release = threading.Event()
    detail = Backdrop.detail
    monkeypatch.setattr(Backdrop, "detail", lambda *arguments: release.wait(60) and detail(*arguments))
    before = user.screen
    for key in (pygame.K_z, pygame.K_z):
        pygame.event.post(pygame.Event(pygame.KEYDOWN, key=key))
        user.viewer.tick()
        assert user.viewer.fetcher.busy and (user.screen != before).mean() > 0.1
        before = user.screen
    release.set()
    user.press("n")
    assert user.viewer.controls.view.zoom == 1


def test_a_stored_episode_of_format_2_replays_with_its_task_goal_and_sizes(open_blobs):
    """Under another model than its own, which would have to be downloaded."""
    stored = ROOT / "tests/formats/2/episode.json"
    user = open_blobs(replay=stored, data=None, task=None, model=f"{__name__}:PersonMapper")
    user.press(".", ".")
    assert (user.episode.name, user.episode.shown.goal, user.episode.done) == ("collage train 1", "Find: person", True)
    assert user.state.closest == 1 / 16 and user.episode.pixels.shape == (512, 512, 3)
    assert_same(user.episode.boxes, np.concatenate(json.loads(stored.read_text())["moves"]))


class PersonMapper(ColourMapper):
    spec = replace(ColourMapper.spec, classes=("cat", "cup", "person"))


class PaintsForItself(Policy):
    model = "painter"

    def act(self, observation):
        return np.zeros((self.briefing.count, 3))


def test_a_method_is_watched_with_its_own_observer_which_a_saved_episode_names(folders, model_path, tmp_path):
    given = {"data": str(folders), "task": "reconstruct", "budget": 4, "out": tmp_path}
    session = Session(Settings(**given, model=str(model_path), policy="test_viewer:PaintsForItself"))
    assert session.state.model == "painter"
    session = Session(Settings(**given))
    session.restart()
    session.save()
    assert json.loads((tmp_path / "episode-001.json").read_text())["settings"]["model"] == "painter"


def test_a_race_says_that_it_has_only_the_methods_observer(folders):
    with pytest.raises(AVEError, match="A race has one observer, here the method's own, and ppo can't"):
        Session(Settings(data=str(folders), task="reconstruct", budget=4, policy="test_viewer:PaintsForItself,ppo"))


def test_missing_trajectories_name_the_flag_that_writes_them(tmp_path, capsys):
    assert ave("view", "--replay", tmp_path / "trajectories.parquet", "--record", tmp_path / "x.gif") == 2
    assert "ave compare --trajectories" in capsys.readouterr().err


def test_a_task_depicts_a_goal_in_its_own_words(folders, observer):
    class Worded(Task):
        goal_names = ("far", "near")

        def goals(self, scene):
            return ["near"]

        def truth(self, scene, goal):
            return 0

        def depict(self, scene, goal, belief, truth):
            return Depiction(goal=goal)

    session = Session(Settings(data=str(folders), model=observer, task=Worded()))
    session.restart()
    assert session.state.lanes[0][1].shown.goal == "near"


def press_button(user, label):
    rect = next(rect for rect, button in user.viewer.controls.buttons if button.label.startswith(label))
    user.post(pygame.MOUSEBUTTONDOWN, button=pygame.BUTTON_LEFT, pos=rect.center)


def test_buttons_choose_the_scene_the_policy_and_the_budget(open_viewer):
    user = open_viewer()
    for label in ("Scene ▶", "Budget", "16 tokens", "Player", "central", "Step"):
        press_button(user, label)
    assert (user.state.scene, user.state.lanes[0][0], user.episode.budget, user.episode.spent) == (1, "central", 16, 4)
    assert np.isnan(user.episode.glimpses).all(), "a part of a planned layout gets no number"
    press_button(user, "Player")
    user.click(0.5, 0.1)
    assert user.episode.spent == 4 and user.viewer.controls.menu is None, "that click only closed the menu"


def test_a_race_keeps_score_and_names_the_winner(open_blobs):
    user = open_blobs(policy="greedy,test_viewer:Staring")
    for scenes in (1, 2):
        assert not user.state.winners
        user.press(*"." * 12)
        assert [standing.scenes for standing in user.state.standings] == [scenes] * 2
        assert user.state.winners == "Best here: greedy · in the lead: greedy"
        user.press("n")


class Staring(Policy):
    def act(self, observation):
        return np.tile([1, -1, 1], (self.briefing.count, 1))


def test_blind_scores_leave_both_pictures_in_view(open_viewer):
    user = open_viewer(blind=True)
    user.press("return", "return", "return")
    pictures = []
    for state in (user.state, replace(user.state, standings=())):
        port = draw_state(surface := pygame.Surface(window.SIZE, depth=32), state, Overlays())
        pictures.append(as_array(surface))
    assert_same(*(picture[: port.cell.bottom] for picture in pictures))
    assert (pictures[0] != pictures[1]).any()


def type_words(user, words):
    for text in ("/", *words):
        pygame.event.post(pygame.Event(pygame.KEYDOWN, key=ord(text.lower())))
        pygame.event.post(pygame.Event(pygame.TEXTINPUT, text=text))
        pygame.event.post(pygame.Event(pygame.KEYUP, key=ord(text.lower())))
    user.press("return")


def test_a_dropped_picture_is_searched_for_what_is_typed_and_the_recording_replays(open_blobs, tmp_path):
    user = open_blobs()
    user.post(pygame.DROPFILE, file=str(save(tmp_path / "bare.png", Blobs().image(0, 64))))
    type_words(user, (colour := CLASSES[Blobs().label(0)[0]]).upper())
    user.press(*"." * 12, "k")
    x, y = user.episode.shown.answer
    assert user.episode.shown.goal == f"Find: {colour}" and Blobs().masks(0)[int(64 * y), int(64 * x)] >= 0
    assert user.episode.done and user.episode.verdict == "" and user.episode.score is None
    again = open_blobs(replay=tmp_path / "episode-001.json", data=None)
    again.press(*"." * 12)
    assert again.episode.shown.answer == (x, y)


@pytest.mark.hub
def test_words_that_the_observer_does_not_know_go_to_owl_vit(open_viewer, tmp_path):
    from ave_env.scenes.generators.samples import photograph

    user = open_viewer(precision="auto")
    user.post(pygame.DROPFILE, file=str(save(tmp_path / "face.png", photograph("astronaut.png")[:256])))
    type_words(user, "a human face")
    user.press(".")
    assert (user.state.model, user.episode.shown.labels[0], user.episode.score) == ("owl-vit", "a human face", None)
    x, y, width, height, _ = user.episode.shown.boxes[0]
    assert_same([x + width / 2, y + height / 2], [0.44, 0.23], 0.06)


def test_a_detectors_episode_shows_its_views_and_boxes(open_viewer, tmp_path):
    data = write_coco(tmp_path / "coco", [[(300, 200, 13, 11, "red")]])
    user = open_viewer(data=str(data), task="detect", model="detecting:squares", policy="greedy", budget=64)
    for _ in range(5):
        user.press(".")
    seen = user.episode
    assert seen.done and seen.score > 0.5 and seen.boxes.shape == (4, 4) and seen.shown.labels == ["red"]
    assert_same(seen.shown.boxes[0, :4] * 512, [300, 200, 13, 11], 1.5)
    assert seen.canvas[round(205 * 448 / 512), round(306 * 448 / 512)].tolist() == [255, 0, 0]
