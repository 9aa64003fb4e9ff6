"""What every training loop shares: its scenes, its checkpoints, and the run that keeps them."""

from elastic_model.runs.checkpoint import Checkpoint, EncodedBatches, checkpoint_in
from elastic_model.runs.run import Run
from elastic_model.runs.scenes import RunScenes, is_endless, require_same_scenes
from elastic_model.runs.settings import require_same_settings, with_placeholder_paths
