"""Reads the files of a row, and tells whether they have changed."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from beam_tfrec import sources, storage
from beam_tfrec.dataset import provenance
from beam_tfrec.dataset.table import Entry
from beam_tfrec.images import extras
from beam_tfrec.limits import MAX_FILE_BYTES
from beam_tfrec.model import Inputs, Ref, Rejection, Row
from beam_tfrec.model.plain import Plain
from beam_tfrec.model.problems import SKIPPED
from beam_tfrec.options import Options
from beam_tfrec.sources import url


class RowFiles(Struct, gc=False):
    data: dict[Ref, bytes | Rejection]
    stamps: Sequence[str | None]
    """In the order of `Inputs.files`."""
    size: int


class Fate(NamedTuple):
    """What became of a row, as far as that decides what its `source_hash` covers."""

    is_rejected: bool = False
    """A reject's files are always looked at: a bad copy can be mended under the same checksum."""
    trusts_urls: bool = True
    libraries: tuple[str, ...] = ()

    @classmethod
    def of(cls, notes: Sequence[str], rejection: Rejection | None) -> "Fate":
        if not (notes or rejection):
            return _WRITTEN
        trusts_urls = not rejection or rejection.reason == SKIPPED
        return cls(bool(rejection), trusts_urls, tuple(extras.stamps(notes, rejection)))

    def vouched_for(self, inputs: Inputs) -> int:
        """How many of the files have a checksum that stands for their stamp."""
        return 0 if self.is_rejected else len(inputs.checksums)


_WRITTEN = Fate()
_IS_URL = attrgetter("is_url")


def fetch(inputs: Inputs, options: Options) -> RowFiles:
    data, stamps, size = {}, [], 0
    for ref in (inputs.binary_record,) if inputs.binary_record else inputs.files():
        if ref.is_url:
            fetched = url.read(ref, options.urls, checksums_by_ref(inputs).get(ref, ""))
        else:
            fetched = sources.read(ref)
        data[ref] = fetched.data
        stamps.append(fetched.stamp)
        size += len(fetched.data) if isinstance(fetched.data, bytes) else 0
    return RowFiles(data, [] if inputs.binary_record else stamps, size)


def fetch_if_plain(ref: Ref) -> RowFiles | None:
    """One try at a whole file on a disk. Whatever is in the way, `fetch` deals with."""
    if ref.source == "file" and (found := storage.read_if_plain(ref.path, MAX_FILE_BYTES)):
        return RowFiles({ref: found[0]}, found[1:], len(found[0]))
    return None


def checksums_by_ref(inputs: Inputs) -> dict[Ref, str]:
    return dict(zip(inputs.files(), inputs.checksums, strict=False))


def source_hash(source: Plain, inputs: Inputs, stamps: Sequence[str | None], fate: Fate) -> int:
    """`stamps` are those of the files for which no checksum vouches."""
    files = inputs.files()
    if fate.trusts_urls and True in map(_IS_URL, files):
        unvouched = zip(files[fate.vouched_for(inputs) :], stamps, strict=False)
        stamps = [url.UNSEEN if ref.is_url else stamp for ref, stamp in unvouched]
    return provenance.source_hash(source, [*stamps, *fate.libraries])


def current_hash(row: Row, options: Options, fate: Fate) -> int:
    """The row's `source_hash` as its files are now, without reading any."""
    stamps = [sources.stamp(ref) for ref in row.inputs.files()[fate.vouched_for(row.inputs) :]]
    return source_hash(provenance.source_of(row, options), row.inputs, stamps, fate)


def is_current(entry: Entry, row: Row, options: Options) -> bool:
    return entry.source_hash == current_hash(row, options, Fate.of(entry.notes, entry.reject))
