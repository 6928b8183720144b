"""Tells the runner what a job reads and writes, which Beam's own file systems would do for it.

The names are those that Beam gives. They name manifests, datasets and folders, and never each
image or shard. Beam keeps about 100 names for a step, and rolls any more up into their folders.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

from apache_beam.metrics.metric import Lineage

from beam_tfrec import storage
from beam_tfrec.model import Row
from beam_tfrec.storage import paths

# A batch has up to 10,000 rows, and a look at each would slow a job of tiny images.
_SAMPLED_ROWS = 32


def report_sources(*read: str) -> None:
    """Reports files or folders that are read. It counts only on the thread of a step."""
    _report(Lineage.sources(), read)


def report_sinks(*written: str) -> None:
    """Reports files or folders that are written. It counts only on the thread of a step."""
    _report(Lineage.sinks(), written)


def report_folders_of(rows: Sequence[Row]) -> None:
    """Reports as sources the folders that hold the files of some evenly spaced rows.

    Those that share a bucket, or the first two names of a local path, are reported as the folder
    that holds them all, which is likely to hold the files of the other rows too.
    """
    by_start = defaultdict[tuple[str, ...], list[str]](list)
    for row in [*rows[:: len(rows) // _SAMPLED_ROWS + 1], *rows[-1:]]:
        # Any other value lies in the manifest itself, or came with a user's row.
        for ref in (ref for ref in row.inputs.files() if ref.source in ("file", "url")):
            folder = ref.path if ref.is_url else paths.parent(ref.path)
            by_start[tuple(folder.split("/", 3)[:3])].append(folder)
    report_sources(*map(paths.common_folder, by_start.values()))


def _report(lineage: Lineage, places: Iterable[str]) -> None:
    for place in places:
        # A metric must be valid Unicode, and a file's name need not be.
        system, *segments = _name_of(place.encode(errors="backslashreplace").decode())
        lineage.add(system, *filter(None, segments), last_segment_sep="/")


def _name_of(path: str) -> tuple[str, ...]:
    """Returns the system and the segments of a path's name."""
    scheme = paths.scheme(path)
    if not scheme:
        return "filesystem", "localhost", path
    if paths.is_url(path):
        # A link may have a secret in its password, its query, or even its path.
        return scheme, _host_of(path)
    bucket, _, key = path.partition("://")[2].partition("/")
    if scheme == "az":
        return "abs", storage.account_of(path), bucket, key
    return {"gs": "gcs"}.get(scheme, scheme), bucket.rpartition("@")[2], key


def _host_of(link: str) -> str:
    try:
        return urlsplit(link).hostname or ""
    except ValueError:
        # The row's own download will reject it.
        return ""
