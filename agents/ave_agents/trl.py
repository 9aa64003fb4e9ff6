"""The episode of AVE/Answer-v0 as an environment for TRL's `GRPOTrainer`. Nothing here imports TRL."""

from collections.abc import Sequence
from typing import Any

from ave_env.gym import ZoomEpisode, ZoomEpisodes
from ave_env.observers import View
from ave_env.support import AVEError
from ave_env.tasks import ANSWER_NOW, Call, Reply, ZoomTool, message

__all__ = ["ZoomTraining"]


class ZoomEnvironment:
    """One rollout. TRL offers each of its public methods as a tool, described by that method's docstring."""

    def __init__(self, episodes: ZoomEpisodes) -> None:
        self._episodes = episodes
        self.episode: ZoomEpisode

    def reset(self, scene: int, goal: int, seed: int, **_: Any) -> list[dict[str, Any]]:
        self.episode = self._episodes.begin(scene, goal, seed)
        return self._parts(self.episode.views[0], str(self.episode.prompt))

    def image_zoom_in_tool(self, bbox_2d: list[float], label: str = "", img_idx: int = 0) -> list[dict[str, Any]]:
        """Zoom in on a region of the image, and see it in more detail.

        Args:
            bbox_2d: The region's top left and bottom right corners, as [x1, y1, x2, y2], each from 0 to 1000.
            label: What the region holds.
            img_idx: The image to zoom in on, which is always 0.
        """
        call = Call.of({"bbox_2d": bbox_2d, "label": label, "img_idx": img_idx})
        results = self.episode.zoom(Reply("", (call,)))
        return self._parts(*results, *([ANSWER_NOW] if self.episode.zooming.must_answer else []))

    def _parts(self, *parts: str | View) -> list[dict[str, Any]]:
        content = message("user", *parts)["content"]
        return [part | {"image": self.episode.picture(part["image"])} if "image" in part else part for part in content]


class ZoomTraining:
    """All that `GRPOTrainer` needs: `rows` for its data set, `environment` as its factory, and `reward`."""

    def __init__(self, data: Any, **keywords: Any) -> None:
        """The keywords are those of AVE/Answer-v0."""
        self.episodes = ZoomEpisodes(data, **keywords)
        """The questions, and the rules for zooming."""
        if self.episodes.coordinates != "relative":
            raise AVEError("TRL describes a tool once for all pictures, so its coordinates must be relative.")

    def rows(self, seed: int = 0) -> list[dict[str, Any]]:
        """One for each question. The picture and the question itself come from the environment."""
        source = self.episodes.source
        tool = ZoomTool(self.episodes.budget // self.episodes.view_tokens - 1, native=True)
        prompt = [message("system", tool.instructions()), message("user", "")]
        return [
            {"prompt": prompt, "scene": scene, "goal": goal, "seed": seed}
            for scene in range(len(source))
            for goal in range(len(source.questions(scene)))
        ]

    def environment(self) -> ZoomEnvironment:
        """A new environment, for one rollout at a time. All of them share the decoded pictures."""
        return ZoomEnvironment(self.episodes)

    def reward(self, completions: Sequence[Any], environments: Sequence[ZoomEnvironment], **_: Any) -> list[float]:
        """Each rollout's accuracy or ANLS, from 0 to 1, less the price of its zooms."""
        rewards = []
        for messages, environment in zip(completions, environments, strict=True):
            last = messages[-1]
            answered = last["role"] == "assistant" and not last.get("tool_calls")
            score = environment.episode.score(Reply(last.get("content") or "")) if answered else 0.0
            rewards.append(score - environment.episode.price)
        return rewards
