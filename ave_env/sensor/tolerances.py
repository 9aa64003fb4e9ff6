"""What the compiled kernel and the torch path must agree on."""

SNAP = 1e-3
"""A box that overlaps a pixel by less than this, in pixels, only does so by rounding."""
THINNEST = 1 / 16
"""A box narrower than this, in pixels, is widened to it."""
