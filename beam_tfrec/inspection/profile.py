"""What `inspect` finds, and the running sums behind it."""

import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL.Image import Image

from beam_tfrec.dataset.read.statistics import ChannelSums, pictures_in
from beam_tfrec.model import Extent, Finding, Values
from beam_tfrec.model.plain import Plain

NO_CLASS = ""


class Thumbnail(NamedTuple):
    """The thumbnail of one record, with the words that go under it."""

    picture: Image
    label: str
    key: str
    categories: frozenset[int] = frozenset()
    """The classes of the objects that are drawn in the picture."""
    of_class: str = NO_CLASS
    """The class that it was chosen to show."""
    turn: int = 0
    caption: str = ""


@dataclass
class SplitProfile:
    """What `inspect` found in one split: its counts, shapes, statistics and thumbnails."""

    records: int = 0
    shards: int = 0
    bytes: int = 0
    arrays: dict[str, Extent] = field(default_factory=dict)
    classes: dict[str, int] = field(default_factory=dict)
    objects: dict[str, int] = field(default_factory=dict)
    """How many objects there are of each class."""
    sampled: int = 0
    """The number of records behind `mean`, `std` and `sizes`."""
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    sizes: list[tuple[int, int]] = field(default_factory=list)
    samples: list[Thumbnail] = field(default_factory=list)


@dataclass
class Profile:
    """What `inspect` found.

    `splits` has the figures of each split, and `snippet` is a TensorFlow program that parses the
    records. `to_dict()` gives what `--json` prints.

    Examples:
        >>> profile = beam_tfrec.inspect("out")
        >>> print(profile.features, profile.to_dict()["splits"])
    """

    path: str
    storage: str
    snippet: str
    splits: dict[str, SplitProfile]
    version: str | None = None
    classes: list[str] = field(default_factory=list)
    categories: dict[int, str] = field(default_factory=dict)
    features: dict[str, str] = field(default_factory=dict)
    reject_reasons: dict[str, int] = field(default_factory=dict)
    rejects: list[Plain] = field(default_factory=list)
    conversions: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)
    audited: bool = False
    """Whether `findings` include those of an audit, whose groups are at `groups_path`."""
    groups_path: str | None = None
    on_sheet: int = 0
    """How many of the samples a sheet shows."""

    def to_dict(self) -> Plain:
        values = dataclasses.asdict(self)
        del values["on_sheet"]
        for split in values["splits"].values():
            del split["sizes"], split["samples"]
        return {"records": sum(split.records for split in self.splits.values()), **values}

    def strips(self) -> dict[str, list[tuple[str, Thumbnail]]]:
        """Each class's samples, with their splits. Classes come in the order of their ids."""
        splits = self.splits.values()
        known = [
            *self.classes,
            *(name for split in splits for name in split.classes or split.objects),
        ]
        strips: dict[str, list[tuple[str, Thumbnail]]] = {name: [] for name in [*known, NO_CLASS]}
        for name in sorted(self.splits, key=lambda name: -self.splits[name].records):
            for sample in self.splits[name].samples:
                strips[sample.of_class].append((name, sample))
        return {name: strip for name, strip in strips.items() if strip}

    def samples(self) -> list[tuple[str, Thumbnail]]:
        """Those for the sheet, class by class. A record of several classes comes once."""
        every = [entry for strip in self.strips().values() for entry in strip]
        return list(
            {
                id(sample.picture): (name, sample)
                for name, sample in every
                if sample.turn < self.on_sheet
            }.values()
        )

    def legend(self) -> dict[int, str]:
        """The classes of the objects in `samples`."""
        drawn = sorted({number for _, sample in self.samples() for number in sample.categories})
        return {number: self.categories.get(number, str(number)) for number in drawn}


def describe_extent(name: str, extent: Extent) -> str:
    if extent.smallest is None or extent.largest is None:
        return f"arrays with varying numbers of axes, {' or '.join(extent.dtypes)}"
    spans = zip(extent.smallest, extent.largest, strict=True)
    shape = " x ".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)
    return shape if name == "num_views" else f"{shape or 'one'} {' or '.join(extent.dtypes)}"


class Sampler:
    """Gathers a split's statistics a record at a time."""

    def __init__(self, profile: SplitProfile) -> None:
        self._profile = profile
        self._sums = ChannelSums()

    def add(self, record: Values) -> None:
        for image in pictures_in(record):
            self._profile.sizes.append(image.shape[:2])
            self._sums.add(image)
        self._profile.sampled += 1

    def finish(self) -> None:
        self._profile.mean, self._profile.std = self._sums.stats()
