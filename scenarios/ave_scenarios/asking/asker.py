"""Ask a question of a picture that has no labels: one episode of the task `answer`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ave_agents.referee import Referee, split_steps
from ave_agents.roster import Roster
from ave_agents.tuning import Tuning
from ave_env.episodes import Setup
from ave_env.geometry import rectangle_around
from ave_env.observers import resolve_observer
from ave_env.scenes import Derived, Question, SceneSource
from ave_env.sensor import scene_size
from ave_env.support import AVEError, progress, resolve_device, to_numpy
from ave_env.tasks import USUAL_VLM, Answer, Reply, transcript
from ave_scenarios.finding import pictures_in
from ave_scenarios.reporting import new_figure, printable, shortened, styled, trace

Box = tuple[int, int, int, int]
INCHES = 9
LONGEST_QUESTION = 10_000


@dataclass(frozen=True)
class Answered:
    """What came of asking one question of one picture."""

    question: str
    """What was asked."""
    text: str
    """The answer. Where there are options, it is the one that was chosen. It is empty if the model gave none."""
    tokens: int
    """The image tokens of all the views."""
    gflops: float | None
    """The model's, and those of choosing where to look. None for a model on a server."""
    glimpses: list[Box]
    """The x, y, width and height in pixels of each closer look, in order. A view of the whole picture isn't one."""
    size: tuple[int, int]
    """The picture's width and height."""
    replies: list[str] = field(repr=False)
    """All that the model said, and any errors of its tool calls."""
    overview: np.ndarray = field(repr=False, compare=False)
    """The picture, reduced."""

    def __str__(self) -> str:
        return self.text

    def as_dict(self) -> dict[str, Any]:
        """As `ave ask` writes it to JSON."""
        return {name: value for name, value in vars(self).items() if name != "overview"}

    @styled
    def figure(self) -> Figure:
        """A Matplotlib figure of the picture, with the glimpses numbered."""
        width, height = self.size
        shape = np.clip(np.array(self.size) / max(self.size), 0.3, 1)
        figure = new_figure(INCHES * max(0.7, shape[0]), INCHES * shape[1] + 0.7)
        axes = figure.subplots()
        axes.imshow(self.overview, extent=(0, width, height, 0))
        axes.set_axis_off()
        trace(axes, np.reshape(self.glimpses, (-1, 4)), text_size=9)
        axes.set(xlim=(0, width), ylim=(height, 0))
        question, answer = (shortened(printable(text), 55) for text in (self.question, self.text or "No answer"))
        axes.set_title(f"{question}\n{answer} ({self.tokens:,} tokens)", parse_math=False)
        return figure


def ask(
    image: Any,
    question: str,
    *,
    model: Any = None,
    options: Sequence[str] = (),
    policy: Any = None,
    budget: int | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Any:
    """Answer a question about a picture, and return an `Answered`. For several pictures, return a list of them.

    `image` is anything that `find` takes. `model` is `smolvlm`, a Transformers model as `hf-hub:OWNER/NAME` or a
    folder, or `openai:NAME`. `options` are answers to choose from. `policy` chooses where to look: by default `self`
    for a model that can call tools, and else `seek`. `budget` is the most image tokens for a picture.
    """
    pictures, several, _ = pictures_in(image)
    asker = Asker(question, options, model, policy, budget, device, precision)
    answers = [asker.ask(picture.open()) for picture in progress(pictures, "Asking", unit=" pictures")]
    return answers if several else answers[0]


class _WithQuestion(Derived):
    def __init__(self, source: SceneSource, question: Question) -> None:
        super().__init__(source)
        self.question = question

    def questions(self, index: int) -> Sequence[Question]:
        return [self.question]


class Asker:
    """A model, and what to ask it of each picture. The arguments are those of `ask`."""

    def __init__(
        self,
        question: str,
        options: Sequence[str],
        model: Any,
        policy: Any,
        budget: int | None,
        device: str,
        precision: str,
    ) -> None:
        if not isinstance(question, str) or not question.strip() or len(question) > LONGEST_QUESTION:
            raise AVEError(f'Give a question of up to {LONGEST_QUESTION:,} letters, such as "What does the sign say?"')
        if isinstance(options, str) or len(options) == 1 or len(options) > len(ascii_uppercase):
            raise AVEError("Give from 2 to 26 options, each as a text of its own, or none.")
        self.question = Question(question.strip(), ("",), tuple(map(str, options)))
        self.policy = policy
        self.budget = budget
        model = USUAL_VLM if model is None else model
        is_fixed = isinstance(model, str) and (model in (USUAL_VLM, "smolvlm") or model.startswith("hf-hub:"))
        self.observer = (_remembered if is_fixed else _opened)(model, resolve_device(device), precision)

    def ask(self, picture: SceneSource) -> Answered:
        setup = Setup(_WithQuestion(picture, self.question), self.observer, 1, task="answer")
        task = setup.task
        assert isinstance(task, Answer)
        roster = Roster(Tuning(setup, None))
        given = self.policy or task.chooser
        policy = roster[given] if isinstance(given, str) else roster.admit(given, "the policy")
        if policy.privileged:
            raise AVEError(f"The policy {given} needs labels, and this picture has none. Choose seek or self.")
        (usual,) = task.default_budgets()
        with Referee(setup, np.array([0])) as referee:
            rollout = referee.play(policy, usual if self.budget is None else self.budget)
            (scene,) = referee.scenes
            (truth,) = referee.truth()
            overview = to_numpy(scene.picture).copy()
            size = scene_size(scene)
        (belief,) = rollout.belief
        reply = belief if isinstance(belief, Reply) else Reply(belief)
        views = [boxes[mask] for boxes, mask in split_steps(rollout.layout, rollout.steps) if mask.any()]
        glimpses = [_in_pixels(rectangle_around(view, scene.extent), size) for view in views]
        gflops = float(rollout.gflops[0])
        return Answered(
            question=self.question.text,
            text=truth.meant(reply.answer),
            tokens=int(rollout.tokens[0]),
            gflops=None if math.isnan(gflops) else gflops,
            glimpses=[glimpse for glimpse in glimpses if glimpse[2:] != size],
            size=size,
            replies=transcript(reply),
            overview=overview,
        )


def _opened(model: Any, device: str, precision: str) -> Any:
    return resolve_observer(model, device, precision, Answer.loader)


_remembered = lru_cache(maxsize=1)(_opened)
"""Not for a folder or a server, which may hold another model by the next call."""


def _in_pixels(rectangle: np.ndarray, size: tuple[int, int]) -> Box:
    left, top = (round(value * max(size)) for value in rectangle[:2].tolist())
    right, bottom = (round(value * max(size)) for value in (rectangle[:2] + rectangle[2:]).tolist())
    return left, top, right - left, bottom - top
