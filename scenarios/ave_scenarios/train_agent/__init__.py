"""`ave train-agent`."""
