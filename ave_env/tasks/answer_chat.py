"""An episode as a chat. The observers, the environment and the files for training all build theirs here.

A policy speaks through its moves' words. With a `ZoomTool` on the first view, the model is offered the tool, and each
`Turn` after that is one of its replies with what came of it. With no words, it is shown the views and the question.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from ave_env.observers import View
from ave_env.tasks.answer_scores import final_answer
from ave_env.tasks.zoom import Call, MalformedCallError, ZoomTool, written_calls

BRIEFLY = "Give only the answer."
"""Asked for "a single word or phrase", SmolVLM avoids numbers: a receipt's total is then "Total"."""
BY_LETTER = "Answer with the letter."
SPENT = "No zooms are left."
ANSWER_NOW = f"{SPENT} Give your answer now."
CROP_FOLLOWS = "The region is shown in the next message."
WITHHELD = "The region can't be shown."
SPARE_TURNS = 3
"""After this many replies that got no view, the model must answer."""

Message = dict[str, Any]
"""A role and a list of parts, as Transformers has them. An image part's `image` is a `View`."""


class Prompt(str):
    """A question as the model reads it. It holds nothing that a policy may not know."""

    question: str
    """Without its options or any instruction."""
    options: tuple[str, ...]
    """In the order shown."""
    place: int
    """Among its scene's questions."""

    @classmethod
    def of(cls, question: str, options: Sequence[str] = (), place: int = 0) -> "Prompt":
        lettered = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]
        # Without "Question:" and "Choices:", SmolVLM gives the last letter whatever it sees.
        instructions = ["Choices:", *lettered, BY_LETTER] if options else [BRIEFLY]
        prompt = cls("\n".join([f"Question: {question}", *instructions]))
        prompt.question = question
        prompt.options = tuple(options)
        prompt.place = place
        return prompt


@dataclass(frozen=True)
class Reply:
    """One message of the model's. Its latest is the belief."""

    text: str
    native_calls: tuple[Call, ...] = ()
    turns: tuple["Turn", ...] = ()
    """Those that came before it."""

    @property
    def calls(self) -> list[Call]:
        return [*written_calls(self.text), *self.native_calls]

    @property
    def answer(self) -> str:
        return final_answer(self.text)

    @property
    def written(self) -> str:
        """With any native calls written out."""
        return "\n".join(filter(None, [self.text, *(call.written for call in self.native_calls)]))

    def after(self, views: Sequence[View]) -> "Reply":
        return replace(self, turns=tuple(view.words for view in views if isinstance(view.words, Turn)))

    def __str__(self) -> str:
        return self.answer


@dataclass(frozen=True)
class Turn:
    """A reply that called the tool. These are the words of its first view, and its other views follow with none."""

    reply: Reply
    errors: tuple[str | None, ...]
    """For each call, why it got no view; None if it got one."""
    last: bool
    """Whether the model must answer next."""

    @property
    def malformed(self) -> int:
        return sum(error not in (None, SPENT) for error in self.errors)


@dataclass
class Zooming:
    """Answers one episode's tool calls while its budget lasts."""

    tool: ZoomTool
    size: Sequence[int]
    """The scene's width and height, in pixels."""
    closest: float
    """The zoom limit, as a view's side."""
    tokens: int
    """Those of a view."""
    zooms: int = 0
    wasted_turns: int = 0

    @property
    def must_answer(self) -> bool:
        return self.zooms == self.tool.zooms or self.wasted_turns == SPARE_TURNS

    def respond(self, reply: Reply) -> tuple[Turn, list[np.ndarray]]:
        """What came of a reply's calls, and the rectangles to show."""
        errors: list[str | None] = []
        rectangles = []
        for call in reply.calls:
            try:
                rectangle = self.tool.rectangle(call, self.size, self.closest, self.tokens)
            except MalformedCallError as error:
                errors.append(str(error))
                continue
            if self.must_answer:
                errors.append(SPENT)
            else:
                errors.append(None)
                rectangles.append(rectangle)
                self.zooms += 1
        self.wasted_turns += not rectangles
        return Turn(replace(reply, turns=()), tuple(errors), self.must_answer), rectangles


class Chat(NamedTuple):
    messages: list[Message]
    tool: ZoomTool | None = None
    must_answer: bool = True

    @property
    def views(self) -> list[View]:
        """Those that it shows, in order."""
        return [part["image"] for message in self.messages for part in message["content"] if part["type"] == "image"]


def chat_of(views: Sequence[View], prompt: str, native: bool = False) -> Chat:
    """With `native`, the model is behind a server that takes tools and their results as such."""
    tool = views[0].words if views else None
    if not isinstance(tool, ZoomTool) or not tool.zooms:
        return Chat([message("user", *(view for view in views if view.tokens), str(prompt))])
    tool = replace(tool, native=tool.native and native)
    messages = [message("system", tool.instructions()), message("user", views[0], str(prompt))]
    starts = [place for place, view in enumerate(views) if isinstance(view.words, Turn)]
    for start, end in zip(starts, [*starts[1:], len(views)], strict=False):
        messages += turn_messages(views[start].words, [view for view in views[start:end] if view.tokens])
    return Chat(messages, tool, bool(starts) and views[starts[-1]].words.last)


def demonstrated(views: Sequence[View], extent: Sequence[float], zooms: int) -> list[View]:
    """The views of a policy that says nothing, as though a model had called for each one after the first."""
    tool = ZoomTool(zooms)
    with_words = [replace(views[0], words=tool)]
    for number, view in enumerate(views[1:], 1):
        assert view.rectangle is not None
        reply = Reply(tool.call_for(view.rectangle, extent, "the answer").written)
        with_words.append(replace(view, words=Turn(reply, (None,), number == zooms)))
    return with_words


def message(role: str, *parts: str | View, **more: Any) -> Message:
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "image": part} for part in parts
    ]
    return {"role": role, "content": content, **more}


def results_of(turn: Turn, crops: Sequence[View]) -> list[str | View]:
    """For each of its calls, the crop or the reason that there is none."""
    shown = iter(crops)
    return [f"Error: {error}" if error else next(shown, WITHHELD) for error in turn.errors]


def turn_messages(turn: Turn, crops: Sequence[View]) -> list[Message]:
    """The reply, and its calls' results. Crops go in a user's message, where OpenAI's API and TRL want them."""
    said = message("assistant", turn.reply.text)
    if turn.reply.native_calls:
        said["tool_calls"] = list(map(_tool_call, turn.reply.native_calls))
    messages = [said]
    parts: list[str | View] = []
    for call, result in zip(turn.reply.calls, results_of(turn, crops), strict=True):
        if call.id is None:
            parts += ["<tool_response>\n", result, "\n</tool_response>\n"]
        elif isinstance(result, View):
            messages.append(message("tool", CROP_FOLLOWS, tool_call_id=call.id))
            parts.append(result)
        else:
            messages.append(message("tool", result, tool_call_id=call.id))
    if turn.last:
        parts.append(ANSWER_NOW)
    return [*messages, message("user", *parts)] if parts else messages


def _tool_call(call: Call) -> dict[str, Any]:
    """Servers refuse a chat that holds arguments which aren't a JSON object, though their own model wrote them."""
    made = json.loads(call.body)
    arguments = json.dumps(made["arguments"] if isinstance(made["arguments"], dict) else {})
    return {"id": call.id, "type": "function", "function": {"name": made["name"], "arguments": arguments}}
