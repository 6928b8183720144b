"""DecodeImages and BuildExamples: the steps of a build, with room for your own between them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from beam_tfrec.building import decoded, sources
from beam_tfrec.building.census import complete_row
from beam_tfrec.building.content import pack_content
from beam_tfrec.building.items import source_of
from beam_tfrec.building.labels import LabelCensus, Vocabulary, choose_vocabulary
from beam_tfrec.building.tags import Tagger
from beam_tfrec.dataset.metadata import Schema
from beam_tfrec.errors import DataError, Reject, UsageError
from beam_tfrec.manifest.model import Row, origin_of
from beam_tfrec.options import Options
from beam_tfrec.options.groups import Labels
from beam_tfrec.records import wire
from beam_tfrec.transforms.steps import Steps


def _note_label(rows: list[Row]) -> Iterator[LabelCensus]:
    census = LabelCensus()
    census.add(rows)
    yield census


def _choose_vocabulary(options: Labels, _: bytes, census: LabelCensus) -> Iterator[Vocabulary]:
    yield choose_vocabulary(census, options, None, [])


def _as_set(group: tuple[str, Iterable[Row]]) -> list[Row]:
    return sorted(group[1], key=lambda row: (row["position"], row["key"]))


def _decode_rows(
    options: Options, emits_rejects: bool, rows: list[Row], vocabulary: Vocabulary
) -> Iterator[Any]:
    row = rows[0] | {"key": rows[0].get("group") or rows[0]["key"]}
    source = source_of(rows) | {"row": {name: row[name] for name in ("key", "split", "label")}}
    try:
        for member in rows:
            if "problem" in member:
                raise Reject(*member["problem"])
            if member["label"] not in (None, [], row["label"]):
                raise Reject("bad_label", f"its label differs from that of {origin_of(member)}.")
        arrays = decoded.decode(source, sources.fetch(source, options), options, set())
        yield (
            row
            | decoded.writable(decoded.finish(arrays, source, options))
            | {"vocabulary": vocabulary}
        )
    except Reject as reject:
        if not emits_rejects:
            raise DataError(f"{origin_of(row)}: {reject}") from None
        for member in rows:
            rejected = member | {"reason": reject.reason, "detail": str(reject)}
            yield beam.pvalue.TaggedOutput("rejects", rejected)


class DecodeImages(beam.PTransform):
    """Adds `image` (or `views`), and any `mask` and arrays, to each row.

    A bad row fails the pipeline with DataError. With `rejects=True` the result is a pair instead:
    the decoded rows, and the bad ones with their `reason` and `detail`.

    Labels are surveyed here, before there are pixels to hold, and each row carries the resulting
    `vocabulary` to BuildExamples. With `group_by`, one row comes out for each set.
    """

    def __init__(self, *, rejects: bool = False, **options: Any) -> None:
        super().__init__()
        self._emits_rejects = rejects
        self._options = Options.parse(options)

    def expand(self, rows: Any) -> Any:
        step, options = Steps(rows.pipeline), self._options
        rows |= beam.Map(complete_row)
        if options.kinds.group_by:
            sets = (
                rows | beam.GroupBy(lambda row: row.get("group") or row["key"]) | beam.Map(_as_set)
            )
        else:
            sets = rows | "Wrap" >> beam.Map(lambda row: [row]) | beam.Reshuffle()
        census = step.merged(sets | step(_note_label), LabelCensus)
        vocabulary = (
            rows.pipeline | beam.Impulse() | step(_choose_vocabulary, options.labels, census)
        )
        decode = step(
            _decode_rows, options, self._emits_rejects, beam.pvalue.AsSingleton(vocabulary)
        )
        outputs = sets | decode.with_outputs("rejects", main="rows")
        return (outputs.rows, outputs.rejects) if self._emits_rejects else outputs.rows


class _BuildExample(beam.DoFn):
    def __init__(self, options: Options, classes: Sequence[str] | None) -> None:
        self._options = options
        self._classes = classes
        self._vocabulary: Vocabulary | None = None

    def _tagger_for(self, row: Row) -> Tagger:
        label, vocabulary = row["label"], row.get("vocabulary")
        if self._classes is not None:
            vocabulary = Vocabulary(
                "text", isinstance(label, list), list(self._classes), "classes", True
            )
        elif vocabulary is None or (vocabulary.type is None and label is not None):
            census = LabelCensus()
            census.add([row])
            vocabulary = choose_vocabulary(census, Labels(), None, [])
            if vocabulary.type == "text":
                raise UsageError(
                    f"{origin_of(row)}: give BuildExamples(classes=[...]) for text labels."
                )
        if vocabulary is not self._vocabulary and vocabulary != self._vocabulary:
            self._tagger = Tagger(Schema(self._options.storage.schema), vocabulary)
        self._vocabulary = vocabulary
        return self._tagger

    def process(self, given: Any) -> Iterator[bytes]:
        row = complete_row(given)
        source = source_of([row])
        try:
            content = pack_content(decoded.arrays_in(row, self._options), self._options, set())
            tags = self._tagger_for(row).tags(row["key"], row["label"], row.get("meta"), source)
        except Reject as reject:
            raise DataError(f"{origin_of(row)}: {reject}") from None
        yield b"".join(wire.example([*content.pieces, tags.data]))


class BuildExamples(beam.PTransform):
    """Serializes each decoded row as a tf.train.Example, with the features that `build` writes.

    Every NumPy array in the row is stored under its own name. If your own step gives rows labels
    that the manifest lacks, pass the list of all class names as `classes`.
    """

    def __init__(self, *, classes: Sequence[str] | None = None, **options: Any) -> None:
        super().__init__()
        self._classes = classes
        self._options = Options.parse(options)
        if isinstance(classes, str):
            raise UsageError("classes is a list of names here. Give a file to DecodeImages.")
        if options.get("image_encoding") == "original":
            raise UsageError("Decoded rows have no original bytes: use raw, jpeg or png.")

    def expand(self, rows: Any) -> Any:
        return rows | beam.ParDo(_BuildExample(self._options, self._classes))
