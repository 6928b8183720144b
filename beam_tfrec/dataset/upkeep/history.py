"""What a dataset must remember of its earlier versions, even once they are pruned."""

import json
from dataclasses import asdict, dataclass, field, replace

import msgspec
from xxhash import xxh3_128_hexdigest

from beam_tfrec import storage
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata, read_version
from beam_tfrec.errors import DataError
from beam_tfrec.storage import paths


@dataclass
class History:
    """The contents of history.json."""

    highest: int = 0
    """The number of the newest version that was ever finished."""
    classes: list[str] = field(default_factory=list)
    categories: dict[str, str] = field(default_factory=dict)
    rolled_back: dict[str, str] = field(default_factory=dict)
    """The `contents_hash` of each version that was rolled back, by the version's name."""
    draws: dict[str, list[str]] = field(default_factory=dict)
    """The files of split assignments for each rule of assignment. The latest rule comes last."""

    def add(self, metadata: Metadata) -> None:
        if (number := layout.version_number(metadata.version)) >= self.highest:
            self.highest = number
            if self.classes[: len(metadata.classes)] != metadata.classes:
                self.classes = metadata.classes
            self.categories |= metadata.categories

    def with_retired_ids(self, current: Metadata) -> Metadata:
        """Adds the classes that only abandoned versions had, so that their ids go to no other."""
        goes_on = self.classes[: len(current.classes)] == current.classes
        names = set(current.categories.values())
        retired = {number: name for number, name in self.categories.items() if name not in names}
        return replace(
            current,
            classes=self.classes if goes_on and current.classes else current.classes,
            categories=retired | current.categories,
        )

    def save(self, root: str) -> None:
        storage.write(paths.join(root, layout.HISTORY), json.dumps(asdict(self), indent=1).encode())


def contents_hash(metadata: Metadata) -> str:
    return xxh3_128_hexdigest(
        repr([(shard.file, shard.digest) for shard in metadata.shards]).encode()
    )


def read_history(root: str, current: str | None) -> History:
    """Reads history.json, and adds any later versions, since CURRENT may have been edited."""
    path = paths.join(root, layout.HISTORY)
    try:
        history = msgspec.convert(json.loads(storage.read(path)), History)
    except FileNotFoundError:
        history = History()
    except (ValueError, msgspec.ValidationError) as error:
        raise DataError(
            f"{path} is damaged: {error}. Remove the file. The dataset then forgets which "
            "versions were rolled back, and the splits of rows that were removed."
        ) from None
    after = max(history.highest, layout.version_number(current) if current else 0)
    for name in layout.versions(root):
        if layout.version_number(name) > after and layout.is_finished(root, name):
            try:
                history.add(replace(read_version(paths.join(root, name)).metadata, version=name))
            except DataError:
                history.highest = layout.version_number(name)
    return history
