"""The names and first rows of a table, and finding a column among them."""

import fnmatch
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import Cell, folded
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.manifest.tables.columns.roles import USUAL_NAMES
from beam_tfrec.model.splits import FLAGS, is_split_word, splits_of_flag
from beam_tfrec.options import flag
from beam_tfrec.storage import paths

_SPLIT_MARKERS = ("unassigned", "discard")


class TableSample:
    """The names and first rows of a table, from which the roles of its columns are chosen."""

    def __init__(
        self, manifest: Manifest, names: list[str], rows: Sequence[Sequence[Cell]]
    ) -> None:
        self.manifest = manifest
        self.names: list[str] = []
        self.rows = rows
        self.nameless: set[int] = set()
        """The columns of tables that have no header."""
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for name in names:
            self.add_column(name)

    def add_column(self, name: str, *other_names: str) -> int:
        for spelling in {folded(alias) for alias in (name, *other_names) if alias}:
            self._by_name[spelling].append(len(self.names))
        self.names.append(name)
        return len(self.names) - 1

    def name(self, index: int) -> str:
        return "".join(self.names[index : index + 1]) or f"column {index + 1}"

    def describe(self, index: int) -> str:
        return quoted(self.names[index]) if any(self.names[index : index + 1]) else self.name(index)

    def spelled(self, index: int) -> str:
        """How an option would name the column: by its number, if its name would not do."""
        name = "".join(self.names[index : index + 1])
        is_fit = name.isprintable() and re.fullmatch(r"[^-,:*?][^,:*?]{0,100}", name)
        return name if is_fit else str(index + 1)

    def as_argument(self, index: int) -> str:
        """The column's name or number, quoted for pasting into a shell."""
        return shlex.quote(self.spelled(index))

    def listed(self, indexes: Sequence[int] | None = None) -> str:
        indexes = indexes or range(len(self.names))
        return ", ".join(map(self.describe, indexes[:20])) + (", ..." if len(indexes) > 20 else "")

    def cells(self, index: int) -> list[Cell]:
        return [row[index] if index < len(row) else None for row in self.rows]

    def texts(self, index: int) -> list[str]:
        return [
            cell.strip() for cell in self.cells(index) if isinstance(cell, str) and cell.strip()
        ]

    def is_filled(self, index: int) -> bool:
        return any(
            cell.strip() if isinstance(cell, str) else cell not in (None, [], {})
            for cell in self.cells(index)
        )

    def names_images(self, index: int) -> bool:
        return any(map(cells.is_image_name, self.texts(index)))

    def names_videos(self, index: int) -> bool:
        return any(map(cells.is_video_name, self.texts(index)))

    def holds_urls(self, index: int) -> bool:
        return any(map(paths.is_url, self.texts(index)))

    def counts_rows(self, index: int) -> bool:
        texts = self.texts(index)
        return texts in ([str(start + i) for i in range(len(texts))] for start in (0, 1))

    def split_likeness(self, index: int) -> float:
        """The share of the column's values that name a split."""
        texts = [text.lower() for text in self.texts(index)]
        words = (re.sub(r"^(public|private)[ _]?", "", text) for text in texts)
        return sum(is_split_word(word) or word in _SPLIT_MARKERS for word in words) / max(
            len(texts), 1
        )

    def may_hold_splits(self, index: int) -> bool:
        """Whether a column's values name splits, or are yes and no under a name like is_test."""
        name, texts = self.name(index), {text.lower() for text in self.texts(index)}
        if splits_of_flag(name):
            return texts <= FLAGS.keys()
        is_numbered = folded(name) == "partition" and self.manifest.is_found
        return is_numbered or self.split_likeness(index) == 1

    def find(self, name: str) -> int | None:
        """A column's index, by its name, spelled exactly or nearly, or by its number from 1."""
        near = self._by_name.get(folded(name), [])
        found = [index for index in near if self.names[index] == name] or near
        if len(found) > 1:
            raise self.manifest.error(
                None,
                f"columns {found[0] + 1} and {found[1] + 1} are both called {quoted(name)}. "
                "Rename one, or give the column's number to its option.",
            )
        is_number = name.isdecimal() and 0 < int(name[:20]) <= len(self.names)
        return found[0] if found else int(name) - 1 if is_number else None

    def require(self, option: str, name: str) -> int:
        if (index := self.find(name)) is None:
            raise self.no_such_column(option, name)
        return index

    def usual(self, role: str) -> list[int]:
        """The columns with a usual name for a role, the likeliest first."""
        return [index for name in USUAL_NAMES[role] if (index := self.find(name)) is not None]

    def matching(self, pattern: str, taken: Iterable[int]) -> list[int]:
        """The columns that a pattern such as f* names, but for those that have another role."""
        if not re.search(r"[*?]", pattern):
            return []
        left_out = {*taken, *(index for role in USUAL_NAMES for index in self.usual(role))}
        return [
            index
            for index, name in enumerate(self.names)
            if name and index not in left_out and fnmatch.fnmatch(name.lower(), pattern.lower())
        ]

    def no_such_column(self, option: str, name: str, suggests: bool = True) -> UsageError:
        hint = suggest(name, filter(None, self.names)) if suggests else ""
        if option == "label_column" and "," in name:
            hint = f" For a column for each class, give --one-hot-columns {shlex.quote(name)}."
        elif option == "mask_column" and "{" in name:
            hint = " To make paths from columns, give it to --mask-template."
        return self.manifest.error(
            None,
            f"{flag(option)}: there is no column {quoted(name)}.{hint} The table has "
            f"{self.listed()}.",
        )
