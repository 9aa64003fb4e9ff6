"""A vision-language model behind an OpenAI-compatible server, as an observer."""

import base64
import io
import json
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from ave_env.observers import View
from ave_env.support import AVEError, CachedResult, digest, progress, say
from ave_env.tasks import USUAL_GRID, Call, Chat, Reply, chat_of, in_whole_tokens, vlm_spec
from elastic_model.vlms.costs import PROBES

SERVED = "openai:"
USUAL_TOKEN_SIDE = 32
TOKEN_SIDES = (14, 128)
"""Some hosts bill many tokens for each that their model reads, so what they report is kept within these."""
REQUESTS_AT_ONCE = 8
RETRIES = 4
NO_KEY = "none"
NO_ADDRESS = (
    "Set OPENAI_BASE_URL to the server's address, such as http://localhost:8000/v1, or https://api.openai.com/v1 for "
    "OpenAI's own. Pictures are sent nowhere else."
)
Request = dict[str, Any]


class Server:
    """The server that the environment names. Every reply is kept on disk, so that nothing is paid for twice."""

    def __init__(self, model: str, at_once: int) -> None:
        try:
            import openai
        except ImportError:
            raise AVEError(
                f"{SERVED}NAME needs OpenAI's client. In AVE's checkout, run: pip install '.[ask]'"
            ) from None
        address = os.environ.get("OPENAI_BASE_URL", "").strip().rstrip("/")
        if not address.lower().startswith(("http://", "https://")):
            raise AVEError(NO_ADDRESS)
        key = os.environ.get("OPENAI_API_KEY", "").strip() or NO_KEY
        if not key.isascii() or not key.isprintable():
            raise AVEError("OPENAI_API_KEY holds a character that no key has. Copy it again.")
        self.model = model
        self.at_once = at_once
        self.fingerprint = digest(address, model)
        self._host = urlsplit(address).netloc.rpartition("@")[2]
        self._client = openai.OpenAI(base_url=address, api_key=key, max_retries=RETRIES)
        self._sampling = {"temperature": 0}
        self._fetched_keys: set[str] = set()
        self._told_of_reuse = False

    def replies(self, requests: Sequence[Request]) -> list[dict[str, Any]]:
        """If one fails, those under way are finished and kept, and no more are sent."""
        keys = list(map(digest, requests))
        distinct = dict(zip(keys, requests, strict=True))
        threads = ThreadPoolExecutor(self.at_once, thread_name_prefix="ave-request")
        try:
            arriving = threads.map(self._reply, distinct, distinct.values())
            replies = list(progress(arriving, "Asking", total=len(distinct), unit=" requests", leave=False))
        finally:
            threads.shutdown(cancel_futures=True)
        by_key = dict(zip(distinct, replies, strict=True))
        return [by_key[key] for key in keys]

    def _reply(self, key: str, request: Request) -> dict[str, Any]:
        kept = CachedResult("replies", self.fingerprint, key)
        if (reply := kept.read()) is None:
            kept.write(reply := self._fetched(request))
            self._fetched_keys.add(key)
        elif key not in self._fetched_keys and not self._told_of_reuse:
            self._told_of_reuse = True
            say(f"Reusing replies of {self.model}. If its weights have changed, delete {kept.file.parent}.")
        return reply

    def _fetched(self, request: Request) -> dict[str, Any]:
        import openai

        sampling = self._sampling
        try:
            return _read(self._client.chat.completions.create(model=self.model, **request, **sampling))
        except (openai.OpenAIError, ValueError) as error:
            cause = str(error)
            if isinstance(error, openai.APIStatusError):
                cause = f"status {error.status_code}, {error.body}"
            if sampling and isinstance(error, openai.BadRequestError) and "temperature" in cause:
                self._sampling = {}  # Hosted models that reason take no temperature but their own.
                return self._fetched(request)
        if self._client.api_key != NO_KEY:
            cause = cause.replace(self._client.api_key, "[the key]")
        advice = " If it takes no tools, pass --policies self:calls=text." if "tool" in cause.lower() else ""
        raise AVEError(
            f"{self._host} gave no reply as {self.model}: {cause[:500].rstrip('.')}. Check OPENAI_BASE_URL, "
            f"OPENAI_API_KEY and the model's name, and run this again: the replies so far are kept.{advice}"
        )


def _read(completion: Any) -> dict[str, Any]:
    """What is kept of a completion."""
    try:
        choice = completion.choices[0]
        calls = [[each.id, each.function.name, each.function.arguments] for each in choice.message.tool_calls or ()]
        text = choice.message.content or ""
    except (AttributeError, TypeError, IndexError):
        raise ValueError(f"it sent something other than a chat completion: {completion}") from None
    if choice.finish_reason in ("error", "abort") or not isinstance(text, str):
        raise ValueError(f"its reply is no whole text, and ended with {choice.finish_reason!r}")
    return {"text": text, "calls": calls, "prompt_tokens": getattr(completion.usage, "prompt_tokens", None) or 0}


class ServedVLM:
    """OPENAI_BASE_URL and OPENAI_API_KEY say where it is. Its GFLOPs can't be known."""

    calls_tools = True
    precision = "served"

    def __init__(self, model: str, token_side: int | None = None, at_once: int = REQUESTS_AT_ONCE) -> None:
        """Unless a token's side in pixels is given, three small requests find it from the server's own counts."""
        self.server = Server(model, at_once)
        sizes = (token_side, USUAL_GRID, False) if token_side else self._measured()
        self.spec = vlm_spec(SERVED + model, *sizes, digest(self.server.fingerprint, sizes))

    def _measured(self) -> tuple[int, int, bool]:
        """A token's side, a view's grid, and whether every picture costs the same."""
        greys = [View(None, 1, code=_data_url(np.full((side, side, 3), 200, np.uint8), 1)) for side in PROBES]
        requests = [_request(chat_of(views, "Say OK.")) for views in ([], greys[:1], greys[1:])]
        replies = self.server.replies([request | {"max_completion_tokens": 16} for request in requests])
        without, small, large = (reply["prompt_tokens"] for reply in replies)
        if large > small:
            side = math.sqrt((PROBES[1] ** 2 - PROBES[0] ** 2) / (large - small))
            return int(np.clip(round(side), *TOKEN_SIDES)), USUAL_GRID, False
        if small > without:
            grid = min(round(math.sqrt(small - without)), PROBES[1] // TOKEN_SIDES[0])
            return PROBES[1] // grid, grid, True
        say(f"The server doesn't count a picture's tokens, so a token is taken to be {USUAL_TOKEN_SIDE} pixels wide.")
        return USUAL_TOKEN_SIDE, USUAL_GRID, False

    def encode_views(self, pictures: Sequence[np.ndarray]) -> list[str]:
        return [_data_url(picture, self.spec.patch_size) for picture in pictures]

    def believe(self, views: Sequence[Sequence[View]], goals: Any) -> tuple[list[Reply], np.ndarray]:
        requests = [_request(chat_of(own, goal, native=True)) for own, goal in zip(views, goals, strict=True)]
        replies = []
        for kept, own in zip(self.server.replies(requests), views, strict=True):
            calls = tuple(_call(place, *call) for place, call in enumerate(kept["calls"]))
            replies.append(Reply(kept["text"].strip(), calls).after(own))
        return replies, np.full(len(replies), np.nan)

    def gflops(self, counts: np.ndarray) -> np.ndarray:
        return np.full(np.shape(counts), np.nan)


def _call(place: int, id: str | None, name: str, arguments: Any) -> Call:
    with suppress(ValueError, TypeError):  # Arguments that aren't JSON stay as they are, and the model is told.
        arguments = json.loads(arguments)
    return Call.of(arguments, name, id or f"call_{place}")


def _data_url(picture: np.ndarray, token_side: int) -> str:
    in_whole_tokens(picture, token_side).save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _request(chat: Chat) -> Request:
    messages = []
    for message in chat.messages:
        content: Any = [
            part if part["type"] == "text" else {"type": "image_url", "image_url": {"url": part["image"].code}}
            for part in message["content"]
        ]
        messages.append(message | {"content": content if message["role"] == "user" else content[0]["text"]})
    request: Request = {"messages": messages}
    if chat.tool and chat.tool.native:
        request["tools"] = [chat.tool.schema()]
        if chat.must_answer:
            request["tool_choice"] = "none"
    return request
