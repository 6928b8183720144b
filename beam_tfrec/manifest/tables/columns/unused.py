"""Accounts for every column of a table: what it became, or that it is not stored."""

import re
from collections.abc import Collection, Iterator

from beam_tfrec.errors import Advice
from beam_tfrec.manifest.cells import Cell, folded, is_number
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.tables.columns.roles import USUAL_NAMES, ColumnMap
from beam_tfrec.manifest.tables.sample import TableSample
from beam_tfrec.model import Finding
from beam_tfrec.options import Options

_MASKS = "masks. Store them with --mask-column {}"
_BOXES = (
    "boxes or outlines. Store boxes with --box-columns and --box-format, or keep the values with "
    "--keep-columns {}"
)
_RUNS = "run lengths. Give --rle-column {}"
_IMAGES = (
    "other images. Store them with --mask-column {0}, with --image-columns NAME={0}:KIND, "
    "or as views with --path-column"
)
_NAMES = "the names of the classes. Store them with --label-column {0}, or --keep-columns {0}"
_CAPTIONS = "captions. Store them with --keep-columns {}"
_LABELS = "labels. Store them with --label-column {0}, or beside the label with --keep-columns {0}"
# What a column holds and what to do about it, by the end of its folded name.
_WANTED = {
    r"(gt|seg|binary|class|label|instance)?(masks?|seg(mentations?)?(map|mask)?)"
    r"(path|file(name)?|name|uri)?": _MASKS,
    r"encodedpixels|rle(mask)?|maskrle": _RUNS,
    r"(b|bounding)?box(es)?(annotations?)?|[xy]m(in|ax)|[xy][12]|objects|annotations?|polygons?|keypoints"
    r"|shapes|regions?": _BOXES,
    r".*captions?\d*|te?xt|prompt|sentences?|transcript(ion)?|alttext": _CAPTIONS,
    r"image/class/text": _NAMES,
}
_NUMBERS = re.compile(r"(?<![\w.])(?:-?[\d.]{1,30}[\s,;|\]\[()]{1,9}){3}-?\d")
_NO_COORDINATE = re.compile(r"(width|height|size|id|age|year|fold|count|score|time|lat|lon)$")
_INDEX = re.compile(r"|unnamed.*|index|id")


def is_an_index(name: str) -> bool:
    """Whether a name is one that pandas or R gives to the column of row numbers."""
    return folded(name) != "id" and _INDEX.fullmatch(folded(name)) is not None


def option_for(table: TableSample, index: int) -> str | None:
    """For a column whose name says that it is surely wanted: what it holds, and how to store it."""
    name = folded(table.names[index].rpartition(".")[2])
    advice = next((text for pattern, text in _WANTED.items() if re.fullmatch(pattern, name)), None)
    # A column called "mask" may say whether a face wears one.
    return (
        None
        if advice == _MASKS and table.texts(index) and not _names_files(table, index)
        else advice
    )


def _names_files(table: TableSample, index: int) -> bool:
    return any(re.search(r"\.[A-Za-z]\w*$|/|\d \d", text) for text in table.texts(index))


def account_for(
    table: TableSample,
    columns: ColumnMap,
    ignored: Collection[int],
    options: Options,
    notes: ManifestNotes,
) -> None:
    roles: dict[int, dict[str, None]] = {}
    for index, role in columns.roles():
        is_image = role == "features" and options.kinds.image_shape
        roles.setdefault(index, {})["image" if is_image else role] = None
    wanted: dict[int, str] = {}
    for index, name in enumerate(table.names):
        if index < table.manifest.made_up_columns:
            continue
        if index in roles:
            notes.stored_columns[table.name(index)] = ", ".join(roles[index])
        elif name or (index in table.nameless and table.is_filled(index)):
            notes.unused_columns.add(table.name(index))
            if index in ignored:
                continue
            if columns.in_file([index]) and not (name and _INDEX.fullmatch(folded(name))):
                columns.unstored.append(index)
                if name and not table.is_filled(index):
                    columns.unjudged.append(index)
            if table.is_filled(index) and (advice := _advice(table, columns, index, options)):
                wanted[index] = advice
    if table.manifest.is_found and options.objects.stored:
        wanted = dict.fromkeys(_like_shapes(table, columns, options), _BOXES) | wanted
    notes.findings += _not_stored(table, wanted, options)


def _like_shapes(table: TableSample, columns: ColumnMap, options: Options) -> list[int]:
    """The columns that hold nested numbers, or that are coordinates side by side."""

    def has_numbers(cell: Cell) -> bool:
        if isinstance(cell, dict | list):
            return any(map(has_numbers, cell.values() if isinstance(cell, dict) else cell))
        return isinstance(cell, str) and is_number(cell)

    def is_nested(index: int) -> bool:
        listed = (cell for cell in table.cells(index) if isinstance(cell, dict | list))
        return any(map(has_numbers, listed)) or any(map(_NUMBERS.search, table.texts(index)))

    def is_numeric(index: int) -> bool:
        texts, name = table.texts(index), folded(table.names[index])
        is_flags = set(texts) <= {"0", "1", "-1", "0.0", "1.0", "-1.0"}
        return all(map(is_number, texts)) and not is_flags and not _NO_COORDINATE.search(name)

    if options.objects.box_columns == ("none",):
        return []
    free = [] if columns.objects else list(columns.unstored)
    numeric = set(filter(is_numeric, free))
    fewest = 2 if table.manifest.needs_every_column else 4
    runs = (range(first, first + fewest) for first in numeric)
    in_runs = {index for run in runs if numeric.issuperset(run) for index in run}
    is_a_box = len(numeric) >= 4 and table.manifest.needs_every_column
    return sorted({*filter(is_nested, free), *(numeric if is_a_box else in_runs)})


def of_a_late_column(table: TableSample, options: Options) -> list[Finding]:
    """The findings for a late column. `table` has that one column, and its first value."""
    name, advice = table.names[0], option_for(table, 0)
    if not advice and re.search(r"(^|/)(mask|segmentation)/", name):
        advice = _MASKS
    if not advice and table.names_images(0) and "url" not in folded(name):
        advice = _IMAGES
    return _not_stored(table, {0: advice} if advice else {}, options)


def _not_stored(table: TableSample, wanted: dict[int, str], options: Options) -> list[Finding]:
    """The findings for wanted columns that are not stored.

    Raises UsageError instead, where the table was only found in a folder.
    """
    manifest, findings = table.manifest, []
    for index, advice in wanted.items():
        column = table.as_argument(index)
        is_of_shapes = advice in (_MASKS, _BOXES, _RUNS)
        if (is_of_shapes or advice == _IMAGES) and _has_many_pictures(options):
            # The usual advice would be refused.
            advice = "data that these records cannot hold. Keep its text with --keep-columns {}"
        message = (
            f"{table.describe(index)} is ignored, but seems to hold {advice.format(column)}. If "
            f"the column is not needed, give --ignore-columns {column}."
        )
        if manifest.is_found and (is_of_shapes or manifest.needs_every_column):
            raise manifest.error(None, message, list(_ways_out(table, wanted, options)))
        findings.append(
            Finding("unused_data", f"{manifest.path}: {message}", 1, [table.name(index)])
        )
    return findings


def _ways_out(table: TableSample, wanted: dict[int, str], options: Options) -> Iterator[Advice]:
    named = list(map(table.spelled, wanted))
    kinds = set(wanted.values())
    if _has_many_pictures(options):
        kinds = set()
    if kinds == {_MASKS} and len(named) == 1:
        yield Advice("To store the masks", ["--mask-column", *named])
    elif kinds == {_RUNS} and len(named) == 1:
        for order, way in (("columns", "down the columns"), ("rows", "along the rows")):
            flags = ["--rle-column", *named, "--rle-order", order]
            yield Advice(f"If the runs go {way}", flags)
    elif kinds == {_BOXES} and len(named) in (1, 4):
        for format, meaning in (("xyxy", "two corners"), ("xywh", "a corner and a size")):
            flags = ["--box-columns", ",".join(named), "--box-format", format]
            yield Advice(f"If they are {meaning}", flags)
    elif kinds == {_CAPTIONS}:
        flags = ["--keep-columns", ",".join(named), "--duplicates", "merge"]
        yield Advice("To store them, as a list for each image", flags)
    if kinds == {_BOXES} and table.nameless.issuperset(wanted):
        # Columns that have only numbers may have other numbers in the next table.
        yield Advice("To store no boxes", ["--box-columns", "none"])
        return
    ignored = ",".join([*options.tables.ignore_columns, *named])
    yield Advice(f"To ignore {table.listed(list(wanted))}", ["--ignore-columns", ignored])


def _advice(table: TableSample, columns: ColumnMap, index: int, options: Options) -> str | None:
    advice, name = option_for(table, index), folded(table.names[index].rpartition(".")[2])
    if advice == _MASKS and options.kinds.mask_column == "none":
        return None
    if advice == _BOXES and (
        options.objects.box_columns == ("none",) or not options.objects.stored
    ):
        return None
    if advice:
        return advice
    if name in USUAL_NAMES["label"] and options.columns.label_column != "none":
        return None if _says_the_same(table, index, columns.labels) else _LABELS
    if (
        "url" not in name
        and _names_other_images(table, index, columns)
        and not options.columns.path_column
    ):
        return _IMAGES
    return None


def _has_many_pictures(options: Options) -> bool:
    """Whether records are sets or clips, which no mask, box or second image can follow."""
    return bool(options.kinds.group_by or options.cuts.clip_frames)


def _says_the_same(table: TableSample, index: int, labels: list[int]) -> bool:
    """Whether a column only repeats the label, as class names do beside class ids."""
    if not labels:
        return False
    ours, theirs = (list(map(repr, table.cells(column))) for column in (index, labels[0]))
    return len(set(ours)) == len(set(theirs)) == len(set(zip(ours, theirs, strict=True)))


def _names_other_images(table: TableSample, index: int, columns: ColumnMap) -> bool:
    if "path" not in columns.single or not table.names_images(index):
        return False
    pairs = zip(table.texts(index), table.texts(columns.single["path"]), strict=False)
    return not all(path.endswith(other) or other.endswith(path) for other, path in pairs)
