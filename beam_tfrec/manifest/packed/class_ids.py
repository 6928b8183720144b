"""Labels that are ids into a list of names, as Hugging Face and TFDS store them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

from beam_tfrec.errors import quoted
from beam_tfrec.manifest.cells import Cell, Number, as_whole, normal
from beam_tfrec.manifest.parts import Manifest
from beam_tfrec.options import Options

_NO_LABEL = -1


def distinct(names: Iterable[object]) -> list[str]:
    """The class names, made distinct.

    ImageNet has two classes called crane. The second has its id added to its name, so that no id
    moves.
    """
    seen, found = Counter[str](), []
    for number, name in enumerate(normal(str(given).strip()) for given in names):
        found.append(name if name and not seen[name] else f"{name} ({number})".strip())
        seen[name] += 1
    return found


def listed(classes: list[str], options: Options) -> list[str]:
    """The order of the dataset's classes, unless the options make other labels of them."""
    return classes if _wants_names(options) and not options.tables.label_pattern else []


def for_names(options: Options) -> Options:
    """The options for reading labels as text, since a class may be called "1.10"."""
    if options.labels.label_type != "auto":
        return options
    return dataclasses.replace(
        options, labels=dataclasses.replace(options.labels, label_type="text")
    )


def named(cell: Cell, classes: list[str], manifest: Manifest, line: int, options: Options) -> Cell:
    if isinstance(cell, list):
        values = cell
    elif cell is None:
        values = []
    else:
        values = [cell]
    found: list[Cell] = []
    for value in values:
        number = as_whole(value) if isinstance(value, Number) else None
        if number is None or not _NO_LABEL <= number < len(classes):
            raise manifest.error(
                line, f"the label is {quoted(value)}, but the file names {len(classes):,} classes."
            )
        if number != _NO_LABEL:
            found.append(classes[number] if _wants_names(options) else value)
    return found if len(found) > 1 or options.labels.multi_label else next(iter(found), None)


def _wants_names(options: Options) -> bool:
    return options.labels.label_type in ("auto", "text")
