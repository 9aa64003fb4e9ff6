"""The one way that a policy is played and scored."""

from ave_agents.referee.needs import (
    ModelId,
    require_suited,
    rules_for,
    settings_of,
    step_tokens,
    stepping_rules,
    unknown_wrapper,
)
from ave_agents.referee.referee import Referee
from ave_agents.referee.rollout import Rollout, play_out, split_steps
