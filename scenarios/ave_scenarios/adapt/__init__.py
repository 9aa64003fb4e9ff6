"""`ave adapt`."""
