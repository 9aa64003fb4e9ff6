"""`ave find`, and `ave_scenarios.find`."""

from ave_scenarios.finding.command import Settings, run
from ave_scenarios.finding.finder import find, phrases_in
from ave_scenarios.finding.found import Detection, Found
from ave_scenarios.finding.pictures import Picture, pictures_in
