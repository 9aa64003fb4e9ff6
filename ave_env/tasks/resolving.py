"""From whatever a user passes as `task` to a task."""

from typing import Any

from ave_env.scenes import SceneSource
from ave_env.support import as_instance, is_reference, load_attribute, require_choice
from ave_env.tasks.answer import Answer
from ave_env.tasks.classify import Agreement, Classify
from ave_env.tasks.detect import Detect
from ave_env.tasks.multi_label import MultiLabel
from ave_env.tasks.reconstruct import Reconstruct
from ave_env.tasks.search import Search
from ave_env.tasks.segment import Segment
from ave_env.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "classify": Classify,
    "multi-label": MultiLabel,
    "search": Search,
    "segment": Segment,
    "reconstruct": Reconstruct,
    "detect": Detect,
    "answer": Answer,
}


def classification(source: SceneSource) -> str:
    """The name of the kind that these scenes' labels suit."""
    return "multi-label" if source.labelled == "multi" else "classify"


def resolve_task(task: Any, source: SceneSource) -> Task:
    """A name, `module:attribute`, a `Task` or its class. None is the source's own, or else classification."""
    require_choice("kind of labels", source.labelled, ("single", "multi", "none"))
    if task is None:
        task = source.default_task or classification(source)
    if is_reference(task):
        return as_instance(load_attribute(task), Task, task)
    if not isinstance(task, str):
        return as_instance(task, Task, f"task={task!r}")
    require_choice("task", task.lower(), TASKS, "module:attribute")
    return Agreement() if TASKS[task.lower()] is Classify and source.labelled == "none" else TASKS[task.lower()]()


def is_built_in(task: Task) -> bool:
    return type(task) in (Agreement, *TASKS.values())
