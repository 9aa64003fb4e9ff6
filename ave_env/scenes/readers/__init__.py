"""One reader for each form of data on disk. Each returns None for a path that is not in its form."""
