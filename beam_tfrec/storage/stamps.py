"""The stamps of many files at once, by whichever way is cheapest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from beam_tfrec.errors import RunError
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.storage import clients, files, paths, reading, staging

_FEWEST_WORTH_A_LISTING = 4
# A listing gives a thousand names in a request, but the folder may hold far more than are wanted.
# It stops at this many for each wanted file, and so adds at most 5% to asking for each.
_NAMES_FOR_EACH_FILE = 50
_MOST_NAMES = 200_000


class _Listing(NamedTuple):
    launch: str
    folder: str
    limit: int
    stamps: dict[str, str]


# The next rows of a manifest are often in the same folder. Only one build may rely on it.
_latest: list[_Listing] = []


def stamps_of(wanted: Sequence[str]) -> list[str | None]:
    """Returns the stamps that listings give, and None where `stat` must still be asked."""
    if {path[0] for path in wanted} == {"/"}:
        return list(fetch_ahead(_stamp_on_a_disk, wanted))
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in wanted:
        by_folder[paths.parent(path)].append(path)
    known = {
        path: stamp for found in fetch_ahead(_listed, by_folder.values()) for path, stamp in found
    }
    return [known.get(path) for path in wanted]


def _stamp_on_a_disk(path: str) -> str | None:
    try:
        return clients.local.stat(path).stamp
    except OSError:
        return None


def _listed(wanted: list[str]) -> list[tuple[str, str]]:
    """Returns the paths and stamps of files that lie in one folder."""
    folder = paths.parent(wanted[0])
    is_worth_it = len(wanted) >= _FEWEST_WORTH_A_LISTING and paths.scheme(folder)
    if not is_worth_it or reading.is_in_archive(wanted[0]):
        return []
    limit = min(_MOST_NAMES, max(1000, _NAMES_FOR_EACH_FILE * len(wanted)))
    return list(_among(wanted, _listing(folder, limit)))


def _among(wanted: list[str], stamps: dict[str, str]) -> Iterator[tuple[str, str]]:
    return ((path, stamps[paths.name(path)]) for path in wanted if paths.name(path) in stamps)


def _listing(folder: str, limit: int) -> dict[str, str]:
    launch = staging.area().launch
    for recent in _latest[:]:
        if (
            launch
            and recent[:2] == (launch, folder)
            and (recent.limit >= limit or len(recent.stamps) < recent.limit)
        ):
            return recent.stamps
    try:
        stamps = {name: found.stamp for name, found in files.stats_in(folder, limit).items()}
    except RunError:
        # Credentials may allow reading and not listing.
        stamps = {}
    _latest[:] = [_Listing(launch, folder, limit, stamps)]
    return stamps
