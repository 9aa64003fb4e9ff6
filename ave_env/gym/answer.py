"""AVE/Answer-v0: the episode of the policy `self`, with the model's replies as actions."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any

import gymnasium as gym
import numpy as np

from ave_env.geometry import view_layout
from ave_env.observers import View, view_of
from ave_env.scenes import MAX_SIDE, Scene, load_scene, open_scenes
from ave_env.sensor import scene_size
from ave_env.support import AVEError, require_between, require_choice, require_count
from ave_env.tasks import (
    COORDINATES,
    USUAL_GRID,
    Answer,
    Reply,
    Zooming,
    ZoomTool,
    chat_of,
    in_whole_tokens,
    results_of,
    vlm_spec,
)

SCENES_KEPT = 8
IMAGE_MARK = "<image>"


class ZoomEpisodes:
    """Questions, and the rules for zooming in on their pictures. There is no observer: the agent is the model."""

    def __init__(
        self,
        data: Any = None,
        split: str | None = None,
        labels: Any = None,
        budget: int | None = None,
        patch_size: int = 32,
        glimpse_grid: int = USUAL_GRID,
        squashes: bool = False,
        coordinates: str = "relative",
        token_price: float = 0.0,
    ) -> None:
        """A token is `patch_size` pixels wide, and a view has up to `glimpse_grid` squared of them: Qwen3-VL's sizes.

        With `squashes`, every view is that square. The `budget` is by default four views. The split is `train`, if the
        data has one. `coordinates` are `relative`, from 0 to 1000, or the first view's `pixels`.
        """
        if data is None:
            raise AVEError('This environment needs data="path/to/questions": a table of image, question and answer.')
        require_count("patch_size", patch_size, high=256)
        require_count("glimpse_grid", glimpse_grid, high=128)
        self.view_tokens = glimpse_grid**2
        self.budget = 4 * self.view_tokens if budget is None else budget
        require_count("budget", self.budget, low=self.view_tokens)
        require_choice("coordinates", coordinates, COORDINATES)
        require_between("token_price", token_price, 0)
        self.coordinates = coordinates
        self.token_price = token_price
        self.source = open_scenes(data, split or "train", labels, any_split=not split)
        self.spec = vlm_spec("the agent", patch_size, glimpse_grid, squashes, None)
        self.task = Answer().bound(self.source, None, self.spec)
        load = partial(load_scene, self.source, size=MAX_SIDE, fit="keep", for_zooming=True)
        self._scene = lru_cache(SCENES_KEPT)(load)

    def __deepcopy__(self, memo: object) -> "ZoomEpisodes":
        return self  # Nothing in it changes.

    def begin(self, scene: int, goal: int, seed: int) -> "ZoomEpisode":
        """`goal` is the question's place among its scene's. `seed` shuffles options whose order tells the answer."""
        require_count("scene", scene, low=0, high=len(self.source) - 1)
        require_count("goal", goal, low=0, high=len(self.source.questions(scene)) - 1)
        return ZoomEpisode(self, self._scene(scene), goal, seed)


class ZoomEpisode:
    """One question. It begins with a view of the whole picture."""

    def __init__(self, episodes: ZoomEpisodes, scene: Scene, goal: int, seed: int) -> None:
        self.episodes = episodes
        self.scene = scene
        spec = episodes.spec
        self.prompt = episodes.task.prompts(scene, seed)[goal]
        patches = self._patches(np.array([0, 0, *scene.extent]))
        tool = ZoomTool(episodes.budget // episodes.view_tokens - 1)
        if episodes.coordinates == "pixels":
            tool = tool.in_pixels_of(patches, spec.patch_size)
        self.zooming = Zooming(tool, scene_size(scene), spec.min_side * spec.glimpse_grid, episodes.view_tokens)
        self.views = [view_of(spec, scene, patches, tool)]
        self.malformed = 0

    def _patches(self, rectangle: np.ndarray | None) -> np.ndarray:
        if rectangle is None:
            return np.zeros((0, 3), np.float32)
        return view_layout(rectangle, self.episodes.view_tokens, self.episodes.spec.squashes)

    @property
    def tokens(self) -> int:
        return sum(view.tokens for view in self.views)

    @property
    def price(self) -> float:
        """Of the zooms so far. The first view is no choice of the agent's."""
        return self.episodes.token_price * (self.tokens - self.views[0].tokens)

    def zoom(self, reply: Reply) -> Sequence[str | View]:
        """For each of a reply's calls, the crop or an error message."""
        turn, rectangles = self.zooming.respond(reply)
        views = [
            view_of(self.episodes.spec, self.scene, self._patches(rectangle), words)
            for rectangle, words in zip_longest(rectangles, [turn])
        ]
        self.views += views
        self.malformed += turn.malformed
        return results_of(turn, views)

    def picture(self, view: View) -> Any:
        """As a Pillow image that holds just the tokens that were paid for."""
        return in_whole_tokens(view.picture(), self.episodes.spec.patch_size)

    def score(self, reply: Reply) -> float:
        """From 0 to 1: accuracy where there are options, and else ANLS."""
        return self.episodes.task.truth(self.scene, self.prompt).score(reply.answer)


class AnyText(gym.spaces.Text):
    """Gymnasium's own has a fixed alphabet and length, and a model's words have neither."""

    def __init__(self) -> None:
        super().__init__(32)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class AnyPicture(gym.spaces.Box):
    """uint8 RGB pixels of any height and width."""

    def __init__(self) -> None:
        super().__init__(0, 255, (1, 1, 3), np.uint8)

    def contains(self, x: Any) -> bool:
        return isinstance(x, np.ndarray) and x.dtype == np.uint8 and x.shape[2:] == (3,)


class AnswerEnv(gym.Env):
    """Answer a question about a picture, zooming in as the budget allows.

    Action: the model's reply, as text. One with a `<tool_call>` zooms, and any other is the answer.

    Observation: the `text` that the model is told next, with an `<image>` for each of the `pictures`.
    `info["messages"]` is the same as chat messages, with Pillow images.

    Reward: less `token_price` for each token of a zoom and, at the end, the answer's accuracy or ANLS, from 0 to 1.

    End: terminated, never truncated, by an answer. Once no zoom is left, the next reply is the answer.

    Arguments: those of `ZoomEpisodes`. `reset(options={"scene": i, "goal": j})` picks a picture and its question.
    """

    def __init__(self, render_mode: None = None, **keywords: Any) -> None:
        if render_mode is not None:
            raise AVEError("AVE/Answer-v0 doesn't render, as its observations are pictures. `ave view` shows episodes.")
        self.episodes = ZoomEpisodes(**keywords)
        self.action_space = AnyText()
        self.observation_space = gym.spaces.Dict(text=AnyText(), pictures=gym.spaces.Sequence(AnyPicture()))
        self._episode: ZoomEpisode | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        for name in options:
            require_choice("option", name, ("scene", "goal"))
        source = self.episodes.source
        scene = options.get("scene", int(self.np_random.integers(len(source))))
        require_count("scene", scene, low=0, high=len(source) - 1)
        goal = options.get("goal", int(self.np_random.integers(max(1, len(source.questions(scene))))))
        self._episode = episode = self.episodes.begin(scene, goal, int(self.np_random.integers(2**31)))
        return _outcome(episode, chat_of(episode.views, episode.prompt).messages)

    def step(self, action: str) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if (episode := self._episode) is None:
            raise AVEError("No episode is under way: call reset() before step().")
        if not isinstance(action, str):
            raise AVEError(f"An action is the model's reply, as text, not {type(action).__name__}.")
        reply = Reply(action)
        if not reply.calls or episode.zooming.must_answer:
            self._episode = None
            score = episode.score(reply)
            observation, info = _outcome(episode, [])
            return observation, score, True, False, info | {"answer": reply.answer, "outcome": score}
        paid = episode.price
        episode.zoom(reply)
        observation, info = _outcome(episode, chat_of(episode.views, episode.prompt).messages[-1:])
        return observation, paid - episode.price, False, False, info


def _outcome(episode: ZoomEpisode, messages: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The observation and the info that hold these new messages."""
    parts = [part for message in messages for part in message["content"]]
    for part in parts:
        if "image" in part:
            part["image"] = episode.picture(part["image"])
    texts = ("".join(part.get("text", IMAGE_MARK) for part in message["content"]) for message in messages)
    pictures = tuple(np.array(part["image"]) for part in parts if "image" in part)
    info = {"messages": messages, "scene": episode.scene.index, "goal": episode.prompt.place}
    info |= {"tokens": episode.tokens, "malformed": episode.malformed}
    return {"text": "\n\n".join(texts), "pictures": pictures}, info
