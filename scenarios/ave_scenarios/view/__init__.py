"""`ave view`. The session owns the environment; controls turn events into commands; drawing shows a state."""
