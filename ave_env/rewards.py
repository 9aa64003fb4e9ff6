"""Rewards, as functions of one step of the episodes that took it."""

from collections.abc import Callable
from typing import NamedTuple

from ave_env.arrays import Array
from ave_env.tasks import Task


class Transition(NamedTuple):
    task: Task
    before: Array
    """Logits (B, C) before the step; all zero, the uniform belief, at the start."""
    after: Array
    truth: Array
    done: Array


Reward = Callable[[Transition], Array]


def dense(step: Transition) -> Array:
    """The gain in the log-likelihood of the truth."""
    return step.task.log_likelihood(step.after, step.truth) - step.task.log_likelihood(step.before, step.truth)


def sparse(step: Transition) -> Array:
    """How right the final answer is. The core asks only at the end, to spare the observer."""
    return step.task.outcome(step.after, step.truth) * step.done


REWARDS: dict[str, Reward] = {"dense": dense, "sparse": sparse}
