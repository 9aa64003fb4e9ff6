"""The protocol of a policy, and the policies that need neither tuning nor training."""

from ave_agents.policies.answering import POLICIES as FOR_TEXT
from ave_agents.policies.answering import Withheld
from ave_agents.policies.controls import Shuffled, StopWhenSure
from ave_agents.policies.detecting import POLICIES as FOR_BOXES
from ave_agents.policies.detecting import GreedyTiles, TileSearch
from ave_agents.policies.game import Briefing, Game
from ave_agents.policies.greedy import Greedy, Seek
from ave_agents.policies.heuristics import Attention, Central, Edge, Grid, Random
from ave_agents.policies.moves import Move, checked, in_steps
from ave_agents.policies.oracle import USUAL_CANDIDATES, MapOracle, Oracle
from ave_agents.policies.policy import Planner, Policy, model_of, seen_by
