"""Whether a --where holds for a cell.

`=` and `!=` compare text, unless the cell is a number by its file's schema or its stated type. The
other operators compare numbers, or else text in alphabetical order.
"""

import operator
import re
from collections.abc import Iterable
from decimal import Decimal

from beam_tfrec.errors import quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import Number
from beam_tfrec.options.choices import Condition

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?")
_OTHER_DATE = re.compile(
    r"(\d\d?[/.-]\d\d?[/.-]\d{2,4}|\d{4}[/.-](\d[/.-]\d\d?|\d\d[/.-]\d))( .*)?"
)
_BLANKS = ("", "na", "n/a", "nan", "null", "none", "#n/a")
_LONGEST_EXPONENT = 5


def texts_of(value: object) -> list[str]:
    """Returns the values in a cell as text. A number is a `Number`, and a blank is one ""."""
    if isinstance(value, list):
        return [text for member in value for text in texts_of(member)] or [""]
    if isinstance(value, dict):
        raise ValueError(
            "the cell holds a JSON object. Name a column that holds single values or lists"
        )
    if isinstance(value, Number | int | float) and not isinstance(value, bool):
        return [Number(value)]
    return ["" if value is None else cells.normal(str(value).strip())]


class CellTest:
    """A condition, prepared so that a cell costs the same however many values it lists."""

    def __init__(self, condition: Condition) -> None:
        self.condition = condition
        self._by_text: dict[str, list[str]] = {}
        self._by_number: dict[Decimal, list[str]] = {}
        for value in condition.values:
            self._by_text.setdefault(_compared_text(value), []).append(value)
            if (number := _number(value)) is not None:
                self._by_number.setdefault(number, []).append(value)

    def equal_values(self, texts: Iterable[str]) -> list[str]:
        """Returns the condition's values, as they were typed, that equal one of `texts`."""
        found = []
        for text in texts:
            if isinstance(text, Number) and (number := _number(text)) is not None:
                found += self._by_number.get(number, [])
            else:
                found += self._by_text.get(_compared_text(text), [])
        return found

    def holds(self, texts: Iterable[str]) -> bool:
        """Whether the condition holds for any of `texts`, or with != for all of them.

        No comparison of order holds for a blank. Raises ValueError.
        """
        if not self.condition.is_ordered:
            return bool(self.equal_values(texts)) == (self.condition.operator == "=")
        return any(self._is_in_order(text) for text in texts if text.lower() not in _BLANKS)

    def _is_in_order(self, text: str) -> bool:
        compare, bound = _ORDERS[self.condition.operator], self.condition.values[0]
        if not self._by_number:
            if cells.is_number(text):
                raise ValueError(
                    f"the cell is the number {text}, but {quoted(bound)} is not a number"
                )
            return bool(compare(*_for_the_alphabet(text, cells.normal(bound))))
        if (number := _number(text)) is None:
            raise ValueError(
                f"{quoted(text)} is not a number, so it cannot be compared with {bound}"
            )
        return bool(compare(number, next(iter(self._by_number))))


def _compared_text(text: str) -> str:
    """Spreadsheets write true as TRUE, and pandas writes 18 as 18.0."""
    if text.lower() in ("true", "false"):
        return text.lower()
    return cells.normal(cells.without_zero_fraction(text))


def _number(text: str) -> Decimal | None:
    if cells.is_number(text) and len(text.lower().partition("e")[2]) <= _LONGEST_EXPONENT:
        return Decimal(text)
    return None


def _for_the_alphabet(text: str, bound: str) -> tuple[str, str]:
    """Returns both texts in a form that sorts rightly. A day stands for all of its times."""
    if date := next(filter(_OTHER_DATE.fullmatch, (bound, text)), None):
        raise ValueError(
            f"{quoted(date)} is a date in a form that cannot be compared safely. Write dates as "
            "2026-03-02"
        )
    if _DATE.fullmatch(text) and _DATE.fullmatch(bound):
        return text.replace("T", " ")[: len(bound)], bound.replace("T", " ")
    return text, bound
