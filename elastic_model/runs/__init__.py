"""What every training loop shares: its scenes, its checkpoints, and the run that keeps them."""

from elastic_model.runs.checkpoint import Checkpoint
from elastic_model.runs.run import Run
from elastic_model.runs.scenes import RunScenes, is_endless, readable_part
from elastic_model.runs.settings import require_same_settings, without_folders

__all__ = [
    "Checkpoint",
    "Run",
    "RunScenes",
    "is_endless",
    "readable_part",
    "require_same_settings",
    "without_folders",
]
