"""The roles that columns can have, and the names by which they are known."""

import string
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.manifest.cells import Cell
from beam_tfrec.options import Options, flag

_PATH_NAMES = "path imagepath filepath imgpath imageuri uri filename imagefile imagefilename"
_PATH_NAMES += " imagename imgname fname file image img imageurl url images files paths"
_LABEL_NAMES = "label labels class classes category target classname labelname classid labelid"
_LABEL_NAMES += " classlabel categoryid categoryname"
USUAL_NAMES = {
    "path": _PATH_NAMES.split(),
    "label": _LABEL_NAMES.split(),
    "split": ["split", "splitname", "subset", "set", "mluse", "partition"],
    "key": ["key"],
}
VAGUE_SPLIT_NAMES = ("set", "subset", "partition")
"""These names have other meanings too, so their columns' values must look like splits."""
USUAL_TIMES = {
    side: [
        form.format(word)
        for word in words
        for form in ("{}", "{}time", "time{}", "{}timestamp", "{}sec", "{}seconds")
    ]
    for side, words in (("start", ("start", "begin")), ("end", ("end", "stop")))
}
LINE = -1
"""In place of a column's index: the row's line number."""


class TemplateSegment(NamedTuple):
    """One segment of a path template: some text, and then a cell in a format."""

    text: str
    column: int | None
    format: str


class Join(NamedTuple):
    """How one joined table attaches to a manifest's rows."""

    key: int
    """The column whose cell finds a row's partner."""
    width: int
    """How many columns the partner adds."""


@dataclass
class ObjectColumns:
    """The columns that describe objects, with a row for each object or a cell for each image."""

    box: list[int] = field(default_factory=list)
    """Four columns, or one that lists four numbers."""
    format: str = "xyxy"
    is_relative: bool = False
    runs: int | None = None
    other_corners: list[int] = field(default_factory=list)
    """The columns of the other two corners, which only repeat the box's numbers."""
    others: dict[str, int] = field(default_factory=dict)
    """The other columns by role: the image's height and width, is_crowd, difficult."""
    likely_class: int | None = None
    """The column that likely holds the class, where none has a usual name for labels."""
    is_nested: bool = False
    """A row is an image, and one cell lists all of its objects."""
    is_format_assumed: bool = False

    def roles(self) -> Iterator[tuple[int, str]]:
        yield from ((i, "box") for i in (*self.box, *self.other_corners))
        yield from ((i, "run lengths") for i in (self.runs,) if i is not None)
        yield from ((i, _ROLE_NAMES.get(role, role)) for role, i in self.others.items())


@dataclass
class ColumnMap:
    """Which column has which role, as indexes into a row's cells."""

    names: list[str]
    has_header: bool
    delimiter: str = ""
    single: dict[str, int] = field(default_factory=dict)
    """The column of each role that takes one: path, key, split, checksum, mask_path, group."""
    views: list[int] = field(default_factory=list)
    """The paths, where a row has several."""
    split_by: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    one_hot: dict[int, str] = field(default_factory=dict)
    """The class that each one-hot column stands for."""
    label_separator: str | None = None
    template: list[TemplateSegment] = field(default_factory=list)
    mask_template: list[TemplateSegment] = field(default_factory=list)
    kept: dict[str, int] = field(default_factory=dict)
    features: list[int] = field(default_factory=list)
    arrays: dict[str, int] = field(default_factory=dict)
    """The column of each named array, and of each named image as NAME:KIND."""
    array_templates: dict[str, list[TemplateSegment]] = field(default_factory=dict)
    times: dict[str, int] = field(default_factory=dict)
    """The start and the end of a video's row."""
    asked: dict[str, int] = field(default_factory=dict)
    """The columns that --where names. That gives them no role, so it changes no other guess."""
    objects: ObjectColumns | None = None
    joins: list[Join] = field(default_factory=list)
    rivals: list[tuple[str, int, int]] = field(default_factory=list)
    """An option, the column that was taken for it, and a joined one that has the same name."""
    unstored: list[int] = field(default_factory=list)
    """Columns that have no role, and in which rows that collapse into one should not differ."""
    unjudged: list[int] = field(default_factory=list)
    """The unstored columns that are blank in all the first rows."""
    awaits_join: bool = False
    """The cells are passed on as they are, and become rows after the join."""
    of_folders: dict[int, str | None] = field(default_factory=dict)
    """The columns that the folders above the file give, with their one value."""
    of_path: dict[int, str] = field(default_factory=dict)
    """The columns that the image's path gives, such as its stem."""

    def in_file(self, indexes: Iterable[int]) -> set[int]:
        return set(indexes) - self.of_folders.keys() - self.of_path.keys()

    def with_folder_cells(self, record: Sequence[Cell]) -> list[Cell]:
        return [self.of_folders.get(index, cell) for index, cell in enumerate(record)]

    def roles(self) -> Iterator[tuple[int, str]]:
        """Yields the index of each column that has a role, and what the column becomes."""
        yield from ((i, _ROLE_NAMES.get(role, role)) for role, i in self.single.items())
        yield from ((i, "label") for i in (*self.labels, *self.one_hot))
        yield from ((i, "view") for i in self.views)
        yield from ((i, "split-by") for i in self.split_by)
        yield from ((i, "features") for i in self.features)
        yield from ((i, f"meta/{name}") for name, i in self.kept.items())
        yield from ((i, name.partition(":")[0]) for name, i in self.arrays.items())
        yield from ((i, f"clip {name}") for name, i in self.times.items())
        if self.objects:
            yield from self.objects.roles()
        yield from ((join.key, "join") for join in self.joins)
        named = (
            (name.partition(":")[0], segments) for name, segments in self.array_templates.items()
        )
        for name, template in (("path", self.template), ("mask", self.mask_template), *named):
            yield from ((i, name) for _, i, _ in template if i is not None and i != LINE)

    def used(self) -> set[int]:
        if self.awaits_join:
            return {i for i, name in enumerate(self.names) if name or not self.has_header}
        return {index for index, _ in self.roles()} | {*self.asked.values()}


_ROLE_NAMES = {"mask_path": "mask", "height": "image size", "width": "image size"}


def single_options(options: Options) -> dict[str, tuple[str, str | None]]:
    columns = options.columns
    return {
        "key": ("key_column", columns.key_column),
        "split": ("split_column", columns.split_column),
        "checksum": ("checksum_column", columns.checksum_column),
        "mask_path": ("mask_column", options.kinds.mask_column),
        "group": ("group_by", options.kinds.group_by),
        "partition": ("partition_by", options.order.partition_by),
    }


def template_segments(option: str, spelled: str | None) -> list[tuple[str, str | None, str]]:
    """A template's segments: each text, with the name and format of the column that follows."""
    try:
        parsed = string.Formatter().parse(spelled or "")
        segments = [(text, name, spec or "") for text, name, spec, _ in parsed]
        for _, _, spec in segments:
            format(0 if spec.endswith("d") else "", spec)
    except ValueError as error:
        raise UsageError(f"{flag(option)} {quoted(spelled)}: {error}.") from None
    if spelled and not any(name for _, name, _ in segments):
        raise UsageError(
            f"{flag(option)} {quoted(spelled)} names no column. Put a column's name in braces, as "
            "in {id}.jpg."
        )
    return segments


def named_columns(options: Options) -> Iterator[str]:
    """Every column that an option names."""
    columns, tables = options.columns, options.tables
    named = [columns.label_column, *(name for _, name in single_options(options).values())]
    for listed in (columns.path_column, options.order.split_by):
        named += [listed, *(listed or "").split(",")]
    for option, spelled in (
        ("path_template", columns.path_template),
        ("mask_template", tables.mask_template),
    ):
        named += [name for _, name, _ in template_segments(option, spelled)]
    named += [column.name for column in columns.keep_columns]
    named += [column for _, column in options.kinds.array_columns]
    for column in (image.column for image in options.kinds.image_columns):
        is_template = "{" in column
        named += (
            [segment[1] for segment in template_segments("image_columns", column)]
            if is_template
            else [column]
        )
    named += [*USUAL_TIMES["start"], *USUAL_TIMES["end"]] if options.cuts.clip_frames else []
    named += [*options.objects.box_columns, options.objects.rle_column]
    named += options.choices.columns
    named += [on.left for on in tables.join_on]
    patterns = (*options.kinds.feature_columns, *tables.one_hot_columns)
    named += [end for name in patterns for end in name.split("..")]
    return (name for name in named if name and name != "none")
