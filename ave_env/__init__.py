"""Gymnasium environments for active visual exploration. Importing this registers `AVE/…`."""

from ave_env.boxes import Layout, action_to_glimpse, glimpse_to_action
from ave_env.errors import AVEError
from ave_env.observer import Belief, Observer, ObserverSpec
from ave_env.perturbations import Perturbation
from ave_env.registration import register
from ave_env.rewards import Transition
from ave_env.scenes.needle import Needle
from ave_env.scenes.opening import open_scenes
from ave_env.scenes.source import SceneSource

__all__ = [
    "AVEError",
    "Belief",
    "Layout",
    "Needle",
    "Observer",
    "ObserverSpec",
    "Perturbation",
    "SceneSource",
    "Transition",
    "action_to_glimpse",
    "glimpse_to_action",
    "open_scenes",
]

register()
