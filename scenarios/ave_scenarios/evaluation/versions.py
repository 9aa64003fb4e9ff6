"""A short name, such as `elastic-vit-b`, stands for whichever version a stored agent, run or recording needs."""

from dataclasses import replace
from typing import Any

from ave_env.observers import AnyObserver, ObserverSpec


def needed_version(observer: Any, fingerprint: str | None) -> AnyObserver:
    """Its version with this fingerprint, under the same name; or `observer` itself, if it has no such other."""
    spec = observer.spec
    if fingerprint in (None, spec.fingerprint):
        return observer
    from elastic_model import load_observer
    from elastic_model.storage import version_with

    version = version_with(spec.name, fingerprint)
    is_shipped = version_with(spec.name, spec.fingerprint)  # A user's own weights can go by any name.
    if not (version and is_shipped):
        return observer
    other: Any = load_observer(version, observer.device, observer.precision)
    other.spec = replace(other.spec, name=spec.name)
    return other


def version_notes(specs: list[ObserverSpec]) -> list[str]:
    """Which version each short name stood for, where that isn't its current one."""
    from elastic_model.storage import SHIPPED, version_with

    versions = {spec.name: version_with(spec.name, spec.fingerprint) for spec in specs}
    return [
        f"{name} stands for {version} here, which a policy or the repeated run was made with."
        for name, version in versions.items()
        if version and version.rpartition(":")[2] not in SHIPPED.values()
    ]
