"""The one runner that scores policies, and the statistics of its results."""
