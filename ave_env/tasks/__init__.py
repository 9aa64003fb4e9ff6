"""All that differs between tasks, in a file for each."""

from ave_env.tasks.depiction import TOP, Depiction, brief
from ave_env.tasks.labels import ClassMap, Labels
from ave_env.tasks.mapping import USUAL_MAPPER
from ave_env.tasks.naming import NamingClasses
from ave_env.tasks.resolving import classification, is_built_in, resolve_task
from ave_env.tasks.statistics import Estimate, Proportion, Resampled, Score, resampling_weights
from ave_env.tasks.task import Sensed, Task, outcomes_of

__all__ = [
    "TOP",
    "USUAL_MAPPER",
    "ClassMap",
    "Depiction",
    "Estimate",
    "Labels",
    "NamingClasses",
    "Proportion",
    "Resampled",
    "Score",
    "Sensed",
    "Task",
    "brief",
    "classification",
    "is_built_in",
    "outcomes_of",
    "resampling_weights",
    "resolve_task",
]
