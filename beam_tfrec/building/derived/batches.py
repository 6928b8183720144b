"""Runs a model on fixed batches of records, while the next are decoded."""

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, Protocol, TypeVar

import numpy as np

from beam_tfrec.building.derived.model import Model, as_array
from beam_tfrec.building.write import user_code
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.errors import Reject, UsageError
from beam_tfrec.fields.loading import KINDS
from beam_tfrec.model import Record, Values
from beam_tfrec.model.problems import NO_IMAGE, NOT_FINITE, SKIPPED, TRANSFORM


class PendingSource(Protocol):
    """A row whose records are on their way through a model."""

    def give_up(self, record: Record, reject: Reject) -> None:
        """Notes that the model has skipped one of this row's records, or failed on it."""


S = TypeVar("S", bound=PendingSource)
Steps = Generator[tuple[S, Record | None], None, None]
"""A stream of the records of each source, with None after a source's last record."""


def through_model(steps: Steps[S], model: Model, maker: RecordMaker) -> Steps[S]:
    size = model.batch_size(maker.options.model.batch_size)

    def next_batch() -> list[tuple[S, Record | None]]:
        batch, records = [], 0
        for step in steps:
            batch.append(step)
            if step[1]:
                records += 1
            if records == size:
                break
        return batch

    with ThreadPoolExecutor(1) as decoder:
        context = copy_context()
        ahead = decoder.submit(context.run, next_batch)
        while batch := ahead.result():
            ahead = decoder.submit(context.run, next_batch)
            outcomes = iter(_outcomes([record for _, record in batch if record], model, maker))
            for source, record in batch:
                if record and (reject := next(outcomes)):
                    source.give_up(record, reject)
                else:
                    yield source, record


def _outcomes(records: list[Record], model: Model, maker: RecordMaker) -> list[Reject | None]:
    """Gives each record its new values, or says why it has none."""
    size = model.batch_size(maker.options.model.batch_size)
    try:
        results: Sequence[object] = _call(records, model, size) if records else []
    except Reject:
        results = [_alone(record, model, size) for record in records]
    outcomes: list[Reject | None] = []
    for record, result in zip(records, results, strict=True):
        try:
            outcomes.append(_take(record, result, model.who, maker))
        except Reject as reject:
            outcomes.append(reject)
    return outcomes


def _alone(record: Record, model: Model, size: int) -> object:
    """Runs the model on one record. A model that takes only full batches gets copies of it."""
    try:
        return _call([record], model, 1)[0]
    except Reject as reject:
        if size == 1 or reject.rejection.reason == SKIPPED:
            return reject
    try:
        return _call([record], model, size)[0]
    except Reject as reject:
        return reject


def _call(records: list[Record], model: Model, size: int) -> list[object]:
    """A short batch is padded with its last row, since a result can depend on the batch's size."""
    padded = [*records, *records[-1:] * (size - len(records))]
    # Copies, so that a batch which fails half way leaves the records as they were.
    rows = [
        copy.deepcopy(user_code.writable(record) | user_code.facts_of(record.row))
        for record in padded
    ]
    with user_code.calling(model.who, records[0].row.key):
        returned = model(rows)
        results: list[Any] = (
            list(returned) if isinstance(returned, list | tuple | Iterator) else [returned]
        )
    if returned is None or not all(
        result is None or isinstance(result, dict) for result in results
    ):
        raise Reject(
            TRANSFORM, f"{model.who} must return a list of rows, with None for any to skip."
        )
    if not all("key" in result for result in results if result is not None):
        raise UsageError(
            f'{model.who} returned a row with no "key", so it cannot be told whose it is. Return '
            'each row with what you add to it, or at least {"key": row["key"], ...}.'
        )
    by_key: dict[str, deque[Values]] = defaultdict(deque)
    for result in filter(None, results):
        by_key[str(result["key"])].append(result)
    if by_key.keys() - {record.row.key for record in records}:
        raise Reject(TRANSFORM, f"{model.who} may change a row's arrays, but not its key.")
    given = Counter(record.row.key for record in padded)
    if any(len(same) > given[key] for key, same in by_key.items()):
        raise Reject(
            TRANSFORM,
            f"{model.who} returned several rows for one. To make more records, give a --transform "
            "that yields them.",
        )
    return [
        by_key[record.row.key].popleft() if by_key[record.row.key] else None for record in records
    ]


def _take(record: Record, result: object, who: str, maker: RecordMaker) -> Reject | None:
    if not isinstance(result, dict):
        return result if isinstance(result, Reject) else Reject(SKIPPED, "")
    pictures = ["image", "views"]
    if "frames" in record.values.get(KINDS, ()):
        pictures.append("frames")
    dropped = pictures if maker.options.storage.image_encoding == "none" else ()
    given = {
        name: as_array(value) if hasattr(value, "detach") or hasattr(value, "numpy") else value
        for name, value in result.items()
        if name not in dropped
    }
    had = set(record.values)
    record.values = user_code.checked(given, record.row, record.values, who, maker.accept, False)
    if had.intersection(pictures) and not record.values.keys() & pictures:
        record.notes = {NO_IMAGE}
    if not all(_is_finite(value) for name, value in record.values.items() if name not in had):
        record.notes.add(NOT_FINITE)
    return None


def _is_finite(value: object) -> bool:
    """A model of 16-bit floats gives NaN or infinity when it overflows, and raises nothing."""
    if isinstance(value, list):
        return all(map(_is_finite, value))
    is_float = isinstance(value, float) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "f"
    )
    return not is_float or bool(np.isfinite(np.asarray(value)).all())
