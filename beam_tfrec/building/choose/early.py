"""What can be chosen as rows are read: --map-classes, and most conditions of --where."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from beam_tfrec.building.choose.conditions import CellTest, texts_of
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.fields.class_ids import read_classes
from beam_tfrec.fields.class_map import ClassMap, class_map, listed_classes
from beam_tfrec.limits import MAX_CLASSES
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.model import Choice, Finding, Label, Row
from beam_tfrec.model.accumulator import Accumulator, by_key, combined, joined_by
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.options.choices import OWN_COLUMNS, Condition, blank_in
from beam_tfrec.options.comparison import new_choices
from beam_tfrec.storage import paths

OF_A_PATH = ("path", "name", "stem", "folder")
_MOST_SUGGESTED = 5_000


@dataclass
class EarlyChoices(Accumulator):
    """What was skipped, and what there was to choose from, so that a typo is no empty choice."""

    skipped: Counter[str] = field(default_factory=Counter)
    classes: set[str] = joined_by(lambda a, b: a if len(a) > MAX_CLASSES else combined(a, b), set)
    """The classes of labels and objects, as the manifests have them."""
    splits: set[str] = field(default_factory=set)
    met: set[tuple[str, str]] = field(default_factory=set)
    """Each column and value of --where that some row has."""
    values: dict[str, set[str]] = by_key(lambda a, b: set(sorted(a | b)[:_MOST_SUGGESTED]))
    """Some of the values of each column of --where that the rows have."""
    has_floats: bool = False
    has_masks: bool = False


def choose(rows: list[Row], options: Options) -> tuple[list[Row], list[Row], EarlyChoices]:
    """Returns the wanted rows, the skipped rows, and what was seen. All labels are mapped."""
    found, mapping, wanted, skipped = EarlyChoices(), class_map(options), [], []
    tests = {condition.name: CellTest(condition) for condition in options.choices.where}
    for row in rows:
        asked, classes = row.choice.cells if row.choice else {}, _classes_of(row)
        found.classes.update(classes)
        found.splits.add(row.split or "")
        found.has_floats |= isinstance(row.label, float)
        found.has_masks |= row.inputs.mask is not None
        is_dropped = mapping is not None and not _map_labels(row, mapping)
        unmet = [
            name for name, test in tests.items() if not _is_met(test, row, asked, options, found)
        ]
        if is_dropped or unmet:
            found.skipped["map_classes" if is_dropped else "where"] += 1
            # A window that has moved on does not account for a cell that has gone blank.
            columns = (tests[name].condition.column for name in unmet)
            blank = [column for column in columns if _value(column, row, asked) in (None, "")]
            unmet += [blank_in(column) for column in blank if column not in OWN_COLUMNS]
            causes = ("map_classes", *unmet) if is_dropped else tuple(unmet)
            row.choice = Choice(skipped_by=causes, strata=classes)
            skipped.append(row)
        else:
            row.choice = Choice(strata=classes) if options.order.stratify else None
            wanted.append(row)
    return wanted, skipped, found


def _labels(row: Row) -> list[Label]:
    return row.label if isinstance(row.label, list) else [] if row.label is None else [row.label]


def _classes_of(row: Row) -> tuple[str, ...]:
    labels = dict.fromkeys(str(label) for label in _labels(row) if not isinstance(label, float))
    return tuple(labels or sorted(row.inputs.classes()))


def _map_labels(row: Row, mapping: ClassMap) -> bool:
    """Maps the row's labels in place. Returns False if it had some, and all are dropped."""
    if not (old := _labels(row)):
        return True
    new = [label for old_label in old if (label := mapping.label(old_label)) is not None]
    if new:
        row.label = list(dict.fromkeys(new)) if isinstance(row.label, list) else new[0]
    return bool(new)


def _is_met(
    test: CellTest, row: Row, asked: dict[str, object], options: Options, found: EarlyChoices
) -> bool:
    """Whether the row meets the condition. Also True if only `late` can tell, from the record."""
    column = test.condition.column
    value: object
    if column == "label":
        is_joined = row.group or options.guards.duplicates == "merge"
        # A number may stand for a line of --classes.
        is_named = _labels(row) and not any(cells.is_number(str(label)) for label in _labels(row))
        value = row.label if is_named and not is_joined else None
    else:
        value = _value(column, row, asked)
    if value is None and column in OWN_COLUMNS:
        return True
    try:
        texts = _as_stated(texts_of(value), column, options)
        if (
            value is not None
            and len(seen := found.values.setdefault(column, set())) < _MOST_SUGGESTED
        ):
            seen.update(map(str, texts))
        found.met.update((column, equal) for equal in test.equal_values(texts))
        return test.holds(texts)
    except ValueError as error:
        raise UsageError(f"{row.place}: --where on {quoted(column)}: {error}.") from None


def _as_stated(texts: list[str], column: str, options: Options) -> list[str]:
    """A type that --keep-columns states for a column holds in --where too."""
    for kept in options.columns.keep_columns:
        if kept.type and cells.folded(kept.name) == cells.folded(column.removeprefix("meta/")):
            return list(map(str if kept.type == "text" else cells.Number, texts))
    return texts


def _value(column: str, row: Row, asked: dict[str, object]) -> object:
    if column in OWN_COLUMNS:
        return asked.get("key", row.record_key) if column == "key" else None
    name = column.removeprefix("meta/")
    for value in (asked.get(column), (row.meta or {}).get(name), (row.cut_from or {}).get(name)):
        if value is not None:
            return value
    return cells_of_its_path(row).get(column) if column in OF_A_PATH else None


def cells_of_its_path(row: Row) -> dict[str, object]:
    """Returns the cells that every row with a file has: its path, name, stem and folder."""
    if not row.path:
        return {}
    path = row.key if row.inputs.images and row.inputs.images[0].source == "packed" else row.path
    file, folder = paths.name(path), paths.name(paths.parent(path)) if "/" in path else ""
    values = (
        [row.source_key if row.cut_from else row.key, row.key, path],
        file,
        file.rpartition(".")[0] or file,
        folder,
    )
    return dict(zip(OF_A_PATH, values, strict=True))


def check(
    found: EarlyChoices, notes: ManifestNotes, options: Options, published: Metadata | None
) -> Iterator[Finding]:
    """Raises UsageError for a class, a split or a column that no row has.

    What the `published` version was chosen by is no typing mistake: its rows have gone since. A
    scheduled build then goes on, with a finding.
    """
    choices, mapping = options.choices, class_map(options)
    classes = found.classes | listed_classes(notes, options)
    if found.has_floats and (choices.max_per_class or mapping):
        raise UsageError(
            "--max-per-class and --map-classes need classes, but these labels are floats."
        )
    if choices.max_per_class and not found.classes:
        raise UsageError(
            "--max-per-class needs rows with classes. A mask's classes are not known until it is "
            "read. Use --sample instead."
        )
    new = new_choices(published.options if published else {}, options)
    # The values in masks that have no names cannot be known yet.
    if mapping and (classes or not found.has_masks):
        is_edited = published is not None and published.class_map_hash not in ("", mapping.hash)
        is_new = "map_classes" in new or is_edited
        yield from _check_map(mapping, classes, str(choices.map_classes), is_new)
    classes = set(mapping.names(classes)) if mapping else classes
    for condition in choices.where:
        yield from _check_condition(
            condition, found, notes, classes, options, condition.name in new
        )


def _check_map(mapping: ClassMap, classes: set[str], path: str, is_new: bool) -> Iterator[Finding]:
    """A class that was to be dropped, and is not there, is a mistake only if another is like it."""
    absent = [old for old in mapping.lines if old not in classes]
    unmapped = sorted(classes - mapping.new.keys())[:_MOST_SUGGESTED]
    if is_new:
        for old in absent:
            if mapping.new[old] or suggest(old, unmapped):
                raise UsageError(f"{path}:{mapping.lines[old]}: {_no_such('class', old, classes)}")
    if absent:
        some_lines = counted(len(absent), "line[s] of --map-classes [names|name]")
        message = f"{some_lines} a class that no row has, such as {quoted(absent[0])}."
        yield Finding(
            "ignored_option", message + suggest(absent[0], unmapped), len(absent), ["--map-classes"]
        )


def _check_condition(
    condition: Condition,
    found: EarlyChoices,
    notes: ManifestNotes,
    classes: set[str],
    options: Options,
    is_new: bool,
) -> Iterator[Finding]:
    column, kind = condition.column, "class"
    if column == "label" and not (found.classes or found.has_floats):
        raise UsageError(
            "--where: these rows have no classes. To choose among the classes in masks, use "
            "--map-classes."
        )
    if column not in OWN_COLUMNS and column not in found.values:
        known = {*OWN_COLUMNS, *OF_A_PATH, *notes.stored_columns, *notes.unused_columns}
        raise UsageError(f"--where: {_no_such('column', column, known)}")
    if condition.is_ordered or (column == "label" and found.has_floats):
        return
    met = {value for name, value in found.met if name == column}
    if column == "label":
        known = classes | {*(read_classes(file) if (file := options.labels.classes) else ())}
        are_numbers = options.labels.label_type != "text" and all(map(cells.is_number, known))
        met = set(
            CellTest(condition).equal_values(map(cells.Number if are_numbers else str, known))
        )
    elif column == "split":
        assignable = dict(options.order.splits) or ["train"]
        kind, known = "split", found.splits - {""} | {*(assignable if "" in found.splits else ())}
        met = known
    else:
        known = found.values.get(column, set())
    if not (unmet := [value for value in condition.values if value and value not in met]):
        return
    roles = {cells.folded(name): role for name, role in notes.stored_columns.items()}
    is_of_classes = roles.get(cells.folded(column)) == "label" and not found.has_floats
    if is_new and (column in ("label", "split") or is_of_classes):
        raise UsageError(f"--where: {_no_such(kind, unmet[0], known)}")
    listed = " or ".join(map(quoted, unmet[:FINDING_EXAMPLES]))
    if len(unmet) > FINDING_EXAMPLES:
        listed += f", or any of {len(unmet) - FINDING_EXAMPLES:,} more"
    message = f"--where: no row's {column} is {listed}.{suggest(unmet[0], known)}"
    yield Finding("ignored_option", message, len(unmet), ["--where"])


def _no_such(kind: str, name: str, known: set[str]) -> str:
    some = sorted(known)[:_MOST_SUGGESTED]
    hint = (
        suggest(name, some)
        or f" The known values are: {', '.join(map(quoted, some[:12])) or 'none'}."
    )
    return f"there is no {kind} {quoted(name)}.{hint}"
