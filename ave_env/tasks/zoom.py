"""The zoom tool, with Qwen3-VL's name and arguments: describing it to a model, and reading the model's calls."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

TOOL = "image_zoom_in_tool"
COORDINATES = ("relative", "pixels")
RELATIVE = (1000, 1000)
LEAST_PIXELS = 32
"""A box is grown to this width and height, as Qwen's own tool grows it."""
WRITTEN_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)


class MalformedCallError(Exception):
    """The model's mistake, and not the user's. Its message goes back to the model."""


class Call(NamedTuple):
    """A tool call as the model made it, right or wrong."""

    body: str
    """JSON with a `name` and `arguments`, or whatever was written in its place."""
    id: str | None = None
    """A server's name for a native call. None for one that was written in the reply."""

    @classmethod
    def of(cls, arguments: Any, name: str = TOOL, id: str | None = None) -> "Call":
        return cls(json.dumps({"name": name, "arguments": arguments}, default=str), id)

    @property
    def written(self) -> str:
        return f"<tool_call>\n{self.body}\n</tool_call>"

    def corners(self) -> np.ndarray:
        """Its x1, y1, x2 and y2."""
        try:
            call = json.loads(self.body)
            name = call["name"]
            arguments = json.loads(call["arguments"]) if isinstance(call["arguments"], str) else call["arguments"]
            box = arguments.get("bbox_2d")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise MalformedCallError('A call must be a JSON object with a "name" and its "arguments".') from None
        if name != TOOL:
            raise MalformedCallError(f"The only tool is {TOOL}.")
        if arguments.get("img_idx") not in (None, 0, "0"):
            raise MalformedCallError("img_idx must be 0: give the box in the first image.")
        are_numbers = isinstance(box, list) and all(type(each) in (int, float) and abs(each) < 1e9 for each in box)
        if not are_numbers or len(box) != 4:
            raise MalformedCallError("bbox_2d must be four numbers: [x1, y1, x2, y2].")
        return np.array(box, np.float64)


def written_calls(reply: str) -> list[Call]:
    """Those between <tool_call> tags. One that the model only thought of making doesn't count."""
    return [Call(body.strip()) for body in WRITTEN_CALL.findall(reply.rpartition("</think>")[2])]


@dataclass(frozen=True)
class ZoomTool:
    """The tool as one episode offers it."""

    zooms: int
    """How many the budget pays for."""
    pixels: tuple[int, int] | None = None
    """The first view's width and height, if coordinates are its pixels. Otherwise they run from 0 to 1000."""
    native: bool = False
    """Whether it is offered through a server's `tools`, rather than in the prompt."""

    @property
    def frame(self) -> tuple[int, int]:
        """The coordinates of the picture's bottom right corner."""
        return self.pixels or RELATIVE

    def in_pixels_of(self, patches: np.ndarray, token_side: int) -> "ZoomTool":
        """With the coordinates of a first view of these patches (T, 3), as the model is shown it."""
        columns, rows = (len(np.unique(patches[:, axis])) for axis in (0, 1))
        return replace(self, pixels=(columns * token_side, rows * token_side))

    def schema(self) -> dict[str, Any]:
        width, height = self.frame
        corners = (
            "The region's top left and bottom right corners, as [x1, y1, x2, y2]. "
            f"In the first image, x runs from 0 to {width} and y from 0 to {height}."
        )
        properties = {
            "bbox_2d": {
                "type": "array",
                "items": {"type": "number"},
                "minItems": 4,
                "maxItems": 4,
                "description": corners,
            },
            "label": {"type": "string", "description": "What the region holds."},
            "img_idx": {"type": "number", "description": "The image to zoom in on, which is always 0."},
        }
        parameters = {"type": "object", "properties": properties, "required": list(properties)}
        description = "Zoom in on a region of the image, and see it in more detail."
        return {"type": "function", "function": {"name": TOOL, "description": description, "parameters": parameters}}

    def instructions(self) -> str:
        """The system prompt."""
        times = "once" if self.zooms == 1 else f"up to {self.zooms} times"
        aim = (
            f"Answer the question about the image. You may zoom in {times}. Put your answer in <answer></answer> tags."
        )
        if self.native:
            return aim
        form = Call('{"name": <function-name>, "arguments": <args-json-object>}').written
        return f"{aim}\n\n# Tools\n\n<tools>\n{json.dumps(self.schema())}\n</tools>\n\nTo call a tool, write:\n{form}"

    def rectangle(self, call: Call, size: Sequence[int], closest: float, tokens: int) -> np.ndarray:
        """What a call asks for of a picture of this width and height, as fractions of its longer side.

        It is cut to the picture, and grown where it is past the zoom limit `closest`, or thinner than one token.
        """
        whole = np.asarray(size, np.float64)
        low, high = (call.corners().reshape(2, 2) / self.frame).clip(0, 1) * whole
        if (high <= low).any():
            width, height = self.frame
            raise MalformedCallError(f"bbox_2d needs 0 <= x1 < x2 <= {width} and 0 <= y1 < y2 <= {height}.")
        least = max(LEAST_PIXELS, closest * whole.max(), (high - low).max() / tokens)
        lengths = np.minimum(np.maximum(high - low, least), whole)
        corner = ((low + high - lengths) / 2).clip(0, whole - lengths)
        return np.concatenate([corner, lengths]) / whole.max()

    def call_for(self, rectangle: np.ndarray, extent: Sequence[float], label: str = "") -> Call:
        """The call that asks for a rectangle, to the nearest coordinate."""
        low = np.rint(rectangle[:2] / extent * self.frame).clip(0, np.subtract(self.frame, 1))
        high = np.rint((rectangle[:2] + rectangle[2:]) / extent * self.frame).clip(low + 1, self.frame)
        return Call.of({"bbox_2d": [int(each) for each in (*low, *high)], "label": label, "img_idx": 0})
