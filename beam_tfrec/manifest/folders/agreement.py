"""Two sources must agree: the labels in a folder's lists, and its folders of classes."""

import re
from collections import defaultdict
from collections.abc import Collection

from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest.folders.classes import ClassTree
from beam_tfrec.manifest.folders.layout_match import Ambiguity
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.model import Label, Row

# With more pairs of a folder and a label than this, the labels are no classes.
_MOST_PAIRS = 100_000


class LabelAgreement:
    """Collects the labels that lists and class folders give, and reports where they conflict."""

    def __init__(self, listing: FolderListing, tree: ClassTree) -> None:
        self._listing, self._tree = listing, tree
        self._first_rows: dict[tuple[str, Label], Row] = {}
        """The first row seen for each pair of a folder's class and the label that a list gives."""
        self._listed: dict[str, Row] = {}
        """The first row seen for each label that a list gives."""
        self._filled_in: dict[str, Row] = {}
        """For each class, the first row that no list labels and that took its folder's class."""
        self.column = ""
        """The lists' column of labels, as an option would name it."""

    def add_listed(self, row: Row, folder_class: str | None) -> None:
        if (
            isinstance(row.label, int | str)
            and len(self._first_rows) + len(self._listed) < _MOST_PAIRS
        ):
            self._listed.setdefault(str(row.label), row)
            if folder_class:
                self._first_rows.setdefault((folder_class, row.label), row)

    def add_filled_in(self, row: Row, folder_class: str) -> None:
        self._filled_in.setdefault(folder_class, row)

    def ambiguity(self) -> Ambiguity | None:
        differing = [pair for pair in self._first_rows if not _are_alike(*pair)]
        if why := self._on_two_vocabularies() or (differing and self._on_contradiction(differing)):
            advice = []
            # A list of images that lie in no class's folder has the only labels that they have.
            if self._first_rows:
                advice.append(Advice("If the folders are right", ["--label-column", "folder"]))
            if self.column:
                advice.append(Advice("If the list is right", ["--label-column", self.column]))
            return Ambiguity(why, advice)
        return None

    def _on_two_vocabularies(self) -> str | None:
        """Explains a class that would be stored under two names: the list's and its folder's."""
        is_shared = not self._listed.keys().isdisjoint(self._tree.labels.values())
        if is_shared or not (self._listed and self._filled_in):
            return None
        label, row = next(iter(self._listed.items()))
        folder_class, other = next(iter(self._filled_in.items()))
        return (
            f"{self._place(row)} gives {row.key} the label {quoted(label)}, but no list gives a "
            f"label to {other.key}, whose class folder is {quoted(folder_class)}."
        )

    def _on_contradiction(self, differing: list[tuple[str, Label]]) -> str | None:
        """Explains a label that contradicts its image's folder, if there is one.

        Folders such as patients, which the labels cut across, contradict nothing.
        """
        if self._listing.options.columns.label_column:
            return None
        labels_in: dict[str, set[Label]] = defaultdict(set)
        for folder_class, label in self._first_rows:
            labels_in[folder_class].add(label)
        labels = {label for _, label in self._first_rows}
        classes = set(map(_plain, self._tree.labels.values()))
        # Numbers name different things too often to show that the two mean the same classes.
        crossed = [pair for pair in differing if _is_a_word_among(pair[1], classes)]
        if not crossed and self._tree.plain_labels() and len(labels) == len(labels_in) > 1:
            crossed = [pair for pair in reversed(differing) if len(labels_in[pair[0]]) > 1]
        if not crossed and {str(label) for label in labels} == classes:
            crossed = [pair for pair in differing if 2 * len(differing) < len(self._first_rows)]
        if not crossed:
            return None
        (folder_class, label), row = crossed[0], self._first_rows[crossed[0]]
        return (
            f"{self._place(row)} gives {row.key} the label {quoted(label)}, which does not agree "
            f"with its folder, {quoted(folder_class)}."
        )

    def _place(self, row: Row) -> str:
        return f"{self._listing.relative(str(row.origin.manifest))}:{row.origin.line}"


def _plain(name: Label) -> str:
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def _are_alike(folder_class: str, label: Label) -> bool:
    return _plain(folder_class).lstrip("0") == _plain(label).lstrip("0")


def _is_a_word_among(label: Label, classes: Collection[str]) -> bool:
    return not _plain(label).isdecimal() and _plain(label) in classes
