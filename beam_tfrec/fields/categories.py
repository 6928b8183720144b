"""The classes of a dataset's objects and masks, and the id that each is stored as."""

import functools
from dataclasses import dataclass, field

from beam_tfrec.errors import Reject
from beam_tfrec.fields.vocabulary import Vocabulary
from beam_tfrec.manifest import cells
from beam_tfrec.model import MaskColor, Row


@dataclass(frozen=True)
class Categories:
    names: dict[int, str] = field(default_factory=dict)
    file: str | None = None
    """The --classes file."""
    by_line: list[str] = field(default_factory=list)
    keypoints: int = 0
    """How many each object has."""
    has_difficult: bool = False
    colors: list[MaskColor] = field(default_factory=list)
    """Those of --mask-colors, in the order of their indices."""

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {name: number for number, name in self.names.items()}

    @functools.cached_property
    def _listed(self) -> Vocabulary:
        """As with labels, a whole number stands for that line of --classes, from 0."""
        are_lines = all(cells.as_whole(name) is None for name in self.by_line)
        return Vocabulary("text", False, self.by_line, self.file, are_lines)

    def settle(self, row: Row) -> None:
        """Gives a row's objects their ids, and all that the dataset's other objects have."""
        if (found := row.inputs.annotations) is None or row.rejection:
            return
        found.keypoints, found.has_difficult = self.keypoints, self.has_difficult
        try:
            for it in found.things:
                if it.category is None:
                    name = self._listed.classes_of(it.name)[0].name if self.file else it.name
                    it.category = self.ids[name]
                it.name = self.names.get(it.category, it.name)
        except Reject as reject:
            row.rejection = reject.rejection
