"""Pictures of an episode, for `render` and the viewer. Importing this loads pygame."""

from ave_env.rendering.dashboard import GAP, draw_episode, draw_race, text_size
from ave_env.rendering.palette import BACKGROUND, BLUE, DIM, LINE, ORANGE, PANEL, TEXT, YELLOW
from ave_env.rendering.pictures import Detail, Overlays, draw_aim
from ave_env.rendering.screen import Screen, as_array, open_window
from ave_env.rendering.snapshot import Snapshot, take_snapshot
from ave_env.rendering.text import clean, font, text_width, write
from ave_env.rendering.viewport import MOST_ZOOM, View, Viewport
