"""A whole file, on a disk or in a bucket."""

import unicodedata

from beam_tfrec import storage
from beam_tfrec.limits import MAX_FILE_BYTES
from beam_tfrec.model import Ref, Rejection
from beam_tfrec.model.problems import MISSING
from beam_tfrec.sources.fetched import Fetched, too_large

# A sound copy of the archive gives the member the same stamp, so this must match none.
_DAMAGED = "damaged"


def read(ref: Ref) -> Fetched:
    for spelling in _spellings(ref.path):
        try:
            return Fetched(*storage.read_stamped(spelling, MAX_FILE_BYTES))
        except FileNotFoundError:
            continue
        except storage.DamagedMember as damage:
            return Fetched(Rejection("damaged", damage.why), _DAMAGED)
        except storage.TooLarge as large:
            return too_large(large.stat.size, large.stat.stamp)
    return Fetched(Rejection(MISSING, storage.why_missing(ref.path)), None)


def stamp(ref: Ref) -> str | None:
    if ref.stamp:
        return ref.stamp
    for spelling in _spellings(ref.path):
        if found := storage.stat(spelling):
            return found.stamp
    return None


def path_of(ref: Ref) -> str | None:
    """Returns a path for a reader that seeks, if the ref is a whole file that exists."""
    is_whole = ref.source == "file" and not ref.is_url
    return next(filter(storage.stat, _spellings(ref.path)), None) if is_whole else None


def _spellings(path: str) -> list[str]:
    """Returns the ways to write an accented name. Systems differ, and archives mix them."""
    if path.isascii():
        return [path]
    forms = (unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return list(dict.fromkeys([path, *forms]))
