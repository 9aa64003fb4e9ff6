"""Evaluation as a library, and over it the `ave` command. The library is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ave_scenarios.asking import Answered, ask
    from ave_scenarios.evaluation import Results, evaluate
    from ave_scenarios.finding import Detection, Found, find

__version__ = "0.1.0"
__all__ = ["Answered", "Detection", "Found", "Results", "ask", "evaluate", "find"]

_LAZY = {
    "Answered": "asking",
    "ask": "asking",
    "Results": "evaluation",
    "evaluate": "evaluation",
    "Detection": "finding",
    "Found": "finding",
    "find": "finding",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"ave_scenarios.{_LAZY[name]}"), name)
