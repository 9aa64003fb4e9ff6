"""The core behind Gymnasium's interfaces: the single and vector environments, wrappers and ids."""

from ave_env.gym.adapter import MOST_EMPTY
from ave_env.gym.answer import ZoomEpisode, ZoomEpisodes
from ave_env.gym.registration import ENVIRONMENTS, register
from ave_env.gym.wrappers import NoisySensor, PyramidActions, VectorNoisySensor, VectorPyramidActions
