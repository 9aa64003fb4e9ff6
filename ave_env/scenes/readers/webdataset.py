"""WebDataset shards: tar files in which KEY.jpg goes with KEY.cls or KEY.json.

A sample gives one scene: its .jpg, or else the image that isn't named as a mask or a depth map. Images with dots in
their names, such as cat.1.jpg, are scenes of their own where each has its own label file.
"""

import json
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

from ave_env.scenes.classes import from_names
from ave_env.scenes.files import EncodedScenes, stamp, subfolders
from ave_env.scenes.images import is_image
from ave_env.scenes.readers.label_file import VALIDATION_NAME
from ave_env.scenes.readers.request import ANY_SPLIT, Request
from ave_env.scenes.source import Label
from ave_env.support import AVEError, digest, progress

LABEL_FIELDS = ("cls", "json")
NOT_THE_SCENE = re.compile(r"mask|seg|depth|normal|label|alpha|edge|thumb")
THE_SCENE = re.compile(r"(image|img|rgb|input)\.")

Sample = dict[str, tarfile.TarInfo]
"""The files of one key, by all that follows the first dot in their names."""


def read_webdataset(request: Request) -> "TarScenes | None":
    files = [] if request.labels else request.files(".tar")
    # ImageNet's archives often stay beside the folders that they were unpacked to.
    unpacked = request.path.is_dir() and ANY_SPLIT.keys() & set(subfolders(request.path))
    if not files or (unpacked and files[0].parent == request.path):
        return None
    scenes = TarScenes(files, request.unlabelled)
    request.summary.labels = "each sample's .cls or .json"
    request.summary.use(*files)
    request.summary.pass_over(sorted(scenes.unread), "in the shards, but neither a sample's scene nor its label")
    return scenes


def _samples(archive: tarfile.TarFile) -> list[Sample]:
    samples: list[Sample] = []
    latest: dict[tuple[str, str], Sample] = {}
    for member in archive:
        folder, _, name = member.name.rpartition("/")
        stem, _, field = name.partition(".")
        if member.isfile() and stem:
            if (folder, stem) not in latest or field.lower() in latest[folder, stem]:  # a key that is used again
                samples.append({})
                latest[folder, stem] = samples[-1]
            latest[folder, stem][field.lower()] = member
    return samples


def _scenes_of(sample: Sample) -> dict[str, list[str]]:
    """The field of each scene in a sample, with the fields that may label it."""
    images = [field for field in sample if is_image(f"key.{field}")]
    images = [field for field in images if not NOT_THE_SCENE.search(field)] or images
    labels = sorted(
        (field for field in sample if field.rpartition(".")[2] in LABEL_FIELDS),
        key=lambda field: not field.endswith("cls"),
    )
    own = {
        image: [label for label in labels if label.rpartition(".")[0] == image.rpartition(".")[0]] for image in images
    }
    numbered = all(re.search(r"\d.*\.", image) for image in images)
    if len({image.rpartition(".")[0] for image in images}) == len(images) and (
        all(own.values()) or (numbered and not labels)
    ):
        return own  # Names with dots in them, such as `cat.1.jpg`, which the format would take for one sample.
    for suits in (lambda field: field in ("jpg", "jpeg"), lambda field: "." not in field, THE_SCENE.match, bool):
        if len(chosen := list(filter(suits, images))) == 1:
            return {chosen[0]: labels}
    raise ValueError(f"both {sample[images[0]].name} and {sample[images[1]].name} might be the scene. Keep one")


def _label(archive: tarfile.TarFile, member: tarfile.TarInfo) -> str | None:
    content = archive.extractfile(member)
    assert content
    text = content.read().decode("utf-8-sig").strip()
    label = text if member.name.lower().endswith("cls") else json.loads(text).get("label")
    if label is not None and (isinstance(label, list | dict) or str(label).startswith("-")):
        raise ValueError(f"{member.name} has the label {label!r}, which is no class. Pass --unlabelled")
    return None if label is None else str(label)


class TarScenes(EncodedScenes):
    """Reads each image in place, by its offset. Nothing is unpacked."""

    def __init__(self, files: Sequence[Path], unlabelled: bool) -> None:
        self.files = [file.absolute() for file in files]
        self.entries: list[tuple[int, int, int, str]] = []  # shard, offset, size, name
        twins = len({file.name for file in files}) < len(files)
        self.shard_names = ["/".join(file.parts[-3:]) if twins else file.name for file in self.files]
        self.unread: set[str] = set()
        names: list[str | None] = []
        for shard, file in enumerate(progress(self.files, "Indexing", unit=" shards")):
            try:
                names += self._index(shard, file, unlabelled)
            except (OSError, tarfile.TarError, ValueError, AttributeError, RecursionError) as error:
                raise AVEError(f"Can't read {file} as an uncompressed WebDataset shard: {error}") from None
        if not self.entries:
            raise AVEError(f"{files[0]} holds no images. If it is an archive of a data set, unpack it first.")
        self.labels = None
        self.labelled = "none"
        first = self.entries[0][3]
        if not unlabelled and (any(names) or VALIDATION_NAME.search(first)):
            if not all(names):
                missing = self.name([bool(name) for name in names].index(False))
                raise AVEError(
                    f"{missing} has no .cls file. Unpack the archive beside its labels, or pass --unlabelled."
                )
            self.labels, self.classes = from_names([str(name) for name in names])
            self.labelled = "single"

    def _index(self, shard: int, file: Path, unlabelled: bool) -> list[str | None]:
        found = []
        with tarfile.open(file, "r:") as archive:
            for sample in _samples(archive):
                scenes = _scenes_of(sample)
                self.unread |= {f"*.{field}" for field in set(sample).difference(scenes, *scenes.values())}
                for image, fields in scenes.items():
                    labels = (_label(archive, sample[field]) for field in fields if not unlabelled)
                    found.append((sample[image], next(filter(None, labels), None)))
        found.sort(key=lambda scene: scene[0].offset_data)
        self.entries += [(shard, member.offset_data, member.size, member.name) for member, _ in found]
        return [label for _, label in found]

    def __len__(self) -> int:
        return len(self.entries)

    def image_file(self, index: int) -> bytes:
        shard, offset, length, _ = self.entries[index]
        with self.files[shard].open("rb") as archive:
            archive.seek(offset)
            return archive.read(length)

    def label(self, index: int) -> Label:
        return None if self.labels is None else int(self.labels[index])

    def name(self, index: int) -> str:
        return f"{self.shard_names[self.entries[index][0]]}/{self.entries[index][3]}"

    def fingerprint(self) -> str:
        return digest([stamp(file.parent, [file.name]) for file in self.files], self.labelled)
