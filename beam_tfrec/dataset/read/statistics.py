"""What a trainer asks of a split before it starts: class weights, and the pixels' mean."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beam_tfrec.dataset.read.corpus import Corpus
from beam_tfrec.errors import UsageError
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Values
from beam_tfrec.parallel import fetch_ahead

SAMPLED_RECORDS = 1_000
MOST_CLASSES = 1_000_000
_RUNS_IN_COMPRESSED = 16


class ChannelStats(NamedTuple):
    """A number for each channel, in stored units: 0 to 255 for 8-bit images."""

    mean: list[float]
    std: list[float]


class ChannelSums:
    """Sums pixels and their squares, for each channel."""

    def __init__(self) -> None:
        self._by_depth: dict[int, Array] = {}

    def add(self, image: Array) -> None:
        pixels = image.reshape(-1, depth := image.shape[-1])
        sums = self._by_depth.setdefault(depth, np.zeros((3, depth)))
        for start in range(0, len(pixels), 1 << 18):
            values = pixels[start : start + (1 << 18)].T.astype(np.float64, order="C")
            sums[0] += values.shape[1]
            if pixels.dtype.kind == "f":
                sums[0] -= (is_unknown := ~np.isfinite(values)).sum(axis=1)
                values[is_unknown] = 0
            sums[1] += values.sum(axis=1)
            sums[2] += np.einsum("ij,ij->i", values, values)

    def stats(self) -> ChannelStats:
        """Where depths differ, the figures are those of the commonest depth."""
        if not self._by_depth:
            return ChannelStats([], [])
        count, total, squares = max(self._by_depth.values(), key=lambda sums: sums[0, 0])
        mean = total / np.maximum(count, 1)
        variance = np.maximum(squares / np.maximum(count, 1) - mean**2, 0)
        return ChannelStats(mean.tolist(), np.sqrt(variance).tolist())


def pictures_in(record: Values) -> list[Array]:
    """Returns a record's image or views. The middle frame stands for a clip."""
    if "clip/start/timestamp" in record and "frames" in record:
        return [record["frames"][len(record["frames"]) // 2]]
    return record.get("views") or ([record["image"]] if "image" in record else [])


def sample(corpus: Corpus) -> Iterator[Values]:
    """Yields up to SAMPLED_RECORDS from all over the corpus, which may be stored unshuffled."""
    count = min(len(corpus), SAMPLED_RECORDS)
    numbers = np.arange(count) * len(corpus) // max(count, 1)
    if count < len(corpus) and any(shard.is_compressed for shard in corpus.shards):
        # A few runs, since to reach a record is to inflate all before it.
        run = -(-count // _RUNS_IN_COMPRESSED)
        numbers = numbers[np.arange(count) // run * run] + np.arange(count) % run
    shards = np.searchsorted(corpus.starts, numbers, "right") - 1
    for shard in np.unique(shards).tolist():
        reader, within = corpus.shards[shard], numbers[shards == shard] - corpus.starts[shard]
        reads = [within] if reader.is_compressed else np.split(within, reader.cuts(within))
        for payloads in fetch_ahead(reader.read, reads, lambda read: sum(map(len, read))):
            yield from (corpus.decode(corpus.part_of_shard[shard], payload) for payload in payloads)


def channel_stats(corpus: Corpus) -> ChannelStats:
    sums = ChannelSums()
    for record in sample(corpus):
        for picture in pictures_in(record):
            sums.add(picture)
    if not (stats := sums.stats()).mean:
        raise UsageError(f"channel_stats is for images, and {corpus.name} has none.")
    return stats


def class_ids(corpus: Corpus) -> range | None:
    """Returns the ids that a model needs outputs for, or None unless all are small and from 0."""
    if corpus.classes:
        return range(len(corpus.classes))
    splits = (split for part in corpus.parts for split in part.version.metadata.splits.values())
    ids = {int(name) for split in splits for name in split.class_counts}
    if not corpus.record_spec.schema.multi_label:
        ids.discard(-1)
    return range(max(ids) + 1) if ids and min(ids) >= 0 and max(ids) < MOST_CLASSES else None


def class_weights(corpus: Corpus) -> dict[int, float]:
    is_classified = corpus.record_spec.schema.label_type in ("text", "int")
    counts = corpus.class_counts() if is_classified else {}
    counts.pop(-1, None)
    if not counts:
        raise UsageError(
            f"class_weights needs labels that are classes, but {corpus.name} has no class counts."
        )
    even_share = sum(counts.values()) / len(counts)
    ids = class_ids(corpus) or sorted(counts)
    return {number: even_share / counts[number] if number in counts else 0.0 for number in ids}
