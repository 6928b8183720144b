"""WriteDataset and ReadDataset."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import apache_beam as beam
import numpy as np

from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.dataset.read.reader import split_names
from beam_tfrec.dataset.upkeep.lock import LauncherProcess
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.mask_ids import has_masks_of_its_categories
from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.errors import UsageError
from beam_tfrec.fields.loading import KINDS
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import StoredArray
from beam_tfrec.images.picture import Array
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch, ManifestNotes
from beam_tfrec.manifest.embedded import boxes
from beam_tfrec.model import Row, Schema, Values
from beam_tfrec.model.problems import SKIPPED
from beam_tfrec.options import Options
from beam_tfrec.records import example
from beam_tfrec.records.files import payloads
from beam_tfrec.storage import paths
from beam_tfrec.transforms import lineage
from beam_tfrec.transforms.beam_types import Begin, Element, Elements, Emitted
from beam_tfrec.transforms.chain import Chain, Link, leave
from beam_tfrec.transforms.encodable import encodable
from beam_tfrec.transforms.job import BuildDataset
from beam_tfrec.transforms.own_values import RowStagingFile, ValueTaker, holds_values
from beam_tfrec.transforms.rows import ASSIGNED_SPLIT, RowConverter, as_dict
from beam_tfrec.transforms.steps import Settings, Steps, StorageDoFn, at_end_of_bundle
from beam_tfrec.transforms.stored_files import STORED_FILES, StoredFiles


class _IntoBatches(StorageDoFn):
    def __init__(self, settings: Settings, spec: BuildSpec, above: Chain) -> None:
        super().__init__(settings)
        self._spec, self._applied = spec, above.applied()
        self._convert = RowConverter(spec.options, above.unread(), above.reads_datasets)

    def start_bundle(self) -> None:
        self._batch = Batch()
        self._staging_file: RowStagingFile | None = None

    def process(self, element: Element, known: Element = ()) -> Iterator[Element]:
        self._batch.rows.append(self._row(element, known))
        if len(self._batch.rows) == CHUNK_ROWS or (
            self._staging_file and self._staging_file.is_full
        ):
            yield from self.finish_bundle()

    def _row(self, element: Element, known: Element) -> Row:
        given = as_dict(element)
        if ASSIGNED_SPLIT in given and given.get("split") == given[ASSIGNED_SPLIT]:
            given["split"] = None
        if not holds_values(given):
            return self._convert(given)
        self._staging_file = self._staging_file or RowStagingFile(self._spec.area)
        take = ValueTaker(
            self._convert, self._spec.options, self._staging_file.store, self._applied
        )
        return take(given, known, self._batch.notes)

    def finish_bundle(self) -> Iterator[Element]:
        batch, staging_file = self._batch, self._staging_file
        self.start_bundle()
        if staging_file:
            staging_file.close()
        if batch.rows:
            lineage.report_sources(*self._spec.options.paths())
            lineage.report_folders_of(batch.rows)
            yield at_end_of_bundle(batch)


def _as_batch(notes: ManifestNotes) -> Emitted:
    yield Batch([], notes)


def _count_dropped(counts_rejects: bool, rows: list[Row]) -> Emitted:
    """Emits dropped rows, which take their places in splits, samples and shards as in `build`.

    Without max_rejects, what becomes of a bad row is up to the user's own steps.
    """
    counted = [
        row for row in rows if row.rejection and (counts_rejects or row.rejection.reason == SKIPPED)
    ]
    yield Batch(counted)


class WriteDataset(beam.PTransform):
    """Builds, validates and publishes a version of a dataset from rows, as `build` does.

    A row is a dict, a `beam.Row` or a named tuple. It needs a `path`, or a `key` and an `image`,
    which is a file's bytes or an array of pixels.

    Args:
        output: The dataset's folder, on a disk or in a bucket.
        **options: Those of `beam_tfrec.build`. Options given to the transforms above this one count
            too.

    Returns:
        A PCollection of one `BuildReport`.

    Raises:
        DataError: The build was refused. This fails the pipeline.
        UsageError: An option is wrong or cannot take effect here, or a row cannot be stored.

    Examples:
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     rows = pipeline | beam.Create([{"path": "cat/1.jpg", "label": "cat"}])
        ...     rows | WriteDataset("cats", resize="shorter:256")
    """

    def __init__(self, output: paths.PathLike, **options: object) -> None:
        super().__init__()
        self._root = paths.absolute(output)
        self._keywords = options
        _refuse_options_of_build(Options.parse(options))

    def expand(self, rows: Elements) -> Elements:
        chain, step = Chain("WriteDataset", self._keywords, rows), Steps(rows.pipeline)
        _refuse_options_of_build(chain.options)
        chain.check_for_a_dataset()
        report_path = paths.join(self._root, layout.REPORT)
        spec = BuildSpec(
            self._root,
            chain.options,
            LauncherProcess.here(),
            report_path,
            is_decoded=bool(chain.decoders),
        )
        known = []
        if classes := [link.classes for link in chain.links if link.classes]:
            known.append(beam.pvalue.AsList(classes | "JoinClasses" >> beam.Flatten()))
        batches = [rows | beam.ParDo(_IntoBatches(step.settings, spec, chain), *known)]
        if notes := [link.notes for link in chain.links if link.notes]:
            batches.append(notes | "JoinNotes" >> beam.Flatten() | step(_as_batch))
        if dropped := [link.dropped for link in chain.decoders]:
            lists = (
                dropped
                | "JoinDropped" >> beam.Flatten()
                | beam.BatchElements(CHUNK_ROWS, CHUNK_ROWS)
            )
            batches.append(lists | step(_count_dropped, "max_rejects" in chain.keywords))
        joined = batches | "JoinBatches" >> beam.Flatten() if len(batches) > 1 else batches[0]
        return joined | BuildDataset(spec)


def _refuse_options_of_build(options: Options) -> None:
    if options.running.dry_run or options.running.workers:
        raise UsageError("dry_run and workers are options of build, not of WriteDataset.")


class _ShardToRead(NamedTuple):
    split: str
    path: str
    records: int
    schema: Schema


def _list_shards(path: str, split: str | None, _: bytes) -> Emitted:
    version = open_version(path)
    lineage.report_sources(version.folder)
    names = version.metadata.splits if split is None else split_names(version, split)
    categories = version.metadata.category_names
    notes = ManifestNotes(class_names=version.metadata.classes, categories=categories)
    notes.masks_hold_categories = has_masks_of_its_categories(version)
    yield beam.pvalue.TaggedOutput("classes", notes)
    for name, info in version.metadata.splits.items():
        if name not in names:
            continue
        for shard in info.shards:
            file = version.path(shard.file)
            yield shard.file, _ShardToRead(name, file, shard.records, version.metadata.schema)


def _read_shard(shard: _ShardToRead) -> Emitted:
    reader, record_spec = RecordReader(shard.schema), RecordSpec(shard.schema)
    kinds = {name: described["kind"] for name, described in record_spec.named_images.items()}
    kinds |= {"frames": "clip"} if record_spec.has_clips else {}
    for payload in payloads(shard.path, shard.records):
        decoded = reader.decode(payload) | {"split": shard.split}
        # Beam refuses NumPy's numbers as keys.
        row = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in decoded.items()
        }
        if kinds:
            row[KINDS] = dict(kinds)
        features = example.parse(payload)
        if files := [
            array
            for array in reader.arrays(features)
            if array.stored.format != "raw" and array.name != "mask"
        ]:
            row[STORED_FILES] = StoredFiles(_with_pixels(files, decoded))
        # Only where there is a crowd, so that a step which drops other boxes need not know of it.
        if any(crowds := row.pop("box_crowds", ())):
            row["box_crowds"] = list(map(int, crowds))
        if "boxes" in row and (fills := boxes.fills_in(features)):
            row["box_fills"] = fills
        yield encodable(row)


def _with_pixels(files: list[StoredArray], decoded: Values) -> Iterator[tuple[Array, bytes]]:
    for name, same in itertools.groupby(files, lambda array: array.name):
        pixels = decoded[name] if name in ("views", "frames") else [decoded[name]]
        yield from zip(pixels, (bytes(array.stored.data) for array in same), strict=True)


class ReadDataset(beam.PTransform):
    """Reads the records of a dataset. Apply it to the pipeline.

    The version is chosen once, when the job runs. Single numbers, such as a label, are Python's
    own, so they can be Beam's keys.

    A record that has a crowd among its objects also has `box_crowds`, a 0 or 1 for each. One whose
    objects have areas of their own has `box_fills`: each as a share of its box, or 0. One with
    JPEGs or PNGs has `stored_files`, by which `WriteDataset` keeps those that are untouched.

    Args:
        path: A dataset's folder, which stands for its published version, or one version's folder.
        split: The split to read. The default is all of them.

    Returns:
        A PCollection of the dicts that `open_dataset` gives, each with its `split` too.

    Raises:
        DataError: A shard is damaged. This fails the pipeline.
        UsageError: `path` is not a dataset, or has no such split.

    Examples:
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     records = pipeline | ReadDataset("out", split="train")
        ...     records | WriteDataset("small", resize="shorter:64")
    """

    def __init__(self, path: paths.PathLike, split: str | None = None) -> None:
        super().__init__()
        self._path = paths.absolute(path)
        self._split = split

    def expand(self, begin: Begin) -> Elements:
        step = Steps(begin.pipeline)
        listing = step(_list_shards, self._path, self._split)
        listed = begin | beam.Impulse() | listing.with_outputs("classes", main="shards")
        rows = step.spread(listed.shards, _read_shard)
        return leave(rows, Link("ReadDataset", {}, classes=listed.classes))
