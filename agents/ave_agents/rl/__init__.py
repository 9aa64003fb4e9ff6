"""The bridge to Stable-Baselines3, and training through it."""

from ave_agents.rl.demonstrations import oracle_demonstrations
from ave_agents.rl.extractor import TokenExtractor
from ave_agents.rl.method import train_method
from ave_agents.rl.method_settings import METHOD_PRESETS, MethodSettings
from ave_agents.rl.settings import PRESETS, AgentSettings
from ave_agents.rl.stock import from_sb3
from ave_agents.rl.train import train_agent
from ave_agents.rl.vec_env import make_vec_env
