"""Parquet as Hugging Face's `datasets` reads it, with images and the names of classes."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.errors import UsageError
from beam_tfrec.exporting.format import Format
from beam_tfrec.exporting.samples import OBJECT_MASKS, ExportedImage, ExportedSample, SampleMaker
from beam_tfrec.images.picture import Array

# A loader reads a whole row group to get one row.
_GROUP_ROWS = 100
_GROUP_BYTES = 32 << 20
# The most bytes of class names to repeat in every file. ImageNet's thousand fit.
_MOST_REPEATED_BYTES = 64 << 10
_TYPES = {"int": pa.int64(), "float": pa.float32(), "text": pa.string()}
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


class Parquet(Format):
    """Writes each shard as a Parquet file, and a README that names the splits."""

    suffix = ".parquet"

    def __init__(self, metadata: Metadata) -> None:
        super().__init__(metadata)
        self._samples = samples = SampleMaker(metadata, self.warnings)
        self._pictures = list(samples.pictures)
        if samples.has_object_masks:
            self._pictures.append(OBJECT_MASKS)
        columns = {
            name: _listed(_IMAGE, 1 if name in samples.lists else 0) for name in self._pictures
        }
        for name, extent in samples.arrays.items():
            if extent.smallest is None:
                raise UsageError(
                    f"The arrays {name} differ in their number of axes, which a Parquet column "
                    "does not allow. Use --format webdataset or array-record."
                )
            sample_type = pa.from_numpy_dtype(np.result_type(*extent.dtypes))
            depth = len(extent.smallest)
            if name == "views":
                depth += 1
            columns.setdefault(name, _listed(sample_type, depth))
        columns |= {
            name: _listed(_TYPES[spec.type], 1 if spec.is_list else 0)
            for name, spec in samples.plain.items()
        }
        described = json.dumps({"info": {"features": self._features()}})
        self._schema = pa.schema(columns, {"huggingface": described})

    def follow(self, first: str) -> None:
        """Leaves out a long list of classes: `datasets` takes features from a split's first
        file.
        """
        if len(self._schema.metadata[b"huggingface"]) > _MOST_REPEATED_BYTES:
            features = {
                name: feature for name, feature in self._features().items() if name != "label"
            }
            described = json.dumps({"info": {"features": features}})
            self._schema = self._schema.with_metadata(
                {"huggingface": described, "classes_in": first}
            )

    def _features(self) -> dict[str, object]:
        """The features that `datasets` cannot tell from their columns' types."""
        lists = self._samples.lists
        features = {name: _feature({"_type": "Image"}, name in lists) for name in self._pictures}
        if classes := self.metadata.classes:
            names = [name.encode(errors="backslashreplace").decode() for name in classes]
            label = {"names": names, "_type": "ClassLabel"}
            features["label"] = _feature(label, self.metadata.schema.multi_label)
        return features

    def write(self, payloads: Iterable[bytes], path: str) -> Iterator[bytes]:
        with (
            pa.OSFile(path, "wb") as file,
            pq.ParquetWriter(file, self._schema, use_dictionary=False) as writer,
        ):
            for group in _in_groups(payloads):
                samples = list(map(self._samples, group))
                columns = [self._column(field, samples) for field in self._schema]
                writer.write_table(table := pa.table(columns, schema=self._schema))
                yield from _contents(table)

    def _column(self, field: pa.Field, samples: list[ExportedSample]) -> pa.Array:
        if field.name in self._samples.plain:
            return pa.array([sample.plain[field.name] for sample in samples], field.type)
        is_list = field.name in self._samples.lists
        return pa.concat_arrays(
            [_cell(field, sample.parts.get(field.name), is_list) for sample in samples]
        )

    def read(self, path: str) -> Iterator[bytes]:
        with pa.OSFile(path) as file:
            stored = pq.ParquetFile(file)
            for index in range(stored.num_row_groups):
                yield from _contents(stored.read_row_group(index, use_threads=False))

    def side_files(self, files: Mapping[str, list[str]]) -> dict[str, bytes]:
        """The dataset's card, without which `datasets` knows only splits with the usual names."""
        lines = ["---", "configs:", "- config_name: default", "  data_files:"]
        for split in files:
            lines += [f'  - split: "{split}"', f'    path: "{split}-*{self.suffix}"']
        return {"README.md": "\n".join([*lines, "---", ""]).encode()}


def _listed(kind: pa.DataType, depth: int) -> pa.DataType:
    return pa.list_(_listed(kind, depth - 1)) if depth else kind


def _feature(inner: Mapping[str, object], is_list: bool) -> object:
    return {"feature": inner, "_type": "Sequence"} if is_list else inner


def _in_groups(payloads: Iterable[bytes]) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    size = 0
    for payload in payloads:
        group.append(payload)
        size += len(payload)
        if len(group) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _cell(field: pa.Field, parts: list[ExportedImage | Array] | None, is_list: bool) -> pa.Array:
    """A column of one row."""
    if parts is None:
        return pa.nulls(1, field.type)
    if not is_list:
        return _one(parts[0], field.type)
    kind = field.type.value_type
    values = pa.concat_arrays([pa.array([], kind), *(_one(part, kind) for part in parts)])
    return pa.ListArray.from_arrays([0, len(parts)], values)


def _one(part: ExportedImage | Array, kind: pa.DataType) -> pa.Array:
    if isinstance(part, ExportedImage):
        return pa.array([{"bytes": part.data, "path": None}], kind)
    nested = pa.array(part.ravel())
    for axis in reversed(range(part.ndim)):
        offsets = np.arange(math.prod(part.shape[:axis]) + 1, dtype=np.int32) * part.shape[axis]
        nested = pa.ListArray.from_arrays(offsets, nested)
    return nested.cast(kind)


def _contents(table: pa.Table) -> Iterator[bytes]:
    """Yields a table's values alone, since Arrow lays equal tables out in different ways."""
    for column in table.columns:
        values = column.combine_chunks()
        while pa.types.is_list(values.type):
            yield values.value_lengths().fill_null(-1).to_numpy().tobytes()
            values = values.flatten()
        if pa.types.is_primitive(values.type) and not values.null_count:
            yield values.to_numpy(zero_copy_only=False).tobytes()
        else:
            yield msgspec.msgpack.encode(values.to_pylist())
