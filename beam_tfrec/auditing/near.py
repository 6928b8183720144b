"""Finds near copies among any number of images, without comparing all against all.

Each of a pattern's first bytes is a band. Images that share a band's value are sorted by each of
several parts of their patterns, and compared with their next few neighbours in each order. A copy
differs in few bits, so it lands beside its original in some order of some band. Only the whole
pattern then decides. The comparisons for each image are a fixed number, however alike the data.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from beam_tfrec.images.fingerprint import PATTERN_BYTES, Fingerprint
from beam_tfrec.images.picture import Array
from beam_tfrec.model.accumulator import Accumulator

_BANDS = 8
_ORDERS_START_AT = range(0, 24, 3)
_NEIGHBOURS = 4
# How many bits may differ for each that the two have set, at these contrasts. Unrelated photos
# come to 0.5. JPEG's noise flips many bits of a faint image, but two crisp ones that far apart are
# only alike, as shoes in a catalogue are. benchmarks/near_copies.py counts both kinds of mistake.
_CONTRASTS, _ALLOWANCES = (60, 400), (0.25, 0.135)

_ENTRY = np.dtype(
    [("digest", "<u8"), ("band", "u1"), ("allowance", "<f2"), ("pattern", "u1", PATTERN_BYTES)]
)
_BITS_IN = np.unpackbits(np.arange(1 << 16, dtype="<u2").view("u1")).reshape(-1, 16).sum(1, "u1")


def scatter_patterns(distinct: Iterable[Fingerprint], buckets: int) -> Iterator[tuple[int, bytes]]:
    """An entry for each image and band. Entries that share a band's value share a bucket."""
    comparable = [image for image in distinct if image.pattern]
    entries = np.zeros((_BANDS, len(comparable)), _ENTRY)
    patterns = np.frombuffer(bytes.fromhex("".join(image.pattern for image in comparable)), "u1")
    entries["pattern"] = patterns.reshape(-1, PATTERN_BYTES)
    entries["digest"] = np.array([image.digest for image in comparable], np.uint64)
    entries["allowance"] = np.interp(
        [image.contrast for image in comparable], _CONTRASTS, _ALLOWANCES
    )
    entries["band"] = np.arange(_BANDS)[:, None]
    flat = entries.ravel()
    targets = _cells(flat) % buckets
    order = np.argsort(targets, kind="stable")
    used, starts = np.unique(targets[order], return_index=True)
    for bucket, part in zip(used.tolist(), np.split(flat[order], starts[1:]), strict=False):
        yield bucket, part.tobytes()


def _cells(entries: Array) -> Array:
    """A number for each entry's band and its value there."""
    bands = entries["band"].astype(np.int64)
    return np.asarray(bands << 8 | entries["pattern"][np.arange(len(entries)), bands])


def _set_bits(patterns: Array) -> Array:
    return np.asarray(_BITS_IN[patterns].sum(axis=1, dtype=np.int32))


@dataclass
class Links(Accumulator):
    """Pairs of digests of images that are near each other."""

    pairs: list[Array] = field(default_factory=list)

    def clusters(self) -> dict[int, int]:
        """For each image that has a near copy, the least digest that a chain of pairs reaches."""
        if not self.pairs:
            return {}
        digests, numbers = np.unique(np.concatenate(self.pairs).ravel(), return_inverse=True)
        roots = _joined(np.arange(len(digests)), numbers[::2], numbers[1::2])
        return dict(zip(digests.tolist(), digests[roots].tolist(), strict=True))


def find_links(parts: Iterable[bytes]) -> Links:
    """The near pairs in one bucket.

    They depend on neither the order of `parts` nor the number of buckets.
    """
    entries = np.frombuffer(b"".join(parts), _ENTRY)
    entries = entries[np.argsort(entries["digest"], kind="stable")]
    cells, patterns = _cells(entries), np.ascontiguousarray(entries["pattern"])
    set_bits, roots = _set_bits(patterns.view("u2")), np.arange(len(entries))
    for start in _ORDERS_START_AT:
        part = np.ascontiguousarray(patterns[:, start : start + 8]).view(">u8").ravel()
        order = np.lexsort((part, cells))
        words, bits, cell = patterns[order].view("u2"), set_bits[order], cells[order]
        allowance = entries["allowance"][order].astype(np.float32)
        for step in range(1, _NEIGHBOURS + 1):
            differing = _set_bits(words[step:] ^ words[:-step])
            allowed = np.minimum(allowance[step:], allowance[:-step])
            is_near = differing <= allowed * (bits[step:] + bits[:-step])
            is_near &= cell[step:] == cell[:-step]
            roots = _joined(roots, order[step:][is_near], order[:-step][is_near])
    pairs = np.stack([entries["digest"], entries["digest"][roots]], axis=1)
    return Links([np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)])


def _joined(roots: Array, left: Array, right: Array) -> Array:
    """Union-find on arrays. `roots` gives the least member of each member's set."""
    while (is_apart := roots[left] != roots[right]).any():
        left, right = left[is_apart], right[is_apart]
        ends = roots[left], roots[right]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while not np.array_equal(above := roots[roots], roots):
            roots = above
    return roots
