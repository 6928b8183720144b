"""WriteShards."""

import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import apache_beam as beam

from beam_tfrec import storage
from beam_tfrec.dataset.upkeep.prune import delete_all
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import DataError, UsageError
from beam_tfrec.limits import MAX_RECORD_BYTES
from beam_tfrec.model.plain import Plain
from beam_tfrec.options import Options
from beam_tfrec.records.files import RecordWriter
from beam_tfrec.storage import paths
from beam_tfrec.transforms import lineage
from beam_tfrec.transforms.beam_types import Element, Elements
from beam_tfrec.transforms.chain import Chain
from beam_tfrec.transforms.steps import Settings, Steps, StorageDoFn, at_end_of_bundle


class _WriteBundle(StorageDoFn):
    def __init__(self, settings: Settings, folder: str, compression: str) -> None:
        super().__init__(settings)
        self._folder = folder
        self._compression = compression

    def start_bundle(self) -> None:
        self._writer: RecordWriter | None = None

    def process(self, example: Element) -> None:
        payload = example if isinstance(example, bytes) else example.SerializeToString()
        if len(payload) > MAX_RECORD_BYTES:
            raise DataError(f"A record has {len(payload):,} bytes, over {MAX_RECORD_BYTES:,}.")
        if self._writer is None:
            self._path, self._open = paths.join(self._folder, uuid.uuid4().hex), ExitStack()
            file = self._open.enter_context(storage.create(self._path))
            self._writer = RecordWriter(file, self._compression)
        self._writer.write([payload])

    def finish_bundle(self) -> Iterator[Element]:
        if writer := self._writer:
            writer.finish()
            self._open.close()
            facts = {
                "records": writer.records,
                "size": writer.digest.size,
                "digest": str(writer.digest),
            }
            yield at_end_of_bundle({"path": self._path, **facts})


def _name_shards(
    prefix: str, folder: str, compression: str, _: bytes, written: Iterable[Plain], *checks: object
) -> Iterator[Plain]:
    """Gives the files their final names. It takes `checks` only so as to wait for them."""
    files = sorted(written, key=lambda file: file["path"])
    if not files:
        raise DataError(f"There are no records to write to {prefix}.")
    names = [layout.shard_name(prefix, i, len(files), compression) for i in range(len(files))]
    for file, name in zip(files, names, strict=True):
        # On a retry the temporary file may be gone already.
        if storage.stat(file["path"]):
            storage.clone(file["path"], name)
    # Three shards rewritten as two must not leave five files.
    earlier = re.compile(re.escape(prefix) + r"-\d{5}-of-\d{5}\.tfrecord(\.gz|\.zlib)?")
    parent = paths.parent(prefix)
    beside = {paths.join(parent, child.name) for child in storage.children(parent)}
    delete_all([*filter(earlier.fullmatch, beside - set(names)), *storage.walk(folder)])
    storage.remove_empty_folders(folder)
    lineage.report_sinks(prefix)
    return (file | {"path": name} for file, name in zip(files, names, strict=True))


class WriteShards(beam.PTransform):
    """Writes serialized Examples to TFRecord files, replacing earlier files with the same prefix.

    Each bundle becomes a shard, in no set order, and there are no splits or versions. For those,
    use `WriteDataset`.

    Args:
        prefix: The start of each file's path, as in PREFIX-00000-of-00004.tfrecord.
        compression: "gzip", "zlib" or "none".

    Returns:
        A PCollection with a dict for each shard: its `path`, `records`, `size` and `digest`.

    Raises:
        UsageError: `compression` is wrong, or an option given above needs `WriteDataset`.

    Examples:
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     examples = pipeline | ReadManifest("train.csv") | DecodeImages() | BuildExamples()
        ...     examples | WriteShards("loose/train", compression="gzip") | ValidateShards()
    """

    def __init__(self, prefix: paths.PathLike, *, compression: str | None = None) -> None:
        super().__init__()
        if str(prefix).endswith("/"):
            raise UsageError(f"The prefix starts each file's name, as in {prefix}train.")
        self._prefix = paths.absolute(prefix)
        self._keywords = {"compression": compression}
        Options.parse(self._keywords)

    def expand(self, examples: Elements) -> Elements:
        step, above = Steps(examples.pipeline), Chain("WriteShards", self._keywords, examples)
        compression = above.options.storage.compression
        folder = paths.join(paths.parent(self._prefix), f".unfinished-{uuid.uuid4().hex[:12]}")
        written = examples | beam.ParDo(_WriteBundle(step.settings, folder, compression))
        checks = [link.checked for link in above.links if link.checked]
        name = step(
            _name_shards,
            self._prefix,
            folder,
            compression,
            *map(beam.pvalue.AsIter, [written, *checks]),
        )
        return examples.pipeline | beam.Impulse() | name
