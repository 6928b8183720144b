"""Label Studio's JSON export: an array of tasks, each with an image and what was marked on it."""

import itertools
import re
from collections.abc import Iterator

import msgspec

from beam_tfrec.errors import Advice, as_json, quoted
from beam_tfrec.manifest.cells import Cell, is_image_name, normal
from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.jsontext import JsonStream
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.image_columns import ImageColumns, flattened
from beam_tfrec.manifest.objects.image_files import ImageFiles
from beam_tfrec.manifest.objects.rules import Damaged, Remarks
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.uploads import UPLOAD_PREFIX, served_path
from beam_tfrec.model import Annotation, Annotations, Inputs, Ref, Rejection, Row
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_MARKS = [
    re.compile(pattern)
    for pattern in (r"\A\s*\[\s*\{", r'"data"\s*:\s*\{', r'"(?:annotations|completions)"\s*:\s*\[')
]
_RESULT = re.compile(r'"result"\s*:\s*\[')
_SHAPE = re.compile(r'"type"\s*:\s*"(?:rectangle|polygon)(?:labels)?"')
_TASKS_IN_A_CHUNK = 2_000


class _Value(msgspec.Struct):
    """What one result marks or chooses. Places are in percent of the image's sides."""

    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0
    rotation: float = 0
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []
    choices: list[str] = []


class _Result(msgspec.Struct):
    type: str
    id: str | None = None
    from_name: str = ""
    """The question that the result answers."""
    value: _Value = msgspec.field(default_factory=_Value)
    original_width: int | None = None
    original_height: int | None = None
    image_rotation: float | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False


def recognises(opened: OpenManifest) -> bool:
    return all(mark.search(opened.first_text) for mark in (*_MARKS, _RESULT))


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    manifest, options = opened.manifest, opened.options
    notes = ManifestNotes(detected=[f"{manifest.path}: Label Studio's JSON"])
    has_shapes = bool(options.objects.stored) and bool(
        options.objects.annotations or _SHAPE.search(opened.first_text)
    )
    if has_shapes or options.objects.stored:
        rules.check_options(manifest, options, "Label Studio")
    stream = JsonStream(manifest, opened.text())
    tasks, files = enumerate(stream.items()), None
    questions = _Questions(manifest, options)
    while some := list(itertools.islice(tasks, _TASKS_IN_A_CHUNK)):
        spellings = [_spellings_of(manifest, line, task) for _, (line, task) in some]
        sought = [name for own in spellings[:2] for name in own[:2]]
        files = files or ImageFiles(manifest, options, sought, notes)
        reader = _TaskReader(manifest, options, has_shapes, questions, batch := Batch())
        for (place, (line, task)), names in zip(some, spellings, strict=True):
            if file := files.take(files.first_present([*names, names[0]] if names[1:] else names)):
                inputs, origin = Inputs((Ref(file.path),)), manifest.origin(line, place)
                reader.add(Row(file.key, file.split, None, inputs, origin), task)
        reader.remarks.finish()
        ImageColumns(manifest, options, needs_label=True).add_to(batch, reader.fields)
        yield batch
    stream.expect_end()
    yield Batch([], notes)


def _spellings_of(manifest: Manifest, line: int, task: Cell) -> list[str]:
    """The names that a task's image may have here, with and without an upload's hash."""
    data = task.get("data") if isinstance(task, dict) else None
    texts = (
        {key: value for key, value in data.items() if isinstance(value, str)}
        if isinstance(data, dict)
        else {}
    )
    images = [name for name, text in texts.items() if is_image_name(text.partition("?X-")[0])]
    if len(images := images or [name for name in texts if name == "image"]) != 1:
        raise manifest.error(
            line, f'the "data" of a task should name one image, but is {as_json(data)}.'
        )
    if not (path := served_path(written := texts[images[0]])):
        return [written]
    name = paths.name(path)
    return list(dict.fromkeys([path, UPLOAD_PREFIX.sub("", name), name, written]))


def _names_an_image(name: str, cell: Cell) -> bool:
    return isinstance(cell, str) and (name == "image" or is_image_name(cell.partition("?X-")[0]))


class _Questions:
    """A project may ask several questions of each image. The answers to just one are labels."""

    def __init__(self, manifest: Manifest, options: Options) -> None:
        self._manifest = manifest
        self._chosen = options.columns.label_column
        self._ignored = options.tables.ignore_columns
        self._seen: dict[str, None] = {}

    def labels_among(self, answers: dict[str, list[str]], line: int) -> list[str]:
        """Takes the answers that are labels out of `answers`, and returns them."""
        self._seen |= dict.fromkeys(answers)
        if self._chosen:
            # Each question is a column, from which the label is then taken.
            return []
        rivals = [name for name in self._seen if name not in self._ignored]
        if len(rivals) > 1:
            raise self._manifest.error(
                line,
                f"the tasks answer several questions: {', '.join(map(quoted, rivals))}. Name the "
                "label with --label-column, and store any others with --keep-columns.",
                [
                    Advice(f"If {quoted(name)} is the label", ["--label-column", name])
                    for name in rivals
                ],
            )
        return answers.pop(rivals[0], []) if rivals else []


class _TaskReader:
    def __init__(
        self,
        manifest: Manifest,
        options: Options,
        has_shapes: bool,
        questions: _Questions,
        batch: Batch,
    ) -> None:
        self._manifest, self._options, self._questions = manifest, options, questions
        self._has_shapes, self._batch = has_shapes, batch
        self.remarks = Remarks(batch.notes)
        self.fields: list[dict[str, Cell]] = []
        """For each row: its task's id, data and answers."""

    def add(self, row: Row, task: Cell) -> None:
        assert isinstance(task, dict)
        self._batch.rows.append(row)
        data = task["data"]
        assert isinstance(data, dict)
        others = {name: cell for name, cell in data.items() if not _names_an_image(name, cell)}
        self.fields.append(flattened({"id": task.get("id"), **others}))
        if self._has_shapes:
            row.inputs.annotations = Annotations("", 0, 0, [], is_relative=True)
        try:
            self._read(row, _the_annotation(task.get("annotations", task.get("completions"))))
        except Damaged as fault:
            row.rejection = Rejection("bad_annotation", f"{fault.why}.")

    def _read(self, row: Row, results: list[_Result]) -> None:
        manifest, options, line = self._manifest, self._options, row.origin.line or 1
        shapes = [entry for entry in results if entry.type.startswith(("rectangle", "polygon"))]
        regions = {region.id for region in shapes} - {None}
        answers: dict[str, list[str]] = {}
        for result in results:
            if result.type == "choices" and result.id not in regions:
                answers.setdefault(result.from_name, []).extend(map(normal, result.value.choices))
            elif result.type == "choices":
                self.remarks.notes.unused_columns.add("choices")
            elif result not in shapes and not (result.type == "labels" and result.id in regions):
                rules.refuse_unstorable(manifest, line, result.type, self.remarks, options)
        choices = self._questions.labels_among(answers, line)
        row.label = rules.label_among(choices, manifest, line, options)
        for question, given in answers.items():
            self.fields[-1][question] = given[0] if len(given) == 1 else list(given)
        if shapes and not (found := row.inputs.annotations):
            if options.objects.stored:
                raise manifest.error(line, rules.LATE_OBJECTS)
            return
        labels = {entry.id: entry.value.labels for entry in results if entry.type == "labels"}
        for shape in shapes:
            assert found
            new = _object(shape, labels.get(shape.id, []), options)
            if new.outlines and not options.objects.needs_outlines:
                new.outlines = new.outlines if options.cuts.tile else ()
                self.remarks.unstored("outlines", rules.OUTLINES_UNSTORED, row.key)
            self.remarks.add(found, new, row.place)


def _the_annotation(listed: Cell) -> list[_Result]:
    try:
        found = msgspec.convert(_with_plain_text(listed) or [], list[_Annotation], strict=False)
    except msgspec.ValidationError as error:
        raise Damaged(None, f"this is not as Label Studio writes it: {error}") from None
    done = [entry for entry in found if not entry.was_cancelled]
    done = [entry for entry in done if entry.ground_truth] or done
    if not done:
        raise Damaged(None, "the task has not been annotated. Export only finished tasks")
    if len(done) > 1:
        raise Damaged(None, f"the task has {len(done)} annotations. Mark one as the ground truth")
    return done[0].result


def _with_plain_text(cell: Cell) -> object:
    """The cell with each Number as a plain str. msgspec converts text, but no subclass of it."""
    if isinstance(cell, dict):
        return {name: _with_plain_text(value) for name, value in cell.items()}
    if isinstance(cell, list):
        return list(map(_with_plain_text, cell))
    return str.__str__(cell) if isinstance(cell, str) else cell


def _object(shape: _Result, labels: list[str], options: Options) -> Annotation:
    value = shape.value
    if len(names := value.rectanglelabels or value.polygonlabels or labels) != 1:
        raise Damaged(None, f"an object needs one class, and has {len(names)}")
    if shape.image_rotation:
        raise Damaged(None, "the image was rotated while it was annotated, which is not read")
    if shape.type.startswith("polygon"):
        if len(value.points) < 3:
            raise Damaged(None, "a polygon needs three points or more")
        corners = [percent / 100 for point in value.points for percent in point]
        return rules.outlined(corners, normal(names[0]), is_relative=True)
    left, top, right, bottom = value.x, value.y, value.x + value.width, value.y + value.height
    corners = [percent / 100 for percent in (left, top, right, top, right, bottom, left, bottom)]
    if value.rotation:
        if not (shape.original_width and shape.original_height):
            raise Damaged(None, "a rotated box needs original_width and original_height")
        # It turns about its first corner, and in pixels.
        sides = [shape.original_width, shape.original_height] * 4
        pixels = [fraction * side for fraction, side in zip(corners, sides, strict=True)]
        turned = rules.rotated(pixels, pixels[0], pixels[1], value.rotation)
        corners = [pixel / side for pixel, side in zip(turned, sides, strict=True)]
    elif not options.objects.needs_outlines:
        return rules.around(corners, normal(names[0]))
    return rules.outlined(corners, normal(names[0]), is_relative=True)
