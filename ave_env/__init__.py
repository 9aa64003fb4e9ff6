"""Gymnasium environments for active visual exploration. Importing this registers `AVE/…`."""

from ave_env.episodes import Transition
from ave_env.geometry import Geometry, Layout, Perturbation, action_to_glimpse, glimpse_to_action
from ave_env.gym import register
from ave_env.observers import Belief, Observer, ObserverSpec, StatefulObserver, View, ViewObserver
from ave_env.scenes import Needle, Question, Scene, SceneSource, open_scenes
from ave_env.sensor import sense
from ave_env.support import AVEError
from ave_env.tasks import Depiction, Sensed, Task

__all__ = [
    "AVEError",
    "Belief",
    "Depiction",
    "Geometry",
    "Layout",
    "Needle",
    "Observer",
    "ObserverSpec",
    "Perturbation",
    "Question",
    "Scene",
    "SceneSource",
    "Sensed",
    "StatefulObserver",
    "Task",
    "Transition",
    "View",
    "ViewObserver",
    "action_to_glimpse",
    "glimpse_to_action",
    "open_scenes",
    "sense",
]

register()
