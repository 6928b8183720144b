"""ReadManifest."""

import logging
from collections.abc import Iterator, Sequence

import apache_beam as beam

from beam_tfrec.building.row_blocks import RowBlock
from beam_tfrec.errors import UsageError
from beam_tfrec.manifest.arguments import ManifestArgument, parse_argument
from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.model.plain import Plain, users_row
from beam_tfrec.options import Options
from beam_tfrec.storage import paths, staging
from beam_tfrec.transforms import chain, lineage
from beam_tfrec.transforms.beam_types import Begin, Elements, Emitted
from beam_tfrec.transforms.encodable import encodable
from beam_tfrec.transforms.steps import Steps, as_batches


def _find_manifests(
    arguments: Sequence[ManifestArgument], options: Options, output: str, _: bytes
) -> Emitted:
    # The formats are a quarter of our modules, and only workers need them.
    from beam_tfrec.manifest.find import find

    lineage.report_sources(*(argument.pattern for argument in arguments), *options.paths())
    return (
        (number, (number, found)) for number, found in enumerate(find(arguments, options, output))
    )


def _scan_manifest(options: Options, numbered: tuple[int, Manifest | Chunk]) -> Emitted:
    from beam_tfrec.manifest.find import scan

    number, found = numbered
    return (((number, i), RowBlock([chunk])) for i, chunk in enumerate(scan(found, options)))


def _parse_part(options: Options, chunk: RowBlock[Chunk]) -> Iterator[Batch]:
    for batch in chunk.open()[0].parse(options):
        lineage.report_folders_of(batch.rows)
        yield batch


def _notes_of(batch: Batch) -> Emitted:
    yield batch.notes


def _check_notes(_: bytes, notes: ManifestNotes) -> Emitted:
    notes.check_columns()
    for warning in [*notes.warnings, *(finding.message for finding in notes.findings)]:
        logging.getLogger("beam_tfrec").warning(warning)
    yield notes


def _rows_of(batch: Batch, _: ManifestNotes) -> list[Plain]:
    """Returns users' rows. It waits for the notes, so that misread manifests give no row."""
    return [encodable(users_row(row)) for row in batch.rows]


class ReadBatches(beam.PTransform):
    """The manifests are opened by the job, so its graph does not grow with them."""

    def __init__(
        self,
        arguments: Sequence[ManifestArgument],
        options: Options,
        area: staging.Area | None = None,
        output: str = "out",
    ) -> None:
        super().__init__()
        if not arguments:
            raise UsageError("Give at least one manifest or folder of images.")
        self._sources = arguments
        self._options = options
        self._area = area or staging.Area("", zip_encoding=options.columns.zip_encoding)
        self._output = output

    def expand(self, begin: Begin) -> Elements:
        step = Steps(begin.pipeline, area=self._area)
        manifests = (
            begin
            | beam.Impulse()
            | step(_find_manifests, self._sources, self._options, self._output)
        )
        chunks = step.spread(manifests, _scan_manifest, self._options)
        batches = as_batches(step.spread(chunks, _parse_part, self._options))
        if not self._options.tables.join:
            return batches
        from beam_tfrec.transforms.joins import JoinTables

        return batches | JoinTables(self._options, self._area)


class ReadManifest(beam.PTransform):
    """Reads manifests or folders into rows. Apply it to the pipeline.

    Rows marked DISCARD are left out. Duplicates are not.

    Args:
        *manifests: Files, globs or folders. Write `SPLIT=path` to give all the rows of one a split.
        **options: Those of `beam_tfrec.build`. Options about reading, such as `label_column`, must
            be given here. The transforms below this one take them all too.

    Returns:
        A PCollection of dicts with `key`, `path`, `split` and `label`, and no pixels. `split` is
        None where the manifest gives none. `label` is an int, a float, a str, a list of them, or
        None.

    Raises:
        UsageError: An option is wrong, or a manifest cannot be understood.

    Examples:
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     rows = pipeline | ReadManifest("train.csv")
        ...     rows | beam.Filter(lambda row: row["label"] != "blurred") | WriteDataset("sharp")
    """

    def __init__(self, *manifests: paths.PathLike, **options: object) -> None:
        super().__init__()
        self._keywords = options
        self._read = ReadBatches(list(map(parse_argument, manifests)), Options.parse(options))

    def expand(self, begin: Begin) -> Elements:
        step, batches = Steps(begin.pipeline), begin | self._read
        merged = step.merged(batches | step(_notes_of), ManifestNotes)
        notes = begin | "Once" >> beam.Impulse() | step(_check_notes, merged)
        to_rows = beam.FlatMap(_rows_of, beam.pvalue.AsSingleton(notes))
        rows = batches | to_rows.with_output_types(Plain)
        return chain.leave(rows, chain.Link(chain.READER, self._keywords, notes))
