"""`ave pack`."""
