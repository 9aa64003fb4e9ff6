"""All that differs between tasks, in a file for each."""

from ave_env.tasks.answer import USUAL_VLM, Answer, transcript
from ave_env.tasks.answer_chat import (
    ANSWER_NOW,
    Chat,
    Prompt,
    Reply,
    Turn,
    Zooming,
    chat_of,
    demonstrated,
    message,
    results_of,
)
from ave_env.tasks.answer_views import USUAL_GRID, in_whole_tokens, vlm_spec
from ave_env.tasks.classes import USUAL_MAPPER, NamingClasses
from ave_env.tasks.depiction import TOP, Depiction, brief
from ave_env.tasks.detect import Detect
from ave_env.tasks.labels import ClassMap, Labels, class_map
from ave_env.tasks.resolving import classification, is_built_in, resolve_task
from ave_env.tasks.statistics import Estimate, Proportion, Resampled, Score, resampling_weights
from ave_env.tasks.task import Sensed, Task, outcomes_of
from ave_env.tasks.zoom import COORDINATES, Call, ZoomTool
