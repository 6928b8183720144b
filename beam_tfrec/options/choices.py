"""The options that choose rows and classes. They act before any image is read."""

import csv
import re
from dataclasses import dataclass
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from beam_tfrec.options import values
from beam_tfrec.options.define import option, path
from beam_tfrec.options.values import Allowance

OWN_COLUMNS = ("label", "split", "key")
"""In --where these mean the row's own, whatever its manifest calls them."""


class Condition(NamedTuple):
    """One condition of --where: a column, an operator, and the values to compare with."""

    column: str
    operator: str
    values: tuple[str, ...]

    @property
    def is_ordered(self) -> bool:
        return self.operator not in ("=", "!=")

    @property
    def name(self) -> str:
        """A short text that is the same for this condition in every build."""
        return f"where {xxh3_64_hexdigest(ascii(tuple(self)).encode())}"


def blank_in(column: str) -> str:
    """The name, beside those of conditions, of leaving out the rows that are blank in a column."""
    return f"blank {column}"


def condition(value: str) -> Condition:
    found = re.fullmatch(r"([^=!<>]+)(==?|!=|<=?|>=?)([^=<>].*|)", value, re.DOTALL)
    if not (found and found[1].strip()):
        raise ValueError(
            "expected COLUMN OP VALUE, in quotes, as in 'label=cat,dog' or 'age>=18'. "
            "OP is =, !=, <, <=, > or >="
        )
    column, text = found[1].strip(), found[3].strip()
    if re.search(r"\s(and|or|&&|\|\|)\s+[\w ]+(=|!=|<|>)", text, re.IGNORECASE):
        raise ValueError('repeat --where for "and", and put commas between values for "or"')
    try:
        listed = next(csv.reader([text], skipinitialspace=True, strict=True)) or [""]
    except csv.Error:
        raise ValueError("put a value that has a comma in double quotes") from None
    listed = [re.sub(r"^'(.*)'$", r"\1", item.strip()) for item in listed]
    column = column.lower() if column.lower() in OWN_COLUMNS else column
    parsed = Condition(column, found[2].replace("==", "="), tuple(listed))
    if parsed.is_ordered and (len(listed) > 1 or not text):
        raise ValueError(f"{parsed.operator} takes one value")
    if column == "split":
        return parsed._replace(values=tuple(map(values.split_name, listed)))
    return parsed


def _sample(value: object) -> Allowance:
    if not (found := values.allowance(value)).amount:
        raise ValueError("a sample of 0 would skip every row")
    return found


@dataclass(frozen=True)
class ChoiceOptions:
    """Which rows and classes to store. These options never move a row to another split."""

    where: tuple[Condition, ...] = option(
        values.each(condition),
        "'COLUMN OP VALUE'",
        "Keep only the rows that meet this condition, such as 'label=cat,dog' or 'age>=18'. The "
        "other rows are skipped. May be repeated.",
        (),
        repeats=True,
    )
    exclude: tuple[str, ...] = path(
        "FILE",
        "Skip the rows whose keys are in this file. The file has one key on each line, or is the "
        "file of groups from an audit. May be repeated.",
        repeats=True,
    )
    map_classes: str | None = path(
        "FILE",
        "Rename or merge classes. Each line of the file is 'old,new'. A blank new name removes "
        "the class.",
    )
    max_per_class: int | None = option(
        values.whole(1), "N", "Keep at most this many rows of each class, in each split."
    )
    sample: Allowance | None = option(
        _sample,
        "N|P%",
        "Keep only this number or percentage of the rows in each split, such as 1000 or 10%.",
    )

    @property
    def has_limits(self) -> bool:
        return bool(self.max_per_class or self.sample)

    @property
    def are_given(self) -> bool:
        return bool(self.where or self.exclude or self.map_classes or self.has_limits)

    @property
    def columns(self) -> list[str]:
        """The columns that a manifest must give for --where."""
        return [test.column for test in self.where if test.column not in OWN_COLUMNS]
