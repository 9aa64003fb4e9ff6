"""`ave train-model`."""
