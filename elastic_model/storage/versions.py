"""The shipped models' versions, and which of them something that was stored needs."""

from pathlib import Path

from ave_env.support import digest
from elastic_model.storage.bundle import read_record
from elastic_model.storage.saving import stored_fingerprint

WEIGHTS = Path(__file__).parent.parent / "weights"
SHIPPED = {
    "elastic-vit-b": "elastic-vit-b-v1",
    "elastic-vit-b-coco": "elastic-vit-b-coco-v1",
    "elastic-vit-b-paper": "elastic-vit-b-paper-v1",
    "needle-vit": "needle-vit-v1",
}
"""Each short name's current version."""
VERSIONS = ("elastic-vit-b-v1", "elastic-vit-b-v2", "elastic-vit-b-coco-v1", "elastic-vit-b-paper-v1", "needle-vit-v1")
"""A versioned name never changes its weights, and never goes."""


def version_with(name: str, fingerprint: str | None) -> str | None:
    """For a short name, with any prefixes such as `split:`, the versioned name that has this fingerprint."""
    *prefixes, short = name.split(":")
    for version in (version for version in VERSIONS if version.rpartition("-v")[0] == short):
        own = stored_fingerprint(read_record(WEIGHTS / version, "model"))
        for prefix in reversed(prefixes):
            own = digest(prefix, own)
        if own == fingerprint:
            return ":".join([*prefixes, version])
    return None
