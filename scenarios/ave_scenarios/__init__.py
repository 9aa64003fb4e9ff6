"""What a user runs: the `ave` command and its experiments. It has no Python API."""

__all__: list[str] = []
