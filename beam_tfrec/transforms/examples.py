"""BuildExamples: the second half of making a record."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import apache_beam as beam

from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.errors import DataError, Reject, UsageError
from beam_tfrec.fields.class_ids import ClassIds
from beam_tfrec.fields.kinds import meta
from beam_tfrec.fields.kinds.label.row_stats import LabelRowStats, choose_vocabulary
from beam_tfrec.fields.kinds.label.vocabulary import Vocabulary
from beam_tfrec.fields.loading import KINDS
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import MetaColumn, Record, Row, Schema
from beam_tfrec.model.accumulator import Accumulator, by_key
from beam_tfrec.options import Options
from beam_tfrec.options.groups import LabelOptions
from beam_tfrec.records import wire
from beam_tfrec.transforms import chain
from beam_tfrec.transforms.beam_types import Element, Elements, Emitted
from beam_tfrec.transforms.rows import RowConverter, as_dict
from beam_tfrec.transforms.steps import Steps, at_end_of_bundle

_NO_CATEGORIES = ClassIds()


@dataclass
class FeatureTypes(Accumulator):
    """The types that labels and kept columns were stored as, each with a row that has it.

    Values that a user's own step made cannot be counted first without holding all the pixels. So
    each is stored as what it is, and the pipeline fails if they turn out to differ.
    """

    places: dict[tuple[str, str], str] = by_key(min)

    def merge(self, other: "FeatureTypes") -> None:
        super().merge(other)
        firsts: dict[str, str] = {}
        for (name, kind), place in sorted(self.places.items()):
            if (first := firsts.setdefault(name, kind)) != kind:
                option = (
                    'label_type="float"' if name == "label" else f'keep_columns="{name[5:]}:TYPE"'
                )
                raise DataError(
                    f"{name} is {first} in {self.places[name, first]} and {kind} in {place}. "
                    f"No reader can parse both. Give BuildExamples {option}, or make them alike."
                )


class _BuildExample(beam.DoFn):
    def __init__(
        self, options: Options, classes: Sequence[str] | None, reads_datasets: bool
    ) -> None:
        self._options = options
        self._classes = None if classes is None else ClassIds.listed("classes", [*classes], 0, True)
        self._convert = RowConverter(options, reads_datasets=reads_datasets)
        self._record_spec: RecordSpec | None = None

    def start_bundle(self) -> None:
        self._types = FeatureTypes()

    def process(self, element: Element) -> Iterator[Element]:
        given = as_dict(element)
        row = self._convert(given)
        record_spec = self._record_spec_for(
            row,
            given.get("vocabulary"),
            given.get("meta_columns", {}),
            given.get("box_classes", _NO_CATEGORIES),
            {"clip": True} if "frames" in given.get(KINDS, ()) else {},
        )
        try:
            content = self._maker.encode(Record(row, self._maker.accept(given)))
            features = self._maker.manifest_features(row)
        except Reject as reject:
            raise DataError(
                f"{row.place}: {record_spec.vocabulary.table.with_hint(str(reject))}"
            ) from None
        if record_spec.schema.label_type:
            self._types.places.setdefault(("label", record_spec.schema.label_type), row.place)
        for name, value in (row.meta or {}).items():
            kind = meta.stored_type(value, record_spec.schema.meta.get(name))
            self._types.places.setdefault((f"meta/{name}", kind), row.place)
        yield b"".join(wire.example([*content.buffers, features]))

    def finish_bundle(self) -> Iterator[Element]:
        yield beam.pvalue.TaggedOutput("types", at_end_of_bundle(self._types))

    def _record_spec_for(
        self,
        row: Row,
        inferred: Vocabulary | None,
        columns: dict[str, MetaColumn],
        categories: ClassIds,
        of_fields: dict[str, object],
    ) -> RecordSpec:
        options, vocabulary = self._options, self._vocabulary_for(row, inferred)
        declared = {
            column.name: MetaColumn(column.type, False, False)
            for column in options.columns.keep_columns
            if column.type
        }
        schema = Schema(
            options.storage.schema,
            options.storage.image_encoding,
            vocabulary.type,
            vocabulary.multi,
            ignore_index=options.kinds.ignore_index,
            meta=columns | declared,
        )
        record_spec = RecordSpec(schema, options, vocabulary, categories, inferred=of_fields)
        if record_spec != self._record_spec:
            self._record_spec, self._maker = record_spec, RecordMaker(record_spec)
        return record_spec

    def _vocabulary_for(self, row: Row, inferred: Vocabulary | None) -> Vocabulary:
        if self._classes is not None:
            return Vocabulary("text", isinstance(row.label, list), self._classes)
        wanted = self._options.labels.label_type
        if inferred and (inferred.type or row.label is None):
            return (
                dataclasses.replace(inferred, type="float")
                if (inferred.type, wanted) == ("int", "float")
                else inferred
            )
        stats = LabelRowStats()
        stats.add([row])
        vocabulary = choose_vocabulary(stats, LabelOptions(label_type=wanted), None)
        if vocabulary.type == "text":
            raise UsageError(f"{row.place}: give BuildExamples(classes=[...]) for text labels.")
        return vocabulary


def _check_types(_: bytes, types: FeatureTypes) -> Emitted:
    yield types


class BuildExamples(beam.PTransform):
    """Serializes each decoded row as a `tf.train.Example`, with the features that `build` writes.

    Every NumPy array in the row is stored under its own name.

    Args:
        classes: The names of all classes. It is needed if your own step gives rows text labels that
            the manifest lacks. For numbers that are not all whole, give `label_type="float"`.
        **options: Those of `beam_tfrec.build`. Options given to the transforms above this one count
            too.

    Returns:
        A PCollection of the bytes of each Example.

    Raises:
        UsageError: An option is wrong or cannot take effect here, or a row cannot be stored.

    Examples:
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     rows = pipeline | ReadManifest("train.csv") | DecodeImages()
        ...     rows | BuildExamples(image_encoding="png") | WriteShards("loose/train")
    """

    def __init__(self, *, classes: Sequence[str] | None = None, **options: object) -> None:
        super().__init__()
        self._classes = classes
        self._keywords = options
        if isinstance(classes, str):
            raise UsageError("classes is a list of names here. Give a file to DecodeImages.")
        _refuse_original(Options.parse(options))

    def expand(self, rows: Elements) -> Elements:
        step, above = Steps(rows.pipeline), chain.Chain("BuildExamples", self._keywords, rows)
        above.check_for_examples()
        _refuse_original(above.options)
        build = beam.ParDo(_BuildExample(above.options, self._classes, above.reads_datasets))
        built = rows | build.with_outputs("types", main="examples")
        types = step.merged(built.types, FeatureTypes)
        checked = rows.pipeline | beam.Impulse() | step(_check_types, types)
        return chain.leave(
            built.examples, chain.Link("BuildExamples", self._keywords, checked=checked)
        )


def _refuse_original(options: Options) -> None:
    if options.given.get("image_encoding") == "original":
        raise UsageError(
            "Decoded rows have no original bytes: give BuildExamples another image_encoding."
        )
