"""Downloads what a bucket's records need into packs, and points their rows there.

Every attempt at a shard so sees the same bytes. A pack ends with the list of what it holds, so a
build that was killed or refused leaves its downloads to the next.
"""

import hashlib
import itertools
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from beam_tfrec import events, storage
from beam_tfrec.building.plan.key_ranges import PlannedRecord
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write import row_files
from beam_tfrec.model import Inputs, Ref, Rejection
from beam_tfrec.model.problems import SKIPPED
from beam_tfrec.options import Options
from beam_tfrec.options.sources import UrlOptions
from beam_tfrec.sources.packed import Packer
from beam_tfrec.storage import indexes, paths, staging
from beam_tfrec.storage.staging_file import StagingFile

if TYPE_CHECKING:
    from beam_tfrec.sources.web.downloads import Download

_PACK_SECONDS = 30

Address = tuple[str, str]
"""A URL, and the checksum that its row gives for it."""


def download_for(
    records: list[PlannedRecord], bucket: int, spec: BuildSpec, state: BuildState
) -> None:
    options = spec.options
    if options.running.dry_run:
        return
    needy = [it for it in records if _is_needed(it, options)]
    if not (needy and state.lock):
        return
    state.lock.confirm()
    packs = _Packs(bucket, state.buckets, options.urls)
    wanted = dict.fromkeys(address for record in needy for address in _addresses(record.row.inputs))
    refs = {} if options.running.full else packs.earlier(wanted)
    for record in needy:
        # What was downloaded and then rejected may have been an error page.
        if any(it.entry.reject for it in record.previous):
            for address in _addresses(record.row.inputs):
                refs.pop(address, None)
    missing = [address for address in wanted if address not in refs]
    refs |= packs.download(missing, state.keep_lock)
    for record in needy:
        inputs = record.row.inputs
        checksums = row_files.checksums_by_ref(inputs)
        record.row.inputs = inputs.with_refs(
            {ref: refs[ref.address, checksums.get(ref, "")] for ref in inputs.files() if ref.is_url}
        )


def _addresses(inputs: Inputs) -> Iterator[Address]:
    checksums = row_files.checksums_by_ref(inputs)
    return ((ref.address, checksums.get(ref, "")) for ref in inputs.files() if ref.is_url)


def _is_needed(record: PlannedRecord, options: Options) -> bool:
    """A link that failed is tried again by every build."""
    if record.row.rejection or not any(ref.is_url for ref in record.row.inputs.files()):
        return False
    return not any(
        row_files.is_current(it.entry, record.row, options)
        for it in record.previous
        if not it.entry.reject or it.entry.reject.reason == SKIPPED
    )


class _Packs:
    """Those of one bucket, in a folder named by its share of the keys."""

    def __init__(self, bucket: int, buckets: int, urls: UrlOptions) -> None:
        self._bucket, self._buckets, self._urls = bucket, buckets, urls
        self._top = paths.join(staging.area().folder, staging.PACKS)
        # Downloads that were allowed under other rules are not taken over.
        rules = (urls.allow_private_urls, urls.ignore_robots, urls.url_hash, urls.url_max_size)
        self._owner = indexes.Owner("", "", repr(rules))

    def earlier(self, wanted: Iterable[Address]) -> dict[Address, Ref]:
        refs, packs = {}, list(self._overlapping())
        by_digest = {_digest(it): it for it in wanted} if packs else {}
        for pack in packs:
            for digest, *span in json.loads(indexes.load(pack, self._owner) or "[]"):
                if address := by_digest.get(digest):
                    refs[address] = _downloaded(address[0], pack, *span)
        return refs

    def _overlapping(self) -> Iterator[str]:
        """An earlier build may have had another number of buckets."""
        for child in storage.children(paths.join(self._top, "urls")):
            buckets = int(child.name) if child.name.isdecimal() else 0
            first = self._bucket * buckets // self._buckets
            for bucket in range(first, -(-(self._bucket + 1) * buckets // self._buckets)):
                found = storage.walk(self._folder(bucket, buckets))
                yield from (path for path in found if path.endswith(".pack"))

    def _folder(self, bucket: int, buckets: int) -> str:
        return paths.join(self._top, "urls", str(buckets), str(bucket))

    def download(
        self, addresses: list[Address], keep_lock: Callable[[], None]
    ) -> dict[Address, Ref]:
        from beam_tfrec.sources.web.downloads import Wanted, download

        refs: dict[Address, Ref] = {}
        wanted = itertools.starmap(Wanted, addresses)
        if addresses:
            events.emit(events.Phase("Downloading"))
        with closing(download(wanted, self._urls)) as downloads:
            for first in downloads:
                events.emit(events.Activity(f"downloading {len(addresses) - len(refs):,} links"))
                keep_lock()
                refs |= self._fill(itertools.chain([first], downloads))
        return refs

    def _fill(self, downloads: Iterable["Download"]) -> dict[Address, Ref]:
        """Takes as many as one pack holds."""
        pack = paths.join(self._folder(self._bucket, self._buckets), f"{uuid.uuid4().hex}.pack")
        refs: dict[Address, Ref] = {}
        held = []
        with StagingFile(pack, _PACK_SECONDS) as file, events.Meter() as meter:
            put = Packer(file.stream)
            for wanted, data in downloads:
                meter.advance()
                if isinstance(data, Rejection):
                    refs[wanted] = Ref(wanted.url, "url", rejection=data)
                else:
                    span = put(data)
                    refs[wanted] = _downloaded(wanted.url, pack, *span)
                    held.append([_digest(wanted), *span])
                if file.is_full:
                    break
            indexes.finish(file.stream, self._owner, json.dumps(held).encode())
        return refs


def _digest(address: Address) -> str:
    """What a pack lists a download by, since its link may hold a secret."""
    return hashlib.sha256(ascii(tuple(address)).encode()).hexdigest()[:32]


def _downloaded(url: str, pack: str, offset: int, length: int, stamp: str) -> Ref:
    return Ref(url, "url", offset, length, stamp=stamp, pack=pack)
