"""The values that pass between finding, scanning and parsing."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import ior
from typing import NamedTuple, Protocol

from msgspec import Struct

from beam_tfrec.errors import Advice, UsageError, quoted
from beam_tfrec.manifest.cells import Cell
from beam_tfrec.manifest.spellings import Spellings
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.model import Finding, Origin, Rejection, Row
from beam_tfrec.model.accumulator import Accumulator, by_key, joined_by, smallest
from beam_tfrec.model.problems import merge_findings
from beam_tfrec.options import Options

CHUNK_ROWS = 10_000
_MOST_MESSAGES = 30


class JoinedTable(NamedTuple):
    """What a manifest must know of a table that is joined to it."""

    path: str
    left: str
    """The manifest's column that finds a partner, by the table's column `key`."""
    key: int
    names: list[str]
    has_header: bool
    sample: list[Sequence[Cell]]


class BuildCommand(NamedTuple):
    """How the build was asked for, so that a refusal can give the whole command to run instead."""

    arguments: tuple[str, ...] = ()
    own: str = ""
    """The argument that named this manifest."""
    output: str = "out"


class Located(NamedTuple):
    """What a folder's listing knows of one image: whether it is there or ignored, and its split."""

    is_there: bool
    split: str | None
    is_ignored: bool


class Locator(Protocol):
    """Knows the images of the folder in which a manifest was found."""

    def find(self, written: str, resolved: str, is_main: bool = True) -> str:
        """The image that a name stands for. `resolved` is where it would lie, taken literally."""

    def locate(self, path: str) -> Located:
        """What the folder knows of an image. It is called once for each row."""


class Manifest(NamedTuple):
    """One file or folder that gives rows, with what is known of it before it is read."""

    path: str
    number: int
    """The manifest's position among the build's manifests."""
    split: str | None
    key_root: str
    is_alone: bool
    part: int = 0
    """The manifest's position among those that were found in one folder."""
    label: str | None = None
    """The class of the folder in which the manifest lies, for rows with no column of labels."""
    joined: tuple[JoinedTable, ...] = ()
    is_joined: bool = False
    made_up_columns: int = 0
    """A folder is read as a table of this many columns. Nobody wrote them, so none is unused."""
    label_column: int | None = None
    """The made-up column that holds the label, unless a joined table has labels."""
    base: str | None = None
    """Where relative paths start, if not in the folder that holds the manifest."""
    locator: Locator | None = None
    """Finds the folder's images. It stays on the worker that listed them: no chunk may carry it."""
    is_found: bool = False
    """Nobody named the manifest, so boxes or masks that it would lose are an error, not a
    finding.
    """
    needs_every_column: bool = False
    """Labels and captions that the manifest would lose are an error too."""
    has_objects: bool = False
    """Other files of its set have boxes, so a record with none shows no object."""
    command: BuildCommand = BuildCommand()
    key_start: str = ""
    """The prefix for each key, if this is one of several datasets of ours that share keys."""
    folder: str = ""
    """The folder that was given, if the manifest was found in one."""

    def origin(self, line: int, place: int | None = None) -> Origin:
        """The origin of a row of this manifest.

        `place` orders the rows where their lines do not.
        """
        return Origin(self.path, line, (self.number, self.part, line if place is None else place))

    def error(self, line: int | None, message: str, advice: Sequence[Advice] = ()) -> UsageError:
        error = UsageError(f"{self.path}{f':{line}' if line else ''}: {message}")
        error.advice = advice
        return error


class JoinContext(NamedTuple):
    """What the cells of one manifest will mean, once they are joined."""

    manifest: Manifest
    columns: ColumnMap


class Unjoined(Struct, gc=False):
    """The cells of one row, on their way through a join."""

    cells: list[Cell]
    origin: Origin
    suffix: str = ""
    rejection: Rejection | None = None
    annotated: Row | None = None
    """For an image of COCO and the like: its row, to which the cells only add."""


def _some_of_each_code(ours: list[Finding], theirs: list[Finding]) -> list[Finding]:
    """Merges findings, keeping some of each code, so that none is hidden from --fail-on."""
    by_code = itertools.groupby(merge_findings(ours + theirs), lambda finding: finding.code)
    return [finding for _, same in by_code for finding in itertools.islice(same, _MOST_MESSAGES)]


def _agreeing(ours: dict[int, str], theirs: dict[int, str]) -> dict[int, str]:
    for number, name in theirs.items():
        if ours.setdefault(number, name) != name:
            raise UsageError(
                f"Category {number} is {quoted(name)} in one input and {quoted(ours[number])} in "
                "another. Use the same category ids in all the annotation files."
            )
    return ours


@dataclass
class ManifestNotes(Accumulator):
    """What is learnt from manifests besides their rows."""

    skipped: int = 0
    """The number of rows that are marked DISCARD."""
    files: Counter[str] = field(default_factory=Counter)
    """Every file of the folders that were given, by what it was taken for."""
    detected: list[str] = smallest(_MOST_MESSAGES)
    warnings: list[str] = smallest(_MOST_MESSAGES)
    findings: list[Finding] = joined_by(_some_of_each_code, list)
    categories: dict[int, str] = joined_by(_agreeing, dict)
    class_lists: dict[int, list[str]] = by_key(max)
    """By a manifest's number: the classes of objects that it lists with no ids, in its order."""
    annotation_files: Counter[str] = field(default_factory=Counter)
    """Where each image has an annotation file: how many were read, empty, missing or damaged."""
    columns: dict[str, str] = by_key(min)
    """For each column that an option names: "" if it was found, else the error to give."""
    stored_columns: dict[str, str] = by_key(min)
    class_names: list[str] = joined_by(
        lambda *both: max(both, key=lambda names: (len(names), names)), list
    )
    """The classes in their order, where a manifest lists them."""
    joins: dict[tuple[str | None, int], JoinContext] = joined_by(ior, dict)
    """What each manifest's cells will mean after the join, by its path and number."""
    unused_columns: set[str] = field(default_factory=set)
    """The columns, and kinds of annotation such as COCO's "segmentation", that are not stored."""
    color_table: str = joined_by(max, str)
    """A file that was found beside masks, and says which colour is which class."""

    label_spellings: Spellings = field(default_factory=Spellings)
    masks_hold_categories: bool = False
    """The values in the rows' masks are known to be the ids in `categories`."""

    @property
    def passed_over(self) -> int:
        return self.files["passed_over"]

    def check_columns(self) -> None:
        """Once all manifests are read: a column that an option names must be in one of them."""
        if absent := [error for error in self.columns.values() if error]:
            raise UsageError(max(absent, key=lambda error: "Did you mean" in error))


@dataclass
class Batch:
    """Some rows, and what else was learnt with them. It is also a chunk that is parsed already."""

    rows: list[Row] = field(default_factory=list)
    notes: ManifestNotes = field(default_factory=ManifestNotes)
    unjoined: list[Unjoined] = field(default_factory=list)
    discarded: list[str] = field(default_factory=list)
    """In a manifest that was found in a folder: the images of the rows marked DISCARD."""

    def parse(self, options: Options) -> Iterator["Batch"]:
        yield self


class Chunk(Protocol):
    """A piece of a manifest that can be pickled, and parsed on any worker."""

    def parse(self, options: Options) -> Iterator[Batch]: ...
