"""`ave bench`: speed, as ratios to baselines in the same run."""

from ave_scenarios.bench.command import Settings, run
