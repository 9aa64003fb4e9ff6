"""`ave find`, and `ave_scenarios.find`."""

from ave_scenarios.finding.command import Settings, run
from ave_scenarios.finding.finder import find, phrases_in
from ave_scenarios.finding.found import Detection, Found
from ave_scenarios.finding.pictures import Picture, pictures_in
from ave_scenarios.finding.searching import SURE, owl_vit, picture_shape, require_words, sizes_for

__all__ = [
    "SURE",
    "Detection",
    "Found",
    "Picture",
    "Settings",
    "find",
    "owl_vit",
    "phrases_in",
    "picture_shape",
    "pictures_in",
    "require_words",
    "run",
    "sizes_for",
]
