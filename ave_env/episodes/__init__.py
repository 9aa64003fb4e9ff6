"""The batched core: what episodes share, their rules, their stepping, observations and rewards."""

from ave_env.episodes.episodes import Episodes
from ave_env.episodes.observations import Observation, observation_space, observe, select
from ave_env.episodes.rewards import Transition
from ave_env.episodes.rules import FROM_PATCHES, NO_KEYWORDS, Rules, trimmed_tokens, usual_budget, usual_budgets
from ave_env.episodes.setup import MAX_SCENE_SIZE, SensingSettings, Setup, SetupSettings, open_observer
