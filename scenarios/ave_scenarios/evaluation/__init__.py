"""Evaluation as a library: the one runner that scores policies, and the results that it gives."""

from ave_scenarios.evaluation.comparison import compare, evaluate
from ave_scenarios.evaluation.entries import Entry
from ave_scenarios.evaluation.figures import without_threshold
from ave_scenarios.evaluation.results import Results
from ave_scenarios.evaluation.runner import Runner, readable
from ave_scenarios.evaluation.scores import FEWEST_FOR_AN_INTERVAL, Scored
from ave_scenarios.evaluation.settings import Comparison, budget_list, listed, names, photographs
from ave_scenarios.evaluation.tables import IDENTICAL
from ave_scenarios.evaluation.trajectories import read_trajectory
