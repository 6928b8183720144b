"""Knows a manifest's format from its content, and cuts it into parts."""

import itertools
import json
import re
from collections.abc import Iterator

from beam_tfrec import storage
from beam_tfrec.manifest import binary, coco, delimited, folders, objects
from beam_tfrec.manifest.jsontext import JsonStream
from beam_tfrec.manifest.model import Batch, Manifest, Part
from beam_tfrec.manifest.text import Text, blocks, open_bytes
from beam_tfrec.options import Options

_NOT_MANIFESTS = {
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|\x93NUMPY": "this is an image. Give its folder instead.",
    rb"\xd0\xcf\x11\xe0": "this is an old or locked Excel file. Save it as .xlsx or CSV.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "this is HTML or XML, perhaps the error page of a download.",
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ": "only gzip is read. Decompress the file first.",
}
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
# Such a file is refused either way, but as JSON the message names the line at fault.
_JSON_AFTER_A_REMARK = re.compile(r'(?:(?:#|//|```)[^\n]*\n)+\s*\{\s*"')
_JSON_ARRAY = re.compile(r'\s*\[\s*(?:[{\["]|\]\s*$|$)')
_COCO_SECTION = re.compile(r'"(?:images|annotations|categories|licenses)"\s*:\s*\[\s*[{\]]')


def scan(manifest: Manifest, options: Options) -> Iterator[Part]:
    if options.kinds.binary_record:
        yield from binary.scan(manifest, options.kinds.binary_record, options)
    elif storage.stat(manifest.path):
        yield from _scan_file(manifest, options)
    elif own := folders.own_manifests(manifest):
        for inner in own:
            yield from scan(inner, options)
    else:
        yield from folders.scan(manifest, options)


def _scan_file(manifest: Manifest, options: Options) -> Iterator[Part]:
    with open_bytes(manifest) as stream:
        start = stream.read(64)
        stream.seek(0)
        for magic, complaint in _NOT_MANIFESTS.items():
            if re.match(magic, start):
                raise manifest.error(None, complaint)
        if start.startswith(b"PAR1") and not start[4:5].isalnum():
            from beam_tfrec.manifest import parquet

            yield from parquet.scan(manifest, options)
        elif start.startswith(b"PK\x03\x04"):
            from beam_tfrec.manifest import workbook

            yield from workbook.scan(manifest, stream, options)
        else:
            text = Text(manifest, stream, options.columns.manifest_encoding)
            yield from _scan_text(manifest, text.pieces(), options)
            if text.encoding not in (None, "utf-8"):
                yield Batch(detected=[f"{manifest.path}: text in {text.encoding}"])


def _scan_text(manifest: Manifest, pieces: Iterator[str], options: Options) -> Iterator[Part]:
    start = "".join(itertools.islice(pieces, 2))
    pieces = itertools.chain([start], pieces)
    if _JSON_ARRAY.match(start):
        return objects.scan_array(manifest, JsonStream(manifest, pieces), options)
    if _JSON_OBJECT.match(start) and _is_one_document(start):
        return coco.scan(manifest, JsonStream(manifest, pieces), options)
    if _JSON_OBJECT.match(start) or _JSON_AFTER_A_REMARK.match(start):
        return objects.scan_lines(manifest, blocks(manifest, pieces), options)
    return delimited.scan(manifest, blocks(manifest, pieces), options)


def _is_one_document(start: str) -> bool:
    """Whether text that opens an object is one large object, and not the first of many lines."""
    first_line, *rest = re.split(r"[\r\n]", start.strip(), maxsplit=1)
    try:
        first = json.loads(first_line)
    except (ValueError, RecursionError):
        return first_line.strip() == "{" or bool(_COCO_SECTION.search(start))
    return not rest and isinstance(first.get("images"), list)
