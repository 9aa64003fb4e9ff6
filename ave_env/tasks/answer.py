"""Answer: reply in text to a question about the scene."""

import math
import zlib
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from ave_env.geometry import rectangle_around
from ave_env.observers import object_array
from ave_env.scenes import Scene, SceneSource
from ave_env.support import BUILT_IN, AVEError
from ave_env.tasks.answer_chat import Prompt, Reply
from ave_env.tasks.answer_scores import anls, chosen_option, exact_match
from ave_env.tasks.depiction import Depiction
from ave_env.tasks.statistics import Proportion, Resampled, Score, resampling_weights
from ave_env.tasks.task import Outcomes, Sensed, Task

USUAL_VLM = f"{BUILT_IN}smolvlm"
NO_QUESTIONS = (
    "The task answer needs scenes with questions, and these have none. Pass --data a table with the columns image, "
    "question and answer, without --unlabelled. To ask your own question of a picture, run `ave ask`."
)
CLOSE_VIEW = 0.45
"""A view is a look at something only if it holds under this share of the scene."""
HELD = 0.5
"""A view holds a box if this share of the box is in it."""
MOST_CATEGORIES = 24
USUAL_VIEWS = 4


class Truth(NamedTuple):
    answers: Sequence[str]
    options: Sequence[str]
    boxes: np.ndarray
    """(K, 4), as fractions of the scene; none if it isn't known where the answer is."""
    category: str

    def meant(self, answer: str) -> str:
        """The answer itself or, where there are options, the one that it names, which may be none."""
        return chosen_option(answer, self.options) or "" if self.options else answer

    @property
    def model_answer(self) -> str:
        """What a model should say."""
        return ascii_uppercase[list(self.options).index(self.answers[0])] if self.options else self.answers[0]

    def score(self, answer: str) -> float:
        return float(self.meant(answer) in self.answers) if self.options else anls(answer, self.answers)


class Answer(Task):
    """An episode is a scene and one of its questions. The belief is a model's reply: a `Reply`, or plain text."""

    fingerprint = "answer"
    loader = "elastic_model.vlms:load_vlm"
    default_fit = "keep"
    is_chat = True

    def default_model(self, source: SceneSource) -> str:
        return USUAL_VLM

    def default_budgets(self) -> Sequence[int]:
        """A model that squashes its views is usually small, and does worse with more of them."""
        return [self.spec.glimpse_grid**2 * (2 if self.spec.squashes else USUAL_VIEWS)]

    def prepare(self) -> None:
        if not self.source.questions(0):
            raise AVEError(NO_QUESTIONS)
        if self.observer and self.spec.belief != "text":
            raise AVEError(
                f"The task answer needs a model that answers in text, such as smolvlm, not {self.spec.name}."
            )
        kinds = {bool(each.options) for index in range(len(self.source)) for each in self.source.questions(index)}
        self.metric = "score" if len(kinds) == 2 else "accuracy" if True in kinds else "anls"
        self.policies = (f"{BUILT_IN}grid", f"{BUILT_IN}central", self.chooser)

    @property
    def chooser(self) -> str:
        """The policy that suits the model."""
        return BUILT_IN + ("self" if getattr(self.observer, "calls_tools", False) else "seek")

    # One episode

    def goals(self, scene: Scene) -> Sequence[Prompt]:
        return self.prompts(scene, self.seed)

    def prompts(self, scene: Scene, seed: int) -> Sequence[Prompt]:
        prompts = []
        for place, question in enumerate(self.source.questions(scene.index)):
            options = list(question.options)
            if question.shuffled:  # By the scene's name, so that --limit doesn't change the order.
                name = f"{self.source.name(scene.index)} {place}".encode(errors="backslashreplace")
                np.random.default_rng([seed, zlib.crc32(name)]).shuffle(options)
            prompts.append(Prompt.of(question.text, options, place))
        return prompts

    def _prompt(self, scene: Scene, goal: Prompt | int) -> Prompt:
        return goal if isinstance(goal, Prompt) else self.goals(scene)[goal]

    def targets(self, scene: Scene, goal: Prompt | int) -> np.ndarray:
        boxes = self.source.questions(scene.index)[self._prompt(scene, goal).place].boxes
        return scene.frame.objects(np.reshape([] if boxes is None else boxes, (-1, 4)))

    def truth(self, scene: Scene, goal: Prompt | int) -> Truth:
        prompt = self._prompt(scene, goal)
        question = self.source.questions(scene.index)[prompt.place]
        return Truth(question.answers, prompt.options, self.targets(scene, prompt), question.category)

    def truths(self, scenes: Sequence[Scene], goals: np.ndarray) -> np.ndarray:
        return object_array([self.truth(scene, goal) for scene, goal in zip(scenes, goals.tolist(), strict=True)])

    def outcome(self, belief: np.ndarray, truth: np.ndarray) -> np.ndarray:
        scores = [own.score(answer) for answer, own in zip(self.answer(belief), truth, strict=True)]
        return np.array(scores, bool if self.metric == "accuracy" else np.float32)

    def answer(self, belief: np.ndarray) -> np.ndarray:
        return object_array([_reply(each).answer for each in belief])

    # Many episodes

    def tally(self, belief: np.ndarray, truth: np.ndarray, scenes: Sequence[Scene], goals: np.ndarray) -> Outcomes:
        rows = []
        for reply, own, scene, goal in zip(map(_reply, belief), truth, scenes, goals.tolist(), strict=True):
            meant = own.meant(reply.answer)
            rows.append(
                {
                    "question": self._prompt(scene, goal).question,
                    "answer": meant or reply.answer,
                    "truth": " | ".join(dict.fromkeys(own.answers)),
                    "category": own.category,
                    "has_options": bool(own.options),
                    "has_boxes": bool(len(own.boxes)),
                    "exact": exact_match(meant, own.answers),
                    "unanswered": not meant,
                    "malformed": sum(turn.malformed for turn in reply.turns),
                }
            )
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return {name: (object_array if isinstance(of[0], str) else np.array)(of) for name, of in columns.items()}

    def tally_path(self, path: Sensed, truth: np.ndarray, scenes: Sequence[Scene]) -> Outcomes:
        assert path.steps is not None
        looked = []
        for boxes, steps, own, scene in zip(path.boxes, path.steps, truth, scenes, strict=True):
            views = [rectangle_around(boxes[steps == step], scene.extent) for step in np.unique(steps[steps >= 0])]
            looked.append(_looked_at(own.boxes, np.reshape(views, (-1, 4)), scene.extent))
        return {"looked": np.array(looked)}

    def metrics(self, outcomes: Outcomes) -> dict[str, Score]:
        """Percentages of the questions that they apply to, and the mean number of malformed calls."""
        origins = outcomes["origin"]
        counted = {
            "exact": ~outcomes["has_options"],
            "looked": outcomes["has_boxes"],
            "unanswered": np.ones(len(origins), bool),
        }
        scores: dict[str, Score] = {
            name: Proportion(outcomes[name][rows], origins[rows]) for name, rows in counted.items() if rows.any()
        }
        weights = resampling_weights(origins)
        return scores | {"malformed": Resampled(weights @ outcomes["malformed"] / weights.sum(1), math.inf)}

    def groups(self, outcomes: Outcomes) -> dict[str, np.ndarray]:
        """The kinds of question, and the data's categories. Where it has none, questions that are asked often."""
        groups = {}
        if self.metric == "score":
            groups = {"options (accuracy)": outcomes["has_options"], "free answers (ANLS)": ~outcomes["has_options"]}
        names = outcomes["category"] if any(outcomes["category"]) else outcomes["question"]
        distinct = sorted(set(names) - {""})
        if 1 < len(distinct) <= min(MOST_CATEGORIES, len(names) / 2):
            groups |= {name: names == name for name in distinct}
        return groups

    # Words and pictures

    @property
    def title(self) -> str:
        return {"anls": "ANLS (%)", "accuracy": "Accuracy (%)", "score": "Accuracy or ANLS (%)"}[self.metric]

    def verdict(self, outcome: float) -> str:
        return "✓ right" if outcome == 1 else f"ANLS {outcome:.0%}" if outcome else "✗ wrong"

    def describe(self, episode: Outcomes) -> tuple[str, str]:
        return str(episode["truth"]), str(episode["answer"])

    def depict(self, scene: Scene, goal: Prompt | int, belief: Any, truth: Any) -> Depiction:
        prompt = self._prompt(scene, goal)
        own = self.truth(scene, prompt)
        lines = [f"Question: {prompt.question}", *prompt.splitlines()[-1 - len(prompt.options) : -1]]
        if belief is not None:
            lines += transcript(_reply(belief))
        objects = np.column_stack([own.boxes, np.zeros(len(own.boxes))])
        return Depiction(prompt.question, f"Truth: {own.answers[0]}", objects=objects, text=lines)


def transcript(reply: Reply) -> list[str]:
    """A line for each of the model's replies, and for each call that got no view."""
    lines = []
    for turn in reply.turns:
        lines.append(f"Model: {turn.reply.written}")
        lines += [f"Tool: {error}" for error in turn.errors if error]
    return [" ".join(line.split()) for line in (*lines, f"Model: {reply.written}")]


def _reply(belief: Reply | str) -> Reply:
    return belief if isinstance(belief, Reply) else Reply(belief)


def _looked_at(boxes: np.ndarray, views: np.ndarray, extent: Sequence[float]) -> bool:
    """Whether each box is in some close view."""
    views = views[views[:, 2:].prod(1) < CLOSE_VIEW * math.prod(extent), None]
    low = np.maximum(views[..., :2], boxes[:, :2])  # (views, K, 2)
    high = np.minimum(views[..., :2] + views[..., 2:], boxes[:, :2] + boxes[:, 2:])
    held = (high - low).clip(0).prod(2) >= HELD * boxes[:, 2:].prod(1)
    return bool(len(boxes) and held.any(0).all())
