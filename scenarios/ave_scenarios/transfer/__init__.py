"""`ave transfer`: a new head on a frozen backbone, either a classifier as in Beyond Grids or a map observer."""

from ave_env.support import AVEError, require_choice
from ave_scenarios.transfer.classifier import transfer_classifier
from ave_scenarios.transfer.mapper import transfer_mapper
from ave_scenarios.transfer.settings import Settings

TRANSFERS = {
    "classify": transfer_classifier,
    "multi-label": transfer_classifier,
    "search": transfer_mapper,
    "segment": transfer_mapper,
}


def run(settings: Settings) -> None:
    task = settings.task or "classify"
    require_choice("task to fit a head for", task, TRANSFERS)
    if settings.unlabelled:
        raise AVEError("A head is fitted to labels. Leave out --unlabelled.")
    TRANSFERS[task](settings)
