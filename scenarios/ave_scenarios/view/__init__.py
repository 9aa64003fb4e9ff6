"""`ave view`. The session owns the environment; controls turn events into commands; drawing shows a state."""

from ave_scenarios.view.command import Settings, run
from ave_scenarios.view.session import Session
from ave_scenarios.view.window import FRAME_RATE, Viewer
