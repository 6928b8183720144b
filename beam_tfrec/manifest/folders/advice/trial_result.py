"""What one way out of a refusal would store and lose, in numbers and in words."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from beam_tfrec.errors import quoted
from beam_tfrec.model import Row
from beam_tfrec.model.splits import usual_name
from beam_tfrec.model.text import counted
from beam_tfrec.storage import paths

LABELS = "labels"
KINDS = (LABELS, "boxes", "masks", "other images", "columns")
"""What an image may have. "columns" are those that the way itself keeps, such as captions."""

_MOST_SHOWN = 3


@dataclass
class TrialResult:
    """The result of a trial: the images and annotations that one way out would store and lose."""

    splits: dict[str, str] = field(default_factory=dict)
    """The split of each stored image, by its path, or by its key if it has no file of its own."""
    having: dict[str, set[str]] = field(default_factory=lambda: {kind: set() for kind in KINDS})
    labels: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    """Every file that a row names, be it stored or rejected."""
    objects: int = 0
    """How many objects are stored. A wrong format of boxes makes many empty, which are not."""
    rejects: int = 0
    rejected: set[str] = field(default_factory=set)
    left_out: int = 0
    """The folder's images that are not among `files`."""
    unread: list[str] = field(default_factory=list)
    """Files and columns that speak of the images, as the user would name them."""
    shards: Counter[str] = field(default_factory=Counter)
    """For each split, the number of files with embedded images. A trial does not read them."""
    content: int = 0
    """A hash of all that is stored."""

    def add(self, row: Row, keeps_columns: bool) -> None:
        inputs, image = row.inputs, row.group or row.path or row.key
        self.splits[image] = row.split or "train"
        listed = row.label if isinstance(row.label, list) else [row.label]
        labels = [str(label) for label in listed if label is not None]
        self.labels.update(labels)
        objects = inputs.annotations.objects if inputs.annotations else []
        self.objects += len(objects)
        values = (labels, objects, inputs.mask, inputs.named, keeps_columns and row.meta)
        for kind, value in zip(KINDS, values, strict=True):
            if value:
                self.having[kind].add(image)
        self.note(image, row.split, values)

    def note(self, *stored: object) -> None:
        # The hashes of tuples are so nearly linear that their sum can miss two swapped labels.
        self.content += hash(repr(stored))

    def forget_a_lone_folder(self) -> None:
        """Drops the labels if they are only the name of the one folder that holds every image."""
        if len(self.labels) == 1 and self._are_labels_folders():
            self.having[LABELS].clear()

    @property
    def has_only_folders(self) -> bool:
        """Whether all that is known of the images is the names of their folders."""
        has_more = any(images for kind, images in self.having.items() if kind != LABELS)
        return not (has_more or self.shards) and self._are_labels_folders()

    @property
    def leaves_a_split_bare(self) -> bool:
        """Whether folders label some splits and nothing labels another, apart from the test
        split.
        """
        labelled = {self.splits[image] for image in self.having[LABELS]}
        bare = set(map(usual_name, set(self.splits.values()) - labelled)) - {"test"}
        return bool(labelled and bare) and self.has_only_folders

    def _are_labels_folders(self) -> bool:
        folders = set(map(paths.parent, self.having[LABELS]))
        return all(not self.labels.isdisjoint(folder.split("/")) for folder in folders)

    @property
    def annotated(self) -> int:
        return len(set().union(*self.having.values()))

    @property
    def is_bare(self) -> bool:
        return not (self.annotated or self.shards)

    @property
    def fullness(self) -> tuple[int, ...]:
        """A sort key, which is greater for the result that keeps more."""
        kinds = sum(map(len, self.having.values()))
        rest = (-len(self.unread), self.objects, len(self.splits), -self.rejects)
        return bool(self.shards), self.annotated, kinds, *rest

    def in_words(self, best: Mapping[str, set[str]]) -> str:
        """Says what is stored and lost.

        `best` has, for each kind, the images that have it by any of the ways.
        """
        return f"stores {self._stored()}; {self._lost(best)}"

    def _stored(self) -> str:
        if self.shards:
            sizes = (f"{counted(n, 'file')} in {split}" for split, n in self.shards.most_common())
            return f"the images of {_some(sizes)}"
        by_size = Counter(self.splits.values()).most_common()
        phrases = [_some(f"{count:,} in {split}" for split, count in by_size)]
        for kind, images in self.having.items():
            shown = f" {_some(map(quoted, sorted(self.labels)))}" if kind == LABELS else ""
            if images:
                phrases.append(f"{len(images):,} with {kind}{shown}")
        if self.is_bare:
            phrases.append(
                f"all of the one class {quoted(*self.labels)}" if self.labels else "no labels"
            )
        return "; ".join(phrases)

    def _lost(self, best: Mapping[str, set[str]]) -> str:
        # An image that is another's mask or second photo here has lost nothing.
        beside = self.files - self.splits.keys() - self.rejected
        phrases = [
            f"the {kind} of {counted(len(lost), 'image')}"
            for kind in KINDS
            if (lost := best[kind] - self.having[kind] - beside)
        ]
        if self.unread:
            phrases.append(f"the data in {_some(self.unread)}")
        if self.left_out:
            phrases.append(counted(self.left_out, "ignored image[s]"))
        if self.rejects:
            phrases.append(counted(self.rejects, "reject"))
        return "loses " + ("; ".join(phrases) or "nothing")


def best_of(outcomes: Iterable[TrialResult]) -> dict[str, set[str]]:
    best: dict[str, set[str]] = {kind: set() for kind in KINDS}
    for outcome in outcomes:
        for kind, images in outcome.having.items():
            best[kind] |= images
    return best


def _some(texts: Iterable[str]) -> str:
    listed = list(texts)
    more = f" and {len(listed) - _MOST_SHOWN:,} more" if listed[_MOST_SHOWN:] else ""
    return ", ".join(listed[:_MOST_SHOWN]) + more
