"""Calls a --transform, and holds what it returns to the rules."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from beam_tfrec.errors import Reject, RunError, SkipRow
from beam_tfrec.fields import added, field_names, followers
from beam_tfrec.fields.loading import KINDS
from beam_tfrec.model import Record, Row, Values
from beam_tfrec.model.problems import SKIPPED, TRANSFORM
from beam_tfrec.options import opened_files
from beam_tfrec.options.opened_files import OpenedFile
from beam_tfrec.options.transform import Transform
from beam_tfrec.storage import paths

_END = object()
_PICTURES = {"image", "views"}

Accept = Callable[[Values], Values]


def writable(record: Record) -> Values:
    """Users' code may change arrays in place, or hand them to OpenCV."""
    # The parts of a source share its arrays.
    values = copy.deepcopy(record.values) if record.row.cut_from else record.values

    def own(value: object) -> object:
        if not isinstance(value, np.ndarray):
            return value
        return np.require(value, value.dtype.newbyteorder("="), ["C", "W"])

    return {name: list(map(own, it)) if name == "views" else own(it) for name, it in values.items()}


class UserFunction:
    """A --transform, ready to call, which knows the files that its results depend on."""

    def __init__(self, transform: Transform) -> None:
        self.who = f"--transform {transform.name}"
        self._loaded = transform.loaded()
        self.yields = transform.yields
        self._of_rows: dict[str, list[OpenedFile]] = {}

    def results(self, row: Row, values: Values) -> Iterator[object]:
        """What it returns, or each value that it yields."""
        result = self._watched(row, lambda: self._loaded.function(values))
        if not (self.yields and isinstance(result, Iterator)):
            yield result
            return
        while (value := self._watched(row, lambda: next(result, _END))) is not _END:
            yield value

    def _watched(self, row: Row, call: Callable[[], object]) -> object:
        """A file with the name of the row's own, such as cat.json for cat.png, is that row's.

        Any other may have been kept in memory, and so counts for every row from then on.
        """
        try:
            with opened_files.watch() as opened, users_errors(self.who, row.key):
                return call()
        finally:
            own = [path for path in opened if _stem(path) == _own_stem(row)]
            read = [opened_files.as_it_is(it) for it in own if not opened[it]]
            before = self._of_rows.get(_own_stem(row), []) if row.cut_from or self.yields else []
            self._of_rows = {_own_stem(row): list(dict.fromkeys([*before, *read]))}
            self._loaded.note({path: it for path, it in opened.items() if path not in own})

    def opened_for(self, row: Row) -> list[OpenedFile]:
        """Of the row that was last given to it."""
        return [*self._loaded.files(), *self._of_rows.get(_own_stem(row), ())]


@contextmanager
def users_errors(who: str, key: str) -> Iterator[None]:
    """What users' code raises, as a Reject or a RunError."""
    try:
        yield
    except SkipRow as skip:
        raise Reject(SKIPPED, str(skip)) from None
    except (MemoryError, OSError, ImportError) as error:
        # These tell of the machine, not the row: another attempt might store another record.
        raise RunError(f"{key}: {who} raised {type(error).__name__}: {error}") from error
    except Exception as error:
        raise Reject(TRANSFORM, f"{who} raised {type(error).__name__}: {error}") from None


def _own_stem(row: Row) -> str:
    return _stem(row.path or row.key)


def _stem(path: str) -> str:
    return paths.name(path).partition(".")[0]


def transformed(record: Record, function: UserFunction, accept: Accept) -> Iterator[Values]:
    """The values of each record that the function gives for this one."""
    values = writable(record)
    for result in function.results(record.row, copy.deepcopy(facts_of(record.row)) | values):
        if function.yields and isinstance(result, np.ndarray):
            _refuse_bare_part(values, function.who)
        accepted = checked(result, record.row, values, function.who, accept)
        # A generator may change what it has yielded.
        yield copy.deepcopy(accepted) if function.yields else accepted


def _refuse_bare_part(values: Values, who: str) -> None:
    """Parts are mostly crops and flips, which the old annotations would not fit."""
    named = (name for name in values.get(KINDS, ()) if name != "frames")
    if beside := next((it for it in (*followers(), *named) if it in values), None):
        raise Reject(
            TRANSFORM,
            f"{who} yields an image alone, which its {beside} may no longer fit. Yield the whole "
            f'row, as in row | {{"image": ..., "{beside}": ...}}.',
        )


def facts_of(row: Row) -> Values:
    """What users' code sees of a row besides its values, and may not change."""
    facts: Values = {"key": row.key, "split": row.split, "label": row.label, "path": row.path}
    facts |= {} if row.meta is None else {"meta": row.meta}
    facts |= {f"meta/{name}": value for name, value in (row.meta or {}).items()}
    return facts | (row.cut_from or {})


def checked(
    result: object, row: Row, values: Values, who: str, accept: Accept, needs_image: bool = True
) -> Values:
    """The values to store, from what users' code has made of the row's `values`. Raises Reject."""
    facts, given = facts_of(row), _as_values(result, values, who)
    read_only = {*facts, "meta"}
    if KINDS in values:
        given.setdefault(KINDS, values[KINDS])
    if any(repr(given.get(name, facts.get(name))) != repr(facts.get(name)) for name in read_only):
        raise Reject(
            TRANSFORM, f"{who} may change a row's arrays, but not its key, label, split or meta."
        )
    try:
        accepted = accept(given)
        if needs_image and values.keys() & _PICTURES and not accepted.keys() & _PICTURES:
            raise Reject("bad_array", "the row has no image")
        known = {*read_only, *field_names(), *accepted}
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
        hint = " To leave a row out, raise beam_tfrec.SkipRow." if result is None else ""
        if isinstance(result, Iterator):
            hint = " To give several records, write it with `yield`."
        raise Reject(
            TRANSFORM, f"{who} returned {type(result).__name__}, not an array or the row.{hint}"
        )
    is_combined = first == "views" and "image" in result
    return {name: value for name, value in result.items() if not (is_combined and name == "views")}
