"""What can be chosen as rows are read, before their classes are counted and numbered."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from beam_tfrec.building.choose.conditions import holds, meaning, texts_of
from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.fields.class_ids import read_classes
from beam_tfrec.fields.class_map import ClassMap, class_map, listed_classes
from beam_tfrec.limits import MAX_CLASSES
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.parts import ManifestNotes
from beam_tfrec.model import Choice, Finding, Label, Row
from beam_tfrec.model.tally import Tally, by_key, combined, joined_by
from beam_tfrec.options import Options
from beam_tfrec.options.choices import OWN_COLUMNS, Condition
from beam_tfrec.storage import paths

_OF_A_PATH = ("path", "name", "stem", "folder")
_MOST_SUGGESTED = 5_000


@dataclass
class EarlyChoices(Tally):
    """What was skipped, and what there was to choose from, so that a typo is no empty choice."""

    skipped: Counter[str] = field(default_factory=Counter)
    classes: set[str] = joined_by(lambda a, b: a if len(a) > MAX_CLASSES else combined(a, b), set)
    """Of labels and objects, as the manifests have them."""
    splits: set[str] = field(default_factory=set)
    met: set[tuple[str, str]] = field(default_factory=set)
    """Each column and value of --where that some row has."""
    values: dict[str, set[str]] = by_key(lambda a, b: set(sorted(a | b)[:_MOST_SUGGESTED]))
    """Some of each column that is there."""
    has_floats: bool = False
    has_masks: bool = False


def choose(rows: list[Row], options: Options) -> tuple[list[Row], list[Row], EarlyChoices]:
    """The rows that are wanted, with their labels mapped, and those that --stratify still needs."""
    found, mapping, wanted, others = EarlyChoices(), class_map(options), [], []
    for row in rows:
        asked, classes = row.choice.cells if row.choice else {}, _classes_of(row)
        found.classes.update(classes)
        found.splits.add(row.split or "")
        found.has_floats |= isinstance(row.label, float)
        found.has_masks |= row.inputs.mask is not None
        row.choice = Choice(strata=classes) if options.order.stratify else None
        is_kept = not mapping or _map_labels(row, mapping)
        are_met = [_is_met(it, row, asked, options, found) for it in options.choices.where]
        if is_kept and all(are_met):
            wanted.append(row)
            continue
        found.skipped["where" if is_kept else "map_classes"] += 1
        if row.choice:
            row.choice.is_skipped = True
            others.append(row)
    return wanted, others, found


def _labels(row: Row) -> list[Label]:
    return row.label if isinstance(row.label, list) else [] if row.label is None else [row.label]


def _classes_of(row: Row) -> tuple[str, ...]:
    labels = dict.fromkeys(str(it) for it in _labels(row) if not isinstance(it, float))
    return tuple(labels or sorted(row.inputs.classes()))


def _map_labels(row: Row, mapping: ClassMap) -> bool:
    """False if it had labels, and all of them are dropped."""
    if not (old := _labels(row)):
        return True
    new = [label for it in old if (label := mapping.label(it)) is not None]
    if new:
        row.label = list(dict.fromkeys(new)) if isinstance(row.label, list) else new[0]
    return bool(new)


def _is_met(
    condition: Condition, row: Row, asked: dict[str, object], options: Options, found: EarlyChoices
) -> bool:
    """True too where only the whole record, with its split, can tell: see `late`."""
    column = condition.column
    value: object
    if column == "label":
        is_joined = row.group or options.guards.duplicates == "merge"
        # A number may stand for a line of --classes.
        is_named = _labels(row) and not any(cells.is_number(str(it)) for it in _labels(row))
        value = row.label if is_named and not is_joined else None
    else:
        value = _value(column, row, asked)
    if value is None and column in OWN_COLUMNS:
        return True
    try:
        texts = texts_of(value)
        if (
            value is not None
            and len(seen := found.values.setdefault(column, set())) < _MOST_SUGGESTED
        ):
            seen.update(texts)
        own = set(map(meaning, texts))
        found.met.update((column, it) for it in condition.values if meaning(it) in own)
        return holds(condition, texts)
    except ValueError as error:
        raise UsageError(f"{row.place}: --where on {quoted(column)}: {error}.") from None


def _value(column: str, row: Row, asked: dict[str, object]) -> object:
    if column in OWN_COLUMNS:
        return row.record_key if column == "key" else None
    name = column.removeprefix("meta/")
    for value in (asked.get(column), (row.meta or {}).get(name), (row.cut_from or {}).get(name)):
        if value is not None:
            return value
    if column not in _OF_A_PATH or not row.path:
        return None
    path = row.key if row.inputs.images and row.inputs.images[0].source == "packed" else row.path
    file, folder = paths.name(path), paths.name(paths.parent(path)) if "/" in path else ""
    return ([row.key, path], file, file.rpartition(".")[0] or file, folder)[
        _OF_A_PATH.index(column)
    ]


def check(found: EarlyChoices, notes: ManifestNotes, options: Options) -> Iterator[Finding]:
    """Raises UsageError for a class, a split or a column that no row has."""
    choices, mapping = options.choices, class_map(options)
    classes = found.classes | listed_classes(notes, options)
    if found.has_floats and (choices.max_per_class or mapping):
        raise UsageError(
            "--max-per-class and --map-classes take classes, and these labels are floats."
        )
    if choices.max_per_class and not found.classes:
        raise UsageError(
            "--max-per-class needs rows with classes. A mask's classes are not known until it is "
            "read. Give --sample."
        )
    # The values in masks that have no names cannot be known yet.
    for old, line in mapping.lines.items() if mapping and (classes or not found.has_masks) else ():
        if old not in classes:
            raise UsageError(f"{choices.map_classes}:{line}: {_no_such('class', old, classes)}")
    classes = set(mapping.names(classes)) if mapping else classes
    for condition in choices.where:
        yield from _check_condition(condition, found, notes, classes, options)


def _check_condition(
    condition: Condition,
    found: EarlyChoices,
    notes: ManifestNotes,
    classes: set[str],
    options: Options,
) -> Iterator[Finding]:
    column, kind = condition.column, "class"
    if column == "label" and not (found.classes or found.has_floats):
        raise UsageError(
            "--where: these rows have no classes. For those of masks, give --map-classes."
        )
    if column not in OWN_COLUMNS and column not in found.values:
        known = {*OWN_COLUMNS, *_OF_A_PATH, *notes.stored_columns, *notes.unused_columns}
        raise UsageError(f"--where: {_no_such('column', column, known)}")
    if condition.is_ordered or (column == "label" and found.has_floats):
        return
    if column == "label":
        known = classes | {*(read_classes(file) if (file := options.labels.classes) else ())}
    elif column == "split":
        drawn = dict(options.order.splits) or ["train"]
        kind, known = "split", found.splits - {""} | {*(drawn if "" in found.splits else ())}
    else:
        known = found.values.get(column, set()) | {it for name, it in found.met if name == column}
    roles = {cells.folded(name): role for name, role in notes.stored_columns.items()}
    is_of_classes = roles.get(cells.folded(column)) == "label" and not found.has_floats
    meanings = set(map(meaning, known))
    for value in (it for it in condition.values if it and meaning(it) not in meanings):
        if column in ("label", "split") or is_of_classes:
            raise UsageError(f"--where: {_no_such(kind, value, known)}")
        message = f"--where: no row's {column} is {quoted(value)}.{suggest(value, known)}"
        yield Finding("ignored_option", message, 1, ["--where"])


def _no_such(kind: str, name: str, known: set[str]) -> str:
    some = sorted(known)[:_MOST_SUGGESTED]
    hint = suggest(name, some) or f" There are {', '.join(map(quoted, some[:12])) or 'none'}."
    return f"there is no {kind} {quoted(name)}.{hint}"
