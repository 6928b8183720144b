"""Looks at the files of some rows as they are read, where neighbours can share a listing."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import force_setattr

from beam_tfrec import sources, storage
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.dataset_format import layout
from beam_tfrec.model import Ref, Row
from beam_tfrec.parallel import fetch_ahead

_WHOLE_FILES = ("file", "labelme")
# After so many missing files and no other, the paths are wrong, and the build is about to say so.
_ENOUGH_MISSING = 64


class Stamped(NamedTuple):
    """How far the files of some rows could be stamped."""

    is_complete: bool
    """Whether the rows now change whenever one of their files does."""
    has_urls: bool
    has_unseen: bool = False
    """Some files go by a URL or a checksum, and are looked at only once they have been rejected."""


def stamp_files(spec: BuildSpec, rows: Sequence[Row]) -> Stamped:
    """Leaves each file's stamp in its Ref. A first build spares a store the requests."""
    refs = [ref for row in rows for ref in row.inputs.files()]
    has_urls = any(ref.is_url for ref in refs if ref.path[0] != "/")
    if has_checksums := bool([row for row in rows if row.inputs.checksums]):
        refs = [ref for row in rows for ref in row.inputs.files()[len(row.inputs.checksums) :]]
    local = [ref for ref in refs if ref.path[0] == "/" and ref.source in _WHOLE_FILES]
    others = [ref for ref in refs if ref.path[0] != "/"] if len(local) < len(refs) else []
    remote = [ref for ref in others if ref.source in _WHOLE_FILES and not ref.is_url]
    if remote and not _has_use_for_stamps(spec):
        return Stamped(False, has_urls)
    return Stamped(_stamp(local) and _stamp(remote), has_urls, has_urls or has_checksums)


def _has_use_for_stamps(spec: BuildSpec) -> bool:
    running = spec.options.running
    return running.dry_run or (not running.full and bool(storage.stat(spec.path(layout.CURRENT))))


def _stamp(refs: list[Ref]) -> bool:
    unknown = []
    for ref, stamp in zip(refs, storage.stamps_of([ref.path for ref in refs]), strict=True):
        force_setattr(ref, "stamp", stamp or "")
        if not stamp:
            unknown.append(ref)
    has_any = len(unknown) < len(refs)
    stamps = zip(unknown, fetch_ahead(sources.stamp, unknown), strict=True)
    for number, (ref, stamp) in enumerate(stamps, 1):
        force_setattr(ref, "stamp", stamp or "")
        if not (has_any := has_any or bool(stamp)) and number == _ENOUGH_MISSING:
            return False
    return True
