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
        raise ValueError("put the label in parentheses, as in '([a-z]+)\\.\\d+'")
    return pattern


@dataclass(frozen=True)
class TableOptions:
    """For reading a downloaded dataset as it is, without a script to convert it."""

    layout: LayoutPattern | None = option(
        layout,
        "PATTERN",
        "What the parts of each image's path in a folder mean, as in '{split}/{label}/*'.",
    )
    ignore_files: tuple[str, ...] = option(
        values.each(values.text),
        "GLOB",
        "Ignore the files and folders that match this pattern, such as '*.xmp'. May be repeated.",
        (),
        repeats=True,
    )
    join: tuple[str, ...] = path(
        "FILE",
        "Add the columns of another table to the manifest's rows. May be repeated.",
        repeats=True,
    )
    join_on: tuple[JoinOn, ...] = option(
        values.each(_join_on),
        "COLUMN|LEFT=RIGHT",
        "The column that matches rows for --join, such as id. If the two tables name it "
        "differently, write the manifest's name first, as in 'image_id=id'. Give it once, or once "
        "for each --join.",
        (),
        repeats=True,
    )
    one_hot_columns: tuple[str, ...] = option(
        values.names,
        "A,B*,C..D",
        "Columns of 0 and 1, one for each class, as in 'cat,dog'. The label is the name of the "
        "column that holds 1.",
        (),
    )
    label_pattern: re.Pattern[str] | None = option(
        _pattern,
        "REGEX",
        "Extract the label with a regular expression, as in '([a-z]+)_[0-9]+'. The label is its "
        "first group, matched in the label cell, or in the path if there is no label column.",
    )
    mask_template: str | None = option(
        values.text, "TEMPLATE", "Build each mask's path from columns, as in 'masks/{id}.png'."
    )
    replace_prefix: tuple[Replacement, ...] = option(
        values.each(replacement),
        "OLD=NEW",
        "Replace the start of each path in the manifest, as in '/home/me/=/data/'. May be "
        "repeated.",
        (),
        repeats=True,
        effect=Effect.OUTCOME,
    )
    ignore_columns: tuple[str, ...] = option(
        values.names,
        "A,B*,C..D",
        "Ignore these columns, and report no finding about them.",
        (),
        effect=Effect.OUTCOME,
    )
