"""The options that read a published label file as it is, with no script."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from beam_tfrec.options import values
from beam_tfrec.options.define import Effect, option, path
from beam_tfrec.options.layout import LayoutPattern, layout


class JoinOn(NamedTuple):
    """The value of --join-on: the columns that must match in the manifest and the joined table."""

    left: str
    right: str


class Replacement(NamedTuple):
    """An OLD=NEW pair, which rewrites the start of a path or a key."""

    old: str
    new: str


def replacement(value: str) -> Replacement:
    old, equals, new = value.replace("\\", "/").partition("=")
    if not equals:
        raise ValueError("expected OLD=NEW")
    return Replacement(old, new)


def _join_on(value: str) -> JoinOn:
    left, _, right = value.partition("=")
    return JoinOn(values.text(left.strip()), right.strip() or left.strip())


def _pattern(value: object) -> re.Pattern[str]:
    try:
        pattern = value if isinstance(value, re.Pattern) else re.compile(values.text(value))
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    if not pattern.groups:
        raise ValueError("put the label in brackets, as in '([a-z]+)\\.\\d+'")
    return pattern


@dataclass(frozen=True)
class TableOptions:
    """Folders and label files as they are published."""

    layout: LayoutPattern | None = option(
        layout, "PATTERN", "what the paths in a folder mean, as in '{split}/{label}/*'"
    )
    ignore_files: tuple[str, ...] = option(
        values.each(values.text),
        "GLOB",
        "files or folders that are left out on purpose; may be repeated",
        (),
        repeats=True,
    )
    join: tuple[str, ...] = path(
        "FILE", "add the columns of another table; may be repeated", repeats=True
    )
    join_on: tuple[JoinOn, ...] = option(
        values.each(_join_on),
        "COLUMN|LEFT=RIGHT",
        "what matches its rows; once, or once for each --join",
        (),
        repeats=True,
    )
    one_hot_columns: tuple[str, ...] = option(
        values.names, "A,B*,C..D", "the label is the name of the column that holds a 1", ()
    )
    label_pattern: re.Pattern[str] | None = option(
        _pattern, "REGEX", "the label is its first group, in the label cell or else the path"
    )
    mask_template: str | None = option(
        values.text, "TEMPLATE", "make the paths of masks from columns, as in 'masks/{id}.png'"
    )
    replace_prefix: tuple[Replacement, ...] = option(
        values.each(replacement),
        "OLD=NEW",
        "rewrite the start of paths; may be repeated",
        (),
        repeats=True,
        effect=Effect.OUTCOME,
    )
    ignore_columns: tuple[str, ...] = option(
        values.names,
        "A,B*,C..D",
        "columns that are left out on purpose, and need no finding",
        (),
        effect=Effect.OUTCOME,
    )
