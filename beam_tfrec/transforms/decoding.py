"""DecodeImages: the first half of making a record, after which users may touch the pixels."""

import dataclasses
import itertools
from collections.abc import Generator, Iterable, Iterator

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput
from apache_beam.typehints.decorators import IOTypeHints
from msgspec.structs import replace

from beam_tfrec.building.derived.scenes import regions_of
from beam_tfrec.building.input_stats.manifest_stats import ManifestStats
from beam_tfrec.building.plan import sets
from beam_tfrec.building.write import row_files, user_code
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.dataset_format.order import SplitChooser
from beam_tfrec.errors import DataError, Reject
from beam_tfrec.fields.field import FileField
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.manifest.chunks import Batch, ManifestNotes
from beam_tfrec.model import Rejection, Row
from beam_tfrec.model.plain import Plain, plain_row
from beam_tfrec.model.problems import NO_DERIVED_RECORDS, SKIPPED
from beam_tfrec.options import Options
from beam_tfrec.storage import staging
from beam_tfrec.transforms import chain, lineage
from beam_tfrec.transforms.beam_types import Element, Elements, Emitted, Group
from beam_tfrec.transforms.encodable import encodable
from beam_tfrec.transforms.own_values import ValueTaker, holds_values, store_in_the_row
from beam_tfrec.transforms.rows import (
    ASSIGNED_SPLIT,
    OF_A_DECODED_ROW,
    RowConverter,
    as_dict,
    value_names,
)
from beam_tfrec.transforms.steps import Steps
from beam_tfrec.transforms.users_code import UsersCode

# Few enough that a runner can still share the decoding out evenly.
_ROWS_AT_ONCE = 16

Members = list[tuple[Row, Plain]]
"""The rows of one record, each with the dict that it came as, which may hold more."""


def _convert(
    convert: RowConverter, options: Options, element: Element, *known: ManifestNotes
) -> Emitted:
    given, notes = as_dict(element), ManifestNotes()
    if holds_values(given):
        row = ValueTaker(convert, options, store_in_the_row)(given, known, notes)
        # The Row holds these now.
        given = {name: value for name, value in given.items() if name not in value_names(given)}
        yield TaggedOutput("notes", notes)
    else:
        row = convert(given)
    yield row.record_key.encode(errors="surrogatepass"), (row, given)


def _records(are_sets: bool, group: Group[bytes, tuple[Row, Plain]]) -> Emitted:
    """Rows that share a key give one record if they are a set's views, or its fragments."""
    members = sorted(group[1], key=lambda member: (member[0].origin.position, member[0].key))
    if are_sets or sets.are_derived([row for row, _ in members]):
        return [members]
    return ([member] for member in members)


def _count(options: Options, batch: list[Members]) -> Emitted:
    rows = [row for members in batch for row, _ in members]
    lineage.report_folders_of(rows[:1])
    stats = ManifestStats.of(Batch(rows))
    stats.look_at_files(rows, options, lambda: None)
    yield stats


def _infer(options: Options, _: bytes, stats: ManifestStats, *learnt: ManifestNotes) -> Emitted:
    lineage.report_sources(*options.paths())
    for notes in learnt:
        stats.notes.merge(notes)
    stats.check_fields(options)
    record_spec = dataclasses.replace(stats.infer_record_spec(options), needs_pixels=True)
    yield record_spec
    # WriteDataset must number the objects' classes as the decoded rows do, and say what was found.
    findings = stats.row_stats["mask"].findings(record_spec, stats.whole(options))
    notes = ManifestNotes(findings=list(findings), categories=record_spec.categories.names)
    notes.masks_hold_categories = "annotations" not in (record_spec.inputs or ())
    yield TaggedOutput("notes", notes)


def _decode(emits_rejects: bool, batch: list[Members], record_spec: RecordSpec) -> Emitted:
    maker = RecordMaker(record_spec)
    for members in batch:
        first, given = members[0]
        try:
            row = _one_row([replace(row) for row, _ in members], maker.fields)
            rows = _decoded_rows(row, given, maker, record_spec)
            # A row that ends as a reject must not have given any derived record.
            count = yield from _counted(list(rows) if emits_rejects else rows)
            rejection = None if count else Rejection(SKIPPED, NO_DERIVED_RECORDS)
        except Reject as reject:
            rejection = reject.rejection
        if rejection is None:
            continue
        if rejection.reason != SKIPPED and not emits_rejects:
            raise DataError(f"{first.place}: {rejection}")
        for member, own in members:
            yield TaggedOutput("dropped", replace(member, rejection=rejection))
            if rejection.reason != SKIPPED:
                why = {"reason": rejection.reason, "detail": str(rejection)}
                yield TaggedOutput("rejects", encodable(own | plain_row(member) | why))


def _counted(rows: Iterable[Plain]) -> Generator[Plain, None, int]:
    count = 0
    for row in rows:
        count += 1
        yield row
    return count


def _decoded_rows(
    source: Row, given: Plain, maker: RecordMaker, record_spec: RecordSpec
) -> Iterator[Plain]:
    options = record_spec.options
    # As in a build, a transform sees a split on every row.
    split = source.split or SplitChooser(options.order.splits)(source.split_key)
    added: Plain = {"vocabulary": record_spec.vocabulary, "meta_columns": record_spec.schema.meta}
    added |= {"box_classes": record_spec.categories} if source.inputs.annotations else {}
    added |= {"split": source.split, "decoded_from": source.record_key}
    if options.order.splits and not source.split:
        added |= {"split": split, ASSIGNED_SPLIT: split}
    # The user's own entries keep their names, but for those that a decoded row needs for itself.
    own = {name for name in source.meta or () if name in given and f"meta/{name}" not in given}
    as_meta = {f"meta/{name}" for name in own - OF_A_DECODED_ROW}
    given = {name: value for name, value in given.items() if name not in own & OF_A_DECODED_ROW}
    numbers = itertools.count()
    for regions in regions_of(source, options) or [{}]:
        files = row_files.fetch(source.inputs, options, regions)
        for record in maker.records(replace(source, split=split), files, []):
            plain = plain_row(record.row)
            if source.split_key != record.row.key:
                plain["split_by"] = source.split_key
            if record.row.key != source.key:
                plain["position"] = (*source.origin.position, next(numbers))
            plain = {name: value for name, value in plain.items() if name not in as_meta}
            values = user_code.writable(record)
            yield encodable(given | {"source_key": source.record_key} | plain | added | values)


def _one_row(rows: list[Row], fields: list[FileField]) -> Row:
    for name in sets.SHARED_BY_A_SET:
        for first, other in sets.share(rows, name):
            detail = f"its {name} differs from that of {other.place}."
            raise Reject("bad_label", detail, first.path or "")
    row = sets.as_set(rows) if rows[0].group is not None else rows[0]
    if sets.are_derived(rows):
        row = sets.as_whole(rows, fields)
    sets.complete(row, fields)
    if row.rejection:
        raise Reject(*row.rejection)
    return row


class DecodeImages(beam.PTransform):
    """Adds `image` (or `views`), and any `mask`, objects and arrays, to each row.

    With `group_by`, one row comes out for each set, and with `tile` or `clip_frames`, one for each
    tile or clip. With `splits`, a row that has no split gets one. Each row also gets `vocabulary`
    and `meta_columns`: pass them on, since the transforms below need them.

    Args:
        rejects: Whether to give bad rows as a second output, and not fail on them.
        **options: Those of `beam_tfrec.build`. Options given to the transforms above this one count
            too.

    Returns:
        A PCollection of rows whose `image` is an array of height x width x depth. With
        `rejects=True` it is a pair: those rows, and the bad ones with their `reason` and `detail`.

    Raises:
        DataError: A row is bad, and `rejects` is false. This fails the pipeline.
        UsageError: An option is wrong or cannot take effect here.

    Examples:
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     rows = pipeline | ReadManifest("train.csv")
        ...     good, bad = rows | DecodeImages(rejects=True, resize="shorter:256")
        ...     good | beam.Filter(lambda row: row["image"].mean() > 10) | WriteDataset("bright")
    """

    def __init__(self, *, rejects: bool = False, **options: object) -> None:
        super().__init__()
        self._emits_rejects = rejects
        self._keywords = options
        Options.parse(options)

    def default_type_hints(self) -> IOTypeHints:
        """Beam would take them from `expand`, and warn that it may give a pair."""
        return IOTypeHints.empty()

    def expand(self, rows: Elements) -> Elements | tuple[Elements, Elements]:
        above = chain.Chain(chain.DECODER, self._keywords, rows)
        # WriteDataset maps the classes, and must not find them mapped already.
        options = above.options.changed(map_classes=None, batch_transform=None)
        step = Steps(
            rows.pipeline, area=staging.Area("", zip_encoding=options.columns.zip_encoding)
        )
        convert = RowConverter(options, above.unread(), above.reads_datasets)
        known = [AsSingleton(link.classes) for link in above.links if link.classes]
        keyed = rows | step(_convert, convert, options, *known).with_outputs("notes", main="rows")
        records = keyed.rows | beam.GroupByKey() | step(_records, bool(options.kinds.group_by))
        batches = records | beam.BatchElements(_ROWS_AT_ONCE, _ROWS_AT_ONCE)
        stats = step.merged(batches | step(_count, options), ManifestStats)
        notes = [AsSingleton(link.notes) for link in above.links if link.notes]
        inferring = step(_infer, options, stats, step.merged(keyed.notes, ManifestNotes), *notes)
        inferred = (
            rows.pipeline | beam.Impulse() | inferring.with_outputs("notes", main="record_spec")
        )
        decode = UsersCode(step, options)(
            _decode, self._emits_rejects, AsSingleton(inferred.record_spec)
        )
        outputs = batches | decode.with_outputs("rejects", "dropped", main="rows")
        link = chain.Link(
            chain.DECODER,
            self._keywords,
            inferred.notes,
            dropped=outputs.dropped,
            emits_rejects=self._emits_rejects,
            follows_users_steps=above.follows_users_steps,
        )
        decoded = chain.leave(outputs.rows, link)
        return (decoded, outputs.rejects) if self._emits_rejects else decoded
