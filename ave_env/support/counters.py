"""An episode's random numbers come from the seed and its number, so batching and resuming don't change them."""

import numpy as np


def scramble(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, which turns counters into independent-looking bits."""
    values = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def first_draws(seeds: np.ndarray) -> np.ndarray:
    """The bits of the first episode after an environment is reset with each of these seeds."""
    return scramble(scramble(seeds))
