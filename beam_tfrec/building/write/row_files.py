"""Reads the files of a row, and tells whether they have changed."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from beam_tfrec import sources
from beam_tfrec.dataset_format import provenance
from beam_tfrec.dataset_format.table import Entry
from beam_tfrec.images import extras
from beam_tfrec.images.scene import Region
from beam_tfrec.model import Inputs, Ref, Rejection, Row
from beam_tfrec.model.plain import Plain
from beam_tfrec.model.problems import SKIPPED
from beam_tfrec.options import Options
from beam_tfrec.sources import url


class RowFiles(Struct, gc=False):
    """The files of one row, as they were read."""

    data: dict[Ref, bytes | Region | Rejection]
    """Each file's contents. A video is not among them, if its decoder can read it where it is."""
    stamps: list[str | None]
    """The files' stamps, in the order of `Inputs.files`."""
    size: int


class HashScope(NamedTuple):
    """What a row's `source_hash` covers, which depends on what became of the row."""

    is_rejected: bool = False
    """A reject's files are always looked at: a bad copy can be mended under the same checksum."""
    trusts_urls: bool = True
    libraries: tuple[str, ...] = ()

    @classmethod
    def of(cls, notes: Sequence[str], rejection: Rejection | None) -> "HashScope":
        if not (notes or rejection):
            return _WRITTEN
        trusts_urls = not rejection or rejection.reason == SKIPPED
        return cls(bool(rejection), trusts_urls, tuple(extras.stamps(notes, rejection)))

    def vouched_for(self, inputs: Inputs) -> int:
        """How many of the files have a checksum that stands for their stamp."""
        return 0 if self.is_rejected else len(inputs.checksums)


_WRITTEN = HashScope()
_IS_URL = attrgetter("is_url")


def fetch(
    inputs: Inputs, options: Options, regions: Mapping[Ref, Region] | None = None
) -> RowFiles:
    data: dict[Ref, bytes | Region | Rejection] = {}
    stamps, size, has_videos = [], 0, options.cuts.clip_frames
    refs = (inputs.binary_record,) if inputs.binary_record else inputs.files()
    for ref in refs:
        if regions and ref in regions:
            data[ref] = regions[ref]
            stamps.append(sources.stamp(ref))
            continue
        if has_videos and ref in inputs.images and sources.file.path_of(ref):
            stamps.append(sources.stamp(ref))
            continue
        if ref.is_url:
            fetched = url.read(ref, options.urls, checksums_by_ref(inputs).get(ref, ""))
        else:
            fetched = sources.read(ref)
        data[ref] = fetched.data
        stamps.append(fetched.stamp)
        size += len(fetched.data) if isinstance(fetched.data, bytes) else 0
    return RowFiles(data, [] if inputs.binary_record else stamps, size)


def checksums_by_ref(inputs: Inputs) -> dict[Ref, str]:
    return dict(zip(inputs.files(), inputs.checksums, strict=False))


def _source_hash(
    source: Plain, unvouched: Sequence[Ref], stamps: Sequence[str | None], scope: HashScope
) -> int:
    """`unvouched` are the files for which no checksum vouches, and `stamps` are theirs."""
    if scope.trusts_urls and True in map(_IS_URL, unvouched):
        stamped = zip(unvouched, stamps, strict=False)
        stamps = [url.UNSEEN if ref.is_url else stamp for ref, stamp in stamped]
    return provenance.source_hash(source, [*stamps, *scope.libraries])


class RowHashes:
    """Works out the hashes of a row's entries, from its files as they were when they were read."""

    __slots__ = ("_inputs", "_refs", "_source", "_stamps", "of_bytes")

    def __init__(self, source: Plain, inputs: Inputs, files: RowFiles) -> None:
        """`source` is what `provenance.source_of` gives for the row."""
        self._source, self._inputs, self._stamps = source, inputs, files.stamps
        self.of_bytes = 0
        """The hash of the files' bytes. It is 0 unless all of the files were read."""
        self._refs, contents = inputs.files(), []
        for ref in self._refs:
            data = files.data.get(ref)
            if not isinstance(data, bytes):
                return
            contents.append(data)
        if contents:
            self.of_bytes = provenance.files_hash(source, contents)

    def for_entry(self, notes: Sequence[str], rejection: Rejection | None) -> tuple[int, int]:
        """Returns the `source_hash` and `files_hash` of an entry with these notes and rejection."""
        scope = HashScope.of(notes, rejection)
        refs, stamps, files_hash = self._refs, self._stamps, self.of_bytes
        if self._inputs.checksums:
            vouched = scope.vouched_for(self._inputs)
            refs, stamps = refs[vouched:], stamps[vouched:]
        if scope.libraries:
            files_hash = provenance.with_libraries(files_hash, scope.libraries)
        return _source_hash(self._source, refs, stamps, scope), files_hash

    def has_same_bytes(self, entry: Entry) -> bool:
        """Whether an earlier entry was made from these bytes, which were only touched or moved."""
        if not self.of_bytes:
            return False
        libraries = HashScope.of(entry.notes, entry.reject).libraries
        return entry.files_hash == provenance.with_libraries(self.of_bytes, libraries)


def current_hash(row: Row, options: Options, scope: HashScope) -> int:
    """Returns the row's `source_hash` as its files are now, without reading any."""
    refs = row.inputs.files()[scope.vouched_for(row.inputs) :]
    stamps = [sources.stamp(ref) for ref in refs]
    return _source_hash(provenance.source_of(row, options), refs, stamps, scope)


def is_current(entry: Entry, row: Row, options: Options) -> bool:
    return entry.source_hash == current_hash(row, options, HashScope.of(entry.notes, entry.reject))
