"""The settings of `ave view`."""

from dataclasses import dataclass
from pathlib import Path

from ave_scenarios.flags import GridFlags, ModelFlags


@dataclass(frozen=True)
class Settings(GridFlags, ModelFlags):
    policy: str | None = None
    """A policy to watch, or two to four, comma-separated, to race: agent, greedy, grid, central, edge, a path…"""
    budget: int | None = None
    """Tokens: by default 48, or for a map observer enough for several glimpses."""
    scene: int = 0
    """The scene to start on, counted from 0."""
    goal: str | None = None
    """What to search for or to detect: a class or, with --model owl-vit, any words. Or one of a scene's questions."""
    blind: bool = False
    """Hide the scene and the label until the end."""
    record: Path | None = None
    """Write one episode of --policy or --replay to this .gif or .mp4, with no window, and exit."""
    record_size: str = "768x576"
    """The recording's width and height, in pixels."""
    replay: Path | None = None
    """An episode saved with the K key, or a comparison's trajectories.parquet. Its data, model and budget are used."""
    episode: int | None = None
    """Which of the trajectories to replay: by default 0."""
    out: Path = Path("runs/view")
    """The folder for screenshots and saved episodes."""
