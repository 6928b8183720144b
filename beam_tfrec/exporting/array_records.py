"""ArrayRecord, for Grain: the very Examples of the shards, with an index."""

import importlib
from collections.abc import Iterable, Iterator
from contextlib import closing

from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.errors import UsageError
from beam_tfrec.exporting.format import Format

# Grain reads one record at a time, and would otherwise inflate a whole group for each.
_OPTIONS = "group_size:1,uncompressed"


class ArrayRecords(Format):
    """Writes each shard as an ArrayRecord file. It needs the array-record extra."""

    suffix = ".array_record"

    def __init__(self, metadata: Metadata) -> None:
        super().__init__(metadata)
        try:
            self._library = importlib.import_module("array_record.python.array_record_module")
        except ImportError:
            raise UsageError(
                "--format array-record needs the array-record extra. "
                'Install it: pip install "beam_tfrec[array-record]"'
            ) from None

    def write(self, payloads: Iterable[bytes], path: str) -> Iterator[bytes]:
        with closing(self._library.ArrayRecordWriter(path, _OPTIONS)) as writer:
            for payload in payloads:
                writer.write(payload)
                yield payload

    def read(self, path: str) -> Iterator[bytes]:
        with closing(self._library.ArrayRecordReader(path)) as reader:
            for _ in range(reader.num_records()):
                yield reader.read()
