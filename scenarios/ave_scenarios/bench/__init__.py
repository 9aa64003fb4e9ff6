"""`ave bench`: speed, as ratios to baselines in the same run."""
