"""What an http or https address gives. A build downloads ahead, in `building/write`."""

from xxhash import xxh3_64_hexdigest

from beam_tfrec.model import Ref
from beam_tfrec.options.sources import UrlOptions
from beam_tfrec.sources import packed
from beam_tfrec.sources.fetched import Fetched

UNSEEN = "url"
"""The stamp of an address that has not been asked. One that gave a record is not asked again."""


def read(ref: Ref, options: UrlOptions | None = None, checksum: str = "") -> Fetched:
    if ref.rejection:
        return Fetched(ref.rejection, stamp(ref))
    if ref.pack:
        return packed.read(ref)
    from beam_tfrec.sources.web.downloads import Wanted, download

    ((_, data),) = download([Wanted(ref.address, checksum)], options or UrlOptions())
    return Fetched(data, xxh3_64_hexdigest(data) if isinstance(data, bytes) else data.detail)


def stamp(ref: Ref) -> str | None:
    return ref.rejection.detail if ref.rejection else ref.stamp or UNSEEN
