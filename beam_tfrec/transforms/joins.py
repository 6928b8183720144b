"""--join as a graph: for each joined table, one shuffle of its rows and the manifests' by key."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import ior
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from beam_tfrec.building.plan.key_ranges import count_ranges
from beam_tfrec.building.row_blocks import RowBlock, scatter, unpacked
from beam_tfrec.dataset_format.order import order_hash, range_of
from beam_tfrec.errors import UsageError
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, Chunk, Unjoined
from beam_tfrec.manifest.formats import scan_file
from beam_tfrec.manifest.tables import joins
from beam_tfrec.model.accumulator import Accumulator, joined_by
from beam_tfrec.options import Options
from beam_tfrec.storage import staging
from beam_tfrec.transforms.beam_types import Element, Elements, Emitted, Group
from beam_tfrec.transforms.steps import Merged, Steps, as_batches

Keyed = tuple[str, Unjoined]


@dataclass
class Side(Accumulator):
    """What must be known of one side of a join before its rows can be sent anywhere."""

    rows: int = 0
    contexts: joins.Contexts = joined_by(ior, dict)


class JoinInput(NamedTuple):
    """A block of rows on its way to be matched, from the joined table if `is_partner`."""

    is_partner: bool
    rows: RowBlock[Keyed]


class JoinTables(beam.PTransform):
    """Joins the tables of --join to batches of the manifests' cells, and gives batches of rows."""

    def __init__(self, options: Options, area: staging.Area | None) -> None:
        super().__init__()
        self._options, self._area = options, area

    def expand(self, batches: Elements) -> Elements:
        step, options = Steps(batches.pipeline, area=self._area), self._options
        own = batches | step(_take_apart).with_outputs("side", "notes", main="rows")
        side = step.merged(own.side, Side)
        rows, notes = own.rows, [own.notes]
        for number in range(len(options.tables.join)):
            rows, unmatched = rows | f"Join{number}" >> _JoinTable(
                options, number, side, self._area
            )
            notes.append(unmatched)
        # A runner may store all that it flattens, so the rows stay in blocks until after that.
        return as_batches((rows, *notes) | beam.Flatten() | step(_make_rows, options, side))


class _JoinTable(beam.PTransform):
    def __init__(
        self, options: Options, number: int, side: Merged, area: staging.Area | None
    ) -> None:
        super().__init__()
        self._options, self._number, self._side, self._area = options, number, side, area

    def expand(self, rows: Elements) -> Element:
        """Returns the rows, and notes of what had no partner. Beam warns of a pair's annotation."""
        step = Steps(rows.pipeline, area=self._area)
        options, number, side = self._options, self._number, self._side
        chunks = rows.pipeline | beam.Impulse() | step(_scan_table, options, number)
        read = as_batches(step.spread(chunks, _parse_table, options, number))
        table = read | step(_take_apart).with_outputs("side", "notes", main="rows")
        sides = (side, step.merged(table.side, Side))
        arrivals = (
            rows | step(_scatter_own, number, *sides),
            table.rows | step(_scatter_partners, *sides),
        )
        match = step(_match, options, number, side).with_outputs("notes", main="rows")
        matched = arrivals | beam.Flatten() | beam.GroupByKey() | match
        return matched.rows, matched.notes


def _scan_table(options: Options, number: int, _: bytes) -> Emitted:
    return enumerate(
        RowBlock([chunk]) for chunk in scan_file(*joins.table_to_join(options, number))
    )


def _parse_table(options: Options, number: int, chunk: RowBlock[Chunk]) -> Emitted:
    return chunk.open()[0].parse(joins.table_to_join(options, number)[1])


def _take_apart(batch: Batch) -> Emitted:
    if batch.rows:
        raise UsageError(f"{batch.rows[0].origin.manifest}: --join is for tables and folders.")
    yield TaggedOutput("side", Side(len(batch.unjoined), batch.notes.joins))
    yield TaggedOutput("notes", Batch([], replace(batch.notes, joins={})))
    if batch.unjoined:
        yield RowBlock(batch.unjoined)


def _scattered(keyed: Iterable[Keyed], is_partner: bool, own: Side, table: Side) -> Emitted:
    range_count = count_ranges(max(own.rows, table.rows))
    for key_range, block in scatter(
        (range_of(order_hash(row[0], 0), range_count), row) for row in keyed
    ):
        yield key_range, JoinInput(is_partner, block)


def _scatter_own(number: int, rows: RowBlock[Unjoined], own: Side, table: Side) -> Emitted:
    return _scattered(joins.keyed(rows.open(), own.contexts, number), False, own, table)


def _scatter_partners(rows: RowBlock[Unjoined], own: Side, table: Side) -> Emitted:
    return _scattered(joins.keyed(rows.open(), table.contexts, None), True, own, table)


def _match(options: Options, number: int, group: Group[int, JoinInput], own: Side) -> Emitted:
    """The group is walked twice, since very many of the manifests' rows may share one key."""
    matcher = joins.JoinMatcher(
        unpacked(arrival.rows for arrival in group[1] if arrival.is_partner), options, number
    )
    matched = matcher.match(
        unpacked(arrival.rows for arrival in group[1] if not arrival.is_partner), own.contexts
    )
    while rows := list(itertools.islice(matched, CHUNK_ROWS)):
        yield RowBlock(rows)
    yield TaggedOutput("notes", Batch([], matcher.notes()))


def _make_rows(options: Options, rows: RowBlock[Unjoined] | Batch, own: Side) -> Emitted:
    """Turns a block of joined cells into a batch of rows. A batch of notes passes through."""
    yield rows if isinstance(rows, Batch) else joins.batch_of(rows.open(), own.contexts, options)
