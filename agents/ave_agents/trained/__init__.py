"""Trained agents: their networks, playing and storing. None of it needs an RL library."""

from ave_agents.trained.agent import Agent, load_agent
from ave_agents.trained.pooling import FEATURES, POINTER, PoolShape, TokenPool
from ave_agents.trained.runs import finished_runs, method_in, write_method
from ave_agents.trained.spotter import Spotter, SpotterShape
from ave_agents.trained.view_scorer import ScorerShape, ViewScorer
