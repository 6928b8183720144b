"""Calls a --transform, and holds what it returns to the rules."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np

from beam_tfrec.building.write import slow_calls
from beam_tfrec.errors import Reject, RunError, SkipRow, UsageError
from beam_tfrec.fields import added, field_names, followers
from beam_tfrec.fields.loading import KINDS
from beam_tfrec.model import Record, Row, Values
from beam_tfrec.model.problems import SKIPPED, TRANSFORM
from beam_tfrec.options.transform import Transform

# No retry mends these.
_MISTAKES = (ImportError, FileNotFoundError, IsADirectoryError, NotADirectoryError)
_END = object()
_PICTURES = {"image", "views"}

Accept = Callable[[Values], Values]


def writable(record: Record) -> Values:
    """Returns a record's values as arrays that users' code may change, or hand to OpenCV."""
    # The derived records of a source share its arrays.
    values = copy.deepcopy(record.values) if record.row.cut_from else record.values

    def own(value: object) -> object:
        if not isinstance(value, np.ndarray):
            return value
        return np.require(value, value.dtype.newbyteorder("="), ["C", "W"])

    return {
        name: list(map(own, value)) if name == "views" else own(value)
        for name, value in values.items()
    }


class UserFunction:
    """A --transform. Its module is run at the first call, since most steps make no record."""

    def __init__(self, transform: Transform) -> None:
        self._transform = transform
        self.who, self.yields = f"--transform {transform.name}", transform.yields

    @functools.cached_property
    def _function(self) -> Callable[[Values], object]:
        with loading(self.who):
            return cast(Callable[[Values], object], self._transform.load())

    def results(self, row: Row, values: Values) -> Iterator[object]:
        """Yields what the function returns, or each value that it yields."""
        function = self._function
        with calling(self.who, row.key):
            result = function(values)
        if not (self.yields and isinstance(result, Iterator)):
            yield result
            return
        while True:
            with calling(self.who, row.key):
                value = next(result, _END)
            if value is _END:
                return
            yield value


@contextmanager
def loading(who: str) -> Iterator[None]:
    """Wraps the running of a user's module, or the loading of a model."""
    try:
        with slow_calls.watched(f"{who} is still loading"):
            yield
    except Exception as error:
        kind = RunError if isinstance(error, MemoryError | ConnectionError) else UsageError
        raise kind(f"{who}: it cannot be loaded: {type(error).__name__}: {error}") from error


@contextmanager
def calling(who: str, key: str) -> Iterator[None]:
    """Wraps a call of users' code. What that raises becomes a Reject, or else ends the build."""
    try:
        with slow_calls.watched(f"{who} is still working on {key}"):
            yield
    except SkipRow as skip:
        raise Reject(SKIPPED, str(skip)) from None
    except Exception as error:
        what = f"{who} raised {type(error).__name__}: {error}"
        if isinstance(error, _MISTAKES):
            raise UsageError(f"{key}: {what}") from error
        if isinstance(error, MemoryError | OSError):
            # These tell of the machine, not the row: another attempt might store another record.
            raise RunError(f"{key}: {what}") from error
        raise Reject(TRANSFORM, what) from None


def transformed(record: Record, function: UserFunction, accept: Accept) -> Iterator[Values]:
    """Yields the values of each record that the function gives for this one."""
    values = writable(record)
    for result in function.results(record.row, copy.deepcopy(facts_of(record.row)) | values):
        if function.yields and isinstance(result, np.ndarray):
            _refuse_bare_image(values, function.who)
        accepted = checked(result, record.row, values, function.who, accept)
        # A generator may change what it has yielded.
        yield copy.deepcopy(accepted) if function.yields else accepted


def _refuse_bare_image(values: Values, who: str) -> None:
    """Derived records are mostly crops and flips, which the old annotations would not fit."""
    named = (name for name in values.get(KINDS, ()) if name != "frames")
    if beside := next((name for name in (*followers(), *named) if name in values), None):
        raise Reject(
            TRANSFORM,
            f"{who} yields an image alone, which its {beside} may no longer fit. Yield the whole "
            f'row, as in row | {{"image": ..., "{beside}": ...}}.',
        )


def facts_of(row: Row) -> Values:
    """Returns what users' code sees of a row besides its values, and may not change."""
    facts: Values = {"key": row.key, "split": row.split, "label": row.label, "path": row.path}
    facts |= {f"meta/{name}": value for name, value in (row.meta or {}).items()}
    return facts | (row.cut_from or {})


def checked(
    result: object, row: Row, values: Values, who: str, accept: Accept, needs_image: bool = True
) -> Values:
    """The values to store, from what users' code has made of the row's `values`. Raises Reject."""
    facts, given = facts_of(row), _as_values(result, values, who)
    if KINDS in values:
        given.setdefault(KINDS, values[KINDS])
    if any(repr(given.get(name, value)) != repr(value) for name, value in facts.items()):
        raise Reject(
            TRANSFORM,
            f"{who} may change a row's arrays, but not its key, label, split or kept values.",
        )
    try:
        accepted = accept(given)
        if needs_image and values.keys() & _PICTURES and not accepted.keys() & _PICTURES:
            raise Reject("bad_array", "the row has no image")
        known = {*facts, *field_names(), *accepted} - {"meta"}
        accepted |= added.take(given, known, row.meta)
    except Reject as reject:
        raise Reject(TRANSFORM, f"after {who}, {reject.rejection.detail}") from None
    return accepted


def _as_values(result: object, values: Values, who: str) -> Values:
    """A bare array, or a list of views, stands for the first value that the function was given."""
    first = next(iter(values))
    if isinstance(result, np.ndarray):
        others = {name: value for name, value in values.items() if name != first}
        return {"image" if first == "views" else first: result, **others}
    if isinstance(result, list | tuple) and first == "views":
        return {"views": result}
    if not isinstance(result, dict):
        hint = " To skip a row, raise beam_tfrec.SkipRow." if result is None else ""
        if isinstance(result, Iterator):
            hint = " To give several records, write it with `yield`."
        raise Reject(
            TRANSFORM, f"{who} returned {type(result).__name__}, not an array or the row.{hint}"
        )
    is_combined = first == "views" and "image" in result
    return {name: value for name, value in result.items() if not (is_combined and name == "views")}
