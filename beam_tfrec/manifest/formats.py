"""The seam of manifest files: one module for each format. Folders have a seam of their own.

To add a format, write a module that fits `ManifestFormat`, and name it in FORMATS.
"""

import re
from collections.abc import Iterator
from typing import Protocol

from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.embedded import binary, dataset, idx, parquet_images, tfrecords
from beam_tfrec.manifest.folders.layouts import voc, yolo
from beam_tfrec.manifest.objects import coco, cvat, label_studio, labelme
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.tables.formats import delimited, json_array, json_lines, parquet, workbook
from beam_tfrec.options import Options


class ManifestFormat(Protocol):
    """One format of manifest files. Each module in FORMATS is one."""

    def recognises(self, opened: OpenManifest) -> bool:
        """Whether the content is of this format, given that no earlier format has said yes."""

    def scan(self, opened: OpenManifest) -> Iterator[Chunk]:
        """Cuts the manifest into chunks in one quick pass.

        What cannot be understood raises the manifest's `error`, with the line.
        """


# The narrower formats come first: binary files, then text. Any text can be read as a table.
FORMATS: dict[str, ManifestFormat] = {
    "binary": binary,
    "dataset": dataset,
    "idx": idx,
    "cvat": cvat,
    "voc": voc,
    "yolo": yolo,
    "labelme": labelme,
    "tfrecords": tfrecords,
    "parquet-images": parquet_images,
    "parquet": parquet,
    "workbook": workbook,
    "label-studio": label_studio,
    "json-array": json_array,
    "coco": coco,
    "json-lines": json_lines,
    "delimited": delimited,
}

_NOT_MANIFESTS = {
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|\x93NUMPY": "this is an image. Give its folder instead.",
    rb"\xd0\xcf\x11\xe0": "this is an old or locked Excel file. Save it as .xlsx or CSV.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "this is HTML or XML, perhaps the error page of a download.",
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ": (
        "only gzip compression is supported. Decompress the file first."
    ),
}


def format_of(opened: OpenManifest) -> str:
    for magic, complaint in _NOT_MANIFESTS.items():
        if not opened.options.kinds.binary_record and re.match(magic, opened.first_bytes):
            if not (cvat.recognises(opened) or voc.recognises(opened)):
                raise opened.manifest.error(None, complaint)
    return next(name for name, format in FORMATS.items() if format.recognises(opened))


def scan_file(manifest: Manifest, options: Options) -> Iterator[Chunk]:
    with OpenManifest(manifest, options) as opened:
        yield from FORMATS[format_of(opened)].scan(opened)
        if opened.encoding not in (None, "utf-8"):
            found = f"{manifest.path}: text in {opened.encoding}"
            if opened.encoding == "cp1252" and not options.columns.manifest_encoding:
                found += ", which is a guess. If names look wrong, give --manifest-encoding"
            yield Batch([], ManifestNotes(detected=[found]))
