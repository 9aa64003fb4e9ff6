"""`ave ask`, and `ave_scenarios.ask`."""

from ave_scenarios.asking.asker import Answered, ask
from ave_scenarios.asking.command import Settings, run
