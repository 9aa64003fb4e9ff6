"""Files from the Hugging Face hub."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from safetensors import SafetensorError

from ave_env.support import AVEError

VIT_B = "google/vit-base-patch16-224"
DINOV2_SMALL = "facebook/dinov2-small"
REVISIONS = {
    VIT_B: "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    DINOV2_SMALL: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
}
"""Shipped weights were fitted to these, and would be lost to a change upstream."""
HUB = "hf-hub:"
STORED_FILES = [
    *(f"*{kind}.json" for kind in ("agent", "method", "model", "mapper")),
    *(f"*{kind}-{'[0-9a-f]' * 12}.safetensors" for kind in ("agent", "model", "mapper")),
    "*seen.safetensors",
    "config.json",
]
"""What it takes to play. A repository may also hold checkpoints and logs."""
SETTING_FILES = ["*.json", "*.txt", "*.jinja", "*.model"]
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
"""The second is fetched only from a repository that lacks the first, and only tensors are read from it."""
SUBFOLDERS = "*/*"
COMMIT = re.compile("[0-9a-f]{40}")
DOWNLOADERS = ("huggingface_hub", "http", "urllib3")


class UnreachableError(AVEError):
    """The hub didn't answer, so asking it for another file would only wait again."""


@contextmanager
def from_hub(what: str) -> Iterator[None]:
    """Turn any failure to download `what` into a message."""
    try:
        yield
    except SafetensorError as error:
        raise AVEError(f"The weights of {what} are damaged ({error}). Delete them, and get them again.") from None
    except Exception as error:
        # Each release of the hub has its own HTTP client, and hf_xet raises RuntimeError.
        if not isinstance(error, OSError | RuntimeError) and not type(error).__module__.startswith(DOWNLOADERS):
            raise
        kind = UnreachableError if type(error).__name__ == "LocalEntryNotFoundError" else AVEError
        raise _unavailable(what, type(error).__name__, kind) from None


def _unavailable(what: str, cause: str, kind: type[AVEError] = AVEError) -> AVEError:
    return kind(
        f"Can't get {what} from the Hugging Face hub, and it is not in the local cache ({cause}). "
        "Check the name and the connection. For a private or gated repository, run `hf auth login`. With no network, "
        "copy the cache from a connected machine and set HF_HOME. `--data needle` needs no download."
    )


def repository_and_revision(name: str) -> tuple[str, str | None]:
    """From `OWNER/NAME`, which may begin with `hf-hub:` and end with @REVISION."""
    repository, _, revision = name.removeprefix(HUB).partition("@")
    return repository, revision or REVISIONS.get(repository)


def hub_file(name: str, file: str) -> Path:
    """One file of a repository. No request is made if the cache holds it, or knows that there is none."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, revision = repository_and_revision(name)
    with from_hub(f"{repository}/{file}"):
        found = try_to_load_from_cache(repository, file, revision=revision)
        found = found or hf_hub_download(repository, file, revision=revision)
    if not isinstance(found, str):
        raise _unavailable(f"{repository}/{file}", "the repository has no such file")
    return Path(found)


def pretrained_folder(name: str, needs: Sequence[str] = ()) -> Path:
    """A repository's model and processor as a local folder, which `from_pretrained` then reads with no request.

    The cached copy is used if it has the weights and the files in `needs`: another program may have fetched only part.
    """
    for weights in WEIGHT_FILES:
        if folder := _cached(name, [*SETTING_FILES, weights], [weights, "config.json", *needs], SUBFOLDERS):
            return folder
    for weights in WEIGHT_FILES:
        folder = _download(name, [*SETTING_FILES, weights], SUBFOLDERS)
        if any(folder.glob(weights)):
            return folder
    raise _unavailable(name, "no weights were found")


def stored_folder(name: str | Path) -> Path:
    """The folder that AVE wrote: at this path, or downloaded from `hf-hub:REPOSITORY`, which may end with @REVISION."""
    return _stored_snapshot(str(name)) if str(name).startswith(HUB) else Path(name).expanduser()


def is_stored_by_ave(name: str) -> bool:
    """Whether AVE wrote this repository. Every other library's has a config.json."""
    if repository_and_revision(name)[0] in REVISIONS or _cached(name, ["config.json"], ["config.json"]):
        return False
    return not (_stored_snapshot(name) / "config.json").exists()


@cache
def _stored_snapshot(name: str) -> Path:
    """Once in a process, so that an agent and its observer are of one revision. A branch is checked for news."""
    is_pinned = COMMIT.fullmatch(repository_and_revision(name)[1] or "")
    cached = _cached(name, STORED_FILES, ["**/*.safetensors"]) if is_pinned else None
    return cached or _download(name, STORED_FILES)


def _cached(name: str, patterns: list[str], needs: list[str], ignored: str | None = None) -> Path | None:
    try:
        folder = _download(name, patterns, ignored, local_files_only=True)
    except AVEError:
        return None
    return folder if all(any(folder.glob(pattern)) for pattern in needs) else None


def _download(name: str, patterns: list[str], ignored: str | None = None, local_files_only: bool = False) -> Path:
    from huggingface_hub import snapshot_download

    repository, revision = repository_and_revision(name)
    with from_hub(repository):
        folder = snapshot_download(
            repository,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=ignored,
            local_files_only=local_files_only,
        )
    return Path(folder)
