"""The ids that a version's records really have, where its dataset.json may have been edited."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

from beam_tfrec import storage
from beam_tfrec.dataset import consistency, layout
from beam_tfrec.dataset.metadata import Version
from beam_tfrec.errors import DataError
from beam_tfrec.fields.object_features import LABELS, NAMES
from beam_tfrec.records import example
from beam_tfrec.records.example import NotAnExample
from beam_tfrec.records.files import payloads
from beam_tfrec.storage import paths

# How much of a version is read to see whether its classes are those of its records.
_SAMPLED_RECORDS = 2_000
_SAMPLED_BYTES = 200 << 20


def listed_classes(folder: str) -> list[str]:
    try:
        return example.text(storage.read(paths.join(folder, layout.CLASSES))).splitlines()
    except FileNotFoundError:
        return []


def true_classes(version: Version) -> list[str]:
    """For a dataset.json that is not known to be as a build left it. The records decide."""
    stated, listed = version.metadata.classes, listed_classes(version.folder)
    pairs = set(_pairs(version, "label", "label_text"))
    fitting = [it for it in (stated, listed) if not consistency.misnamed(it, pairs)]
    if fitting:
        # Of two that fit, one may have lost classes that are not in use.
        return listed if len(fitting) == 2 and listed[: len(stated)] == stated else fitting[0]
    names = {number: example.text(name) for number, name in pairs if number >= 0}
    if names.keys() == set(range(len(names))) and len(names) >= max(len(stated), len(listed)):
        return [name for _, name in sorted(names.items())]
    raise DataError(
        f"The classes in {version.path(layout.METADATA)} and {layout.CLASSES} are not those of the "
        "records. Write the right ones into the second, one a line, or go back to a sound version "
        "with `beam-tfrec rollback`."
    )


def true_categories(version: Version) -> dict[str, str]:
    """The like for the classes of objects. If a sample shows one to be wrong, all are read."""
    stated = version.metadata.categories

    def named(is_sample: bool) -> dict[str, str]:
        pairs = _pairs(version, LABELS, NAMES, is_sample)
        return {str(number): example.text(name) for number, name in pairs if name}

    if all(stated.get(number, name) == name for number, name in named(True).items()):
        return stated
    found = named(False)
    return {number: it for number, it in stated.items() if it not in found.values()} | found


def _pairs(
    version: Version, ids: str, names: str, is_sample: bool = True
) -> Iterator[tuple[int, bytes]]:
    def records() -> Iterator[bytes]:
        for shard in version.metadata.shards:
            with suppress(DataError, FileNotFoundError):
                yield from payloads(version.path(shard.file))

    read = 0
    for payload in itertools.islice(records(), _SAMPLED_RECORDS if is_sample else None):
        with suppress(NotAnExample):
            features = example.parse(payload)
            yield from zip(features.get(ids, ()), features.get(names, ()), strict=False)
        if is_sample and (read := read + len(payload)) > _SAMPLED_BYTES:
            return
