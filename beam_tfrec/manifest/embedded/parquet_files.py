"""Opening a Parquet file, and finding the columns that hold images and the names of classes."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase, RawIOBase
from typing import TYPE_CHECKING, NamedTuple, cast

from msgspec import Struct

from beam_tfrec import storage
from beam_tfrec.images.formats import SNIFF_BYTES, looks_like_an_image
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.manifest.embedded.class_ids import distinct
from beam_tfrec.manifest.embedded.values import Value
from beam_tfrec.manifest.tables.nested_objects import class_field
from beam_tfrec.manifest.text import open_bytes
from beam_tfrec.model.ref import Put
from beam_tfrec.storage import paths

if TYPE_CHECKING:
    from pyarrow import DataType
    from pyarrow.parquet import ParquetFile

_IMAGES_AT_A_TIME = 32
# A Parquet column chunk of only nulls is smaller than this, and one with an image is larger.
_EMPTY_CHUNK_BYTES = 80


@contextmanager
def open_parquet(manifest: Manifest) -> Iterator["ParquetFile"]:
    import pyarrow.parquet

    with ExitStack() as stack:
        # Unbuffered, so that reading the labels in a bucket does not fetch the images between them.
        stream: RawIOBase | BufferedIOBase
        stream = cast(RawIOBase, stack.enter_context(storage.open_read(manifest.path)).raw)
        if stream.read(2) == b"\x1f\x8b":
            stream = stack.enter_context(open_bytes(manifest))
        try:
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise manifest.error(
                None, f"the Parquet file is truncated or damaged: {error}"
            ) from None


class ImageCell(Struct, array_like=True, gc=False):
    """One cell of an image column: an embedded image, a path, or a list of such cells."""

    value: Value | None = None
    path: str | None = None
    """The path of a file that holds the image, if it is not embedded."""
    views: "list[ImageCell] | None" = None


class ParquetImageColumn(NamedTuple):
    """One column of some row groups, as a container."""

    path: str
    groups: tuple[int, ...]
    name: str

    def entries(self, put: Put) -> Iterator[ImageCell]:
        with open_parquet(Manifest(self.path, 0, None, "", True)) as file:
            yield from (_entry(cell, put) for cell in _cells(file, self.name, self.groups))


def _entry(cell: object, put: Put) -> ImageCell:
    if isinstance(cell, list):
        return ImageCell(views=[_entry(view, put) for view in cell])
    data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if isinstance(data, bytes) and (data or not path):
        return ImageCell(Value(put(data)))
    return ImageCell(path=path)


def _cells(file: "ParquetFile", name: str, groups: tuple[int, ...]) -> Iterator[object]:
    # One group at a time, or pyarrow keeps the earlier ones in memory.
    for group in groups:
        for batch in file.iter_batches(_IMAGES_AT_A_TIME, [group], [name], use_threads=False):
            yield from batch.column(0).to_pylist()


def image_columns(file: "ParquetFile") -> list[str]:
    """Hugging Face's structs of bytes and a path, lists of them, and binary columns of images."""
    return [
        field.name for field in file.schema_arrow if _holds_images(file, field.name, field.type)
    ]


def _holds_images(file: "ParquetFile", name: str, kind: "DataType") -> bool:
    from pyarrow import types

    groups = tuple(range(file.num_row_groups))
    inner = kind.value_type if types.is_list(kind) or types.is_large_list(kind) else kind
    if types.is_struct(inner) and {field.name for field in inner} == {"bytes", "path"}:
        leaves = (file.schema.column(index).path for index in range(len(file.schema)))
        pattern = re.compile(rf"{re.escape(name)}(?:\.\w+\.\w+)?\.bytes")
        leaf = next(index for index, path in enumerate(leaves) if pattern.fullmatch(path))
        chunks = (file.metadata.row_group(group).column(leaf) for group in groups)
        return any(
            chunk.statistics.null_count < chunk.num_values
            if chunk.statistics and chunk.statistics.has_null_count
            else chunk.total_uncompressed_size > _EMPTY_CHUNK_BYTES
            for chunk in chunks
        )
    if not (types.is_binary(kind) or types.is_large_binary(kind) or str(kind) == "binary_view"):
        return False
    filled = (cell for cell in _cells(file, name, groups[:10]) if isinstance(cell, bytes))
    first = (cell for cell, _ in zip(filled, range(_IMAGES_AT_A_TIME), strict=False))
    return any(looks_like_an_image(cell[:SNIFF_BYTES]) for cell in first)


def class_names(manifest: Manifest, file: "ParquetFile") -> dict[str, list[str]]:
    """The class names of each column that Hugging Face calls a ClassLabel, or a list of them.

    Our own export lists very many classes only in the first file of each split.
    """
    if not (first := (file.schema_arrow.metadata or {}).get(b"classes_in")):
        return _class_labels(_features(file))
    path = paths.join(paths.parent(manifest.path), paths.name(first.decode(errors="replace")))
    if storage.stat(path) is None:
        raise manifest.error(None, f"the dataset's classes are named in {path}, which is missing.")
    with open_parquet(manifest._replace(path=path)) as other:
        return _class_labels(_features(other))


def nested_class_names(file: "ParquetFile", column: str) -> list[str]:
    """The class names of the objects in a column."""
    listed = _class_labels(_innermost(_features(file).get(column)))
    return listed.get(class_field(list(listed)) or "", [])


def _features(file: "ParquetFile") -> dict[str, object]:
    try:
        return dict(json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, LookupError, ValueError, RecursionError):
        return {}


def _class_labels(features: object) -> dict[str, list[str]]:
    listed = features.items() if isinstance(features, dict) else ()
    return {
        name: distinct(inner["names"])
        for name, feature in listed
        if isinstance(inner := _innermost(feature), dict) and inner.get("_type") == "ClassLabel"
        if isinstance(inner.get("names"), list)
    }


def _innermost(feature: object) -> object:
    if isinstance(feature, list) and feature:
        return feature[0]
    return feature.get("feature", feature) if isinstance(feature, dict) else None
