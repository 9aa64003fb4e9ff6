"""What is kept of each episode of the task `answer`, for chats.parquet."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ave_agents.referee import Referee, Rollout
from ave_env.observers import ObserverSpec, View, object_array, view_of
from ave_env.scenes import Scene
from ave_env.tasks import Reply, Turn, chat_of, demonstrated, message


def chats_of(referee: Referee, rollout: Rollout, budget: int) -> np.ndarray:
    """Each episode's chat as plain values, with rectangles in place of pixels.

    A policy that says nothing gives a demonstration: its views become calls, and the last message is the true answer.
    """
    spec = referee.setup.spec
    prompts = referee.setup.task.goal_texts(referee.scenes, referee.goals) or ()
    chats = []
    for row, (scene, prompt, truth) in enumerate(zip(referee.scenes, prompts, referee.truth(), strict=True)):
        views = list(_views(spec, scene, rollout, row))
        is_demonstration = all(view.words is None for view in views)
        if is_demonstration and views and np.allclose(np.array(views[0].rectangle)[2:], scene.extent, atol=1e-3):
            zooms = max((budget - views[0].tokens) // spec.glimpse_grid**2, len(views) - 1)
            views = demonstrated(views, scene.extent, zooms)
        chat = chat_of(views, prompt)
        if is_demonstration:
            last = f"<answer>{truth.model_answer}</answer>" if chat.tool else truth.model_answer
        else:
            last = getattr(rollout.belief[row], "written", rollout.belief[row])
        messages = [_without_pixels(each) for each in (*chat.messages, message("assistant", last))]
        shown = [[*view.picture().shape[:2], *np.array(view.rectangle).tolist()] for view in chat.views]
        chats.append({"messages": messages, "views": shown, "demonstration": is_demonstration})
    return object_array(chats)


def _views(spec: ObserverSpec, scene: Scene, rollout: Rollout, row: int) -> Iterator[View]:
    for layout, _, said in rollout.moves:
        words = None if said is None else said[row]
        if isinstance(words, Turn):
            words = replace(words, reply=Reply(words.reply.written))
        if layout.mask[row].any() or words is not None:
            yield view_of(spec, scene, layout.boxes[row, layout.mask[row]], words)


def _without_pixels(said: dict[str, Any]) -> dict[str, Any]:
    return said | {"content": [{"type": part["type"], "text": part.get("text")} for part in said["content"]]}
