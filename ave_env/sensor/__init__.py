"""The sensor: it cuts boxes from scenes and resamples each to a patch.

Both resamplings follow one rule. An output pixel is the mean of the scene over a window around its
centre, slid to stay inside the box. A window one scene pixel wide is `bilinear`, with
half-pixel centres and no antialiasing. `area` widens it to the output pixel's whole footprint.
"""

from ave_env.sensor.canvas import UNSEEN, Canvases, mark_seen, paint
from ave_env.sensor.cutting import RESAMPLINGS, cut_view, scene_size, sense, sense_into, sense_layout
