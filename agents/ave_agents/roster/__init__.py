"""From a policy's name to a policy."""

from ave_agents.roster.names import PLANNERS, POLICIES, RESERVED, register_policy, shipped_agents, usual_policies
from ave_agents.roster.registry import NamedObserver, Roster
