"""Policies, and the bridge to Stable-Baselines3, which is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ave_agents.policy import Briefing, Planner, Policy
from ave_agents.registry import register_policy

if TYPE_CHECKING:
    from ave_agents.rl.agent import load_agent
    from ave_agents.rl.extractor import TokenExtractor
    from ave_agents.rl.vec_env import make_vec_env

__all__ = ["Briefing", "Planner", "Policy", "TokenExtractor", "load_agent", "make_vec_env", "register_policy"]

_LAZY = {"load_agent": "agent", "TokenExtractor": "extractor", "make_vec_env": "vec_env"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"ave_agents.rl.{_LAZY[name]}"), name)
