"""Layouts that ignore the scene, tuned on training scenes."""

from ave_agents.tuning.sequences import LayoutScorer, continued, first_sequence
from ave_agents.tuning.tuned import Fixed, Growing, Zoom
from ave_agents.tuning.tuning import SHIPPED, Tuning
