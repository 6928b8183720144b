"""Formats that have a small annotation file for each image. Those are read in parallel."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from beam_tfrec import storage
from beam_tfrec.errors import UsageError
from beam_tfrec.limits import MAX_ANNOTATION_BYTES
from beam_tfrec.manifest.names import stem
from beam_tfrec.manifest.objects.image_columns import Fields, ImageColumns
from beam_tfrec.manifest.objects.rules import Damaged, Remarks, image_key
from beam_tfrec.manifest.parts import Batch, Manifest
from beam_tfrec.manifest.text import Text
from beam_tfrec.model import Annotations, Inputs, Origin, Ref, Rejection, Row
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.storage import paths

_FILES_IN_A_CHUNK = 2_000
_FOR_ANNOTATIONS = re.compile(r"(?:annotation|label|xml|json)s?", re.IGNORECASE)
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["']((?!utf)[\w-]{1,40})["']""", re.I)


class Sidecar(NamedTuple):
    """One image and its own annotation file, either of which may be missing."""

    file: str | None
    """The annotation file, or None for an image that has none, and so no objects."""
    image: str | None
    """The image's path, or None where only the annotation file can tell."""
    split: str | None
    mask: str | None = None
    label: str | None = None


class Reader(Protocol):
    """Reads the annotation files of one format."""

    def read(self, text: str, row: Row, remarks: Remarks, options: Options) -> Fields:
        """Gives the row its annotations, and its image if it has none. Raises Damaged."""

    def nothing(self) -> Annotations:
        """The annotations of an image that has no file."""


class SidecarPart(NamedTuple):
    """A chunk of images that each have an annotation file, which parsing fetches."""

    manifest: Manifest
    number: int
    reader: Reader | None
    """The reader of the files, or None where there are only images and their masks."""
    sidecars: list[Sidecar]
    expects_masks: bool = False

    def parse(self, options: Options) -> Iterator[Batch]:
        batch = Batch()
        remarks, fields = Remarks(batch.notes), list[Fields]()
        files = fetch_ahead(
            _fetch, self.sidecars, lambda fetched: len(fetched) if isinstance(fetched, bytes) else 0
        )
        for index, (sidecar, data) in enumerate(zip(self.sidecars, files, strict=True)):
            row = self._row(sidecar, index)
            fields.append({})
            try:
                if isinstance(data, Damaged):
                    raise data
                if sidecar.file and self.reader:
                    text = _text_of(data, options)
                    fields[-1] = self.reader.read(text, row, remarks, options)
                    batch.notes.annotation_files["read" if text.strip() else "empty"] += 1
                elif not self.expects_masks:
                    batch.notes.annotation_files["missing"] += 1
            except Damaged as fault:
                batch.notes.annotation_files["damaged"] += 1
                row.origin.line = fault.line or 1
                row.rejection = Rejection("bad_annotation", f"{fault.why}.")
            batch.rows.append(row)
        remarks.finish()
        ImageColumns(self.manifest, options).add_to(batch, fields)
        yield batch

    def _row(self, sidecar: Sidecar, index: int) -> Row:
        file, image, split, mask, label = sidecar
        position = (self.manifest.number, self.number, index)
        inputs = Inputs(
            (Ref(image),) if image else (),
            expects_mask=self.expects_masks,
            mask=Ref(mask) if mask else None,
            annotations=self.reader.nothing() if self.reader else None,
        )
        origin = Origin(file, 1, position) if file else Origin(self.manifest.path, None, position)
        return Row(image_key(image or str(file), self.manifest), split, label, inputs, origin)


def parts_of(
    manifest: Manifest, reader: Reader | None, sidecars: list[Sidecar], expects_masks: bool = False
) -> Iterator[SidecarPart]:
    for number, start in enumerate(range(0, len(sidecars), _FILES_IN_A_CHUNK)):
        some = sidecars[start : start + _FILES_IN_A_CHUNK]
        yield SidecarPart(manifest, number, reader, some, expects_masks)


def image_folders_near(file: str) -> list[str]:
    """Where the image of a lone annotation file may be. Nothing is listed, as there may be many."""
    folder = paths.parent(file)
    above = paths.parent(folder)
    twin = paths.join(paths.parent(above), "images", paths.name(folder))
    beside = [paths.join(above, name) for name in ("JPEGImages", "images")]
    is_apart = _FOR_ANNOTATIONS.fullmatch(paths.name(folder))
    return [*beside, folder, above] if is_apart else [folder, *beside, twin]


def find_image(file: str, stated: str, folders: Iterable[str]) -> str:
    """The image of an annotation file that names it as `stated`, perhaps on another machine.

    Files get renamed and their text does not, so the annotation file's own name goes first.
    """
    own, name = stem(file).rpartition("/")[2], re.split(r"[/\\]", stated)[-1]
    usual = (".jpg", ".png", ".jpeg", ".JPG", ".PNG", ".JPEG", ".bmp", ".tif", ".webp")
    names = [own + extension for extension in (name.removeprefix(stem(name)), *usual) if extension]
    names += [name, *(name + extension for extension in usual)] if name else []
    candidates = [f"{folder}/{spelling}" for folder in folders for spelling in dict.fromkeys(names)]
    return next(filter(storage.stat, candidates), candidates[0])


def _fetch(sidecar: Sidecar) -> bytes | Damaged:
    try:
        return storage.read_stamped(sidecar.file, MAX_ANNOTATION_BYTES)[0] if sidecar.file else b""
    except FileNotFoundError:
        return Damaged(None, "there is no such annotation file")
    except storage.TooLarge:
        return Damaged(None, f"the file is larger than the limit of {MAX_ANNOTATION_BYTES:,} bytes")


def _text_of(data: bytes, options: Options) -> str:
    declared = _DECLARED_ENCODING.match(data)
    encoding = declared[1].decode() if declared else options.columns.manifest_encoding
    try:
        return "".join(Text(Manifest("", 0, None, "", True), io.BytesIO(data), encoding).pieces())
    except (UsageError, LookupError):
        raise Damaged(
            None, "it is not text in the expected encoding. Give --manifest-encoding, or mend it"
        ) from None
