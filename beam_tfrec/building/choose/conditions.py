"""Whether a --where holds for some values."""

import operator
import re
from collections.abc import Iterable
from decimal import Decimal

from beam_tfrec.errors import quoted
from beam_tfrec.manifest import cells
from beam_tfrec.options.choices import Condition

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?")
_OTHER_DATE = re.compile(
    r"(\d\d?[/.-]\d\d?[/.-]\d{2,4}|\d{4}[/.-](\d[/.-]\d\d?|\d\d[/.-]\d))( .*)?"
)
_BLANKS = ("", "na", "n/a", "nan", "null", "none", "#n/a")


def texts_of(value: object) -> list[str]:
    """A list has several. A blank has one, which is empty."""
    if isinstance(value, list):
        return [text for part in value for text in texts_of(part)] or [""]
    if isinstance(value, dict):
        raise ValueError("it holds an object. Name a column that has one value, or a list")
    return ["" if value is None else cells.normal(str(value).strip())]


def meaning(text: str) -> Decimal | str:
    """So that 1 is 1.0, and TRUE is true."""
    if cells.is_number(text) and len(text.lower().partition("e")[2]) < 6:
        return Decimal(text)
    return text.lower() if text.lower() in ("true", "false") else cells.normal(text)


def holds(condition: Condition, texts: Iterable[str]) -> bool:
    """For any of them, or with != for all. No order holds for a blank. Raises ValueError."""
    wanted = list(map(meaning, condition.values))
    if not condition.is_ordered:
        return any(meaning(text) in wanted for text in texts) == (condition.operator == "=")
    compare = _ORDERS[condition.operator]
    for text in (it for it in texts if it.lower() not in _BLANKS):
        if isinstance(wanted[0], str):
            if cells.is_number(text):
                raise ValueError(f"it has the number {text}, but {quoted(wanted[0])} is no number")
            is_met = compare(*_in_order(text, wanted[0]))
        elif isinstance(number := meaning(text), Decimal):
            is_met = compare(number, wanted[0])
        else:
            raise ValueError(f"{quoted(text)} is no number, to compare with {wanted[0]}")
        if is_met:
            return True
    return False


def _in_order(text: str, bound: str) -> tuple[str, str]:
    """The two, so that the alphabet orders them rightly. A day stands for all of its times."""
    if date := next(filter(_OTHER_DATE.fullmatch, (bound, text)), None):
        raise ValueError(f"{quoted(date)} has no sure order. Write dates as 2026-03-02")
    if _DATE.fullmatch(text) and _DATE.fullmatch(bound):
        return text.replace("T", " ")[: len(bound)], bound.replace("T", " ")
    return text, bound
