"""Downloads what a key range's records need into staging files, and points their rows there.

Every attempt at a shard so sees the same bytes. A staging file ends with the list of what it
holds, so a build that was killed or refused leaves its downloads to the next.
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

_STAGING_FILE_SECONDS = 30

Address = tuple[str, str]
"""A URL, and the checksum that its row gives for it."""


def download_for(
    records: list[PlannedRecord], key_range: int, spec: BuildSpec, state: BuildState
) -> None:
    options = spec.options
    if options.running.dry_run or not state.stats.has_urls:
        return
    needy = [record for record in records if _is_needed(record, options)]
    if not (needy and state.lock):
        return
    state.lock.confirm()
    staging_files = _StagingFiles(key_range, state.range_count, options.urls)
    wanted = dict.fromkeys(address for record in needy for address in _addresses(record.row.inputs))
    refs = {} if options.running.full else staging_files.earlier(wanted)
    for record in needy:
        # What was downloaded and then rejected may have been an error page.
        if any(old.entry.reject for old in record.previous):
            for address in _addresses(record.row.inputs):
                refs.pop(address, None)
    missing = [address for address in wanted if address not in refs]
    refs |= staging_files.download(missing, state.keep_lock)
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
    """Whether a record needs a download. A link that failed is tried again by every build."""
    if record.row.rejection or not any(ref.is_url for ref in record.row.inputs.files()):
        return False
    return not any(
        row_files.is_current(old.entry, record.row, options)
        for old in record.previous
        if not old.entry.reject or old.entry.reject.reason == SKIPPED
    )


class _StagingFiles:
    """The staging files of one key range, in a folder named by its share of the keys."""

    def __init__(self, key_range: int, range_count: int, urls: UrlOptions) -> None:
        self._key_range, self._range_count, self._urls = key_range, range_count, urls
        self._top = paths.join(staging.area().folder, staging.PACKS)
        # Downloads that were allowed under other rules are not taken over.
        rules = (urls.allow_private_urls, urls.ignore_robots, urls.url_hash, urls.url_max_size)
        self._owner = indexes.Owner("", "", repr(rules))

    def earlier(self, wanted: Iterable[Address]) -> dict[Address, Ref]:
        refs, staging_files = {}, list(self._overlapping())
        by_digest = {_digest(address): address for address in wanted} if staging_files else {}
        for staging_file in staging_files:
            for digest, *span in json.loads(indexes.load(staging_file, self._owner) or "[]"):
                if address := by_digest.get(digest):
                    refs[address] = _downloaded(address[0], staging_file, *span)
        return refs

    def _overlapping(self) -> Iterator[str]:
        """Yields the files that may hold this range's keys. Earlier builds had their own ranges."""
        for child in storage.children(paths.join(self._top, "urls")):
            range_count = int(child.name) if child.name.isdecimal() else 0
            first = self._key_range * range_count // self._range_count
            for key_range in range(
                first, -(-(self._key_range + 1) * range_count // self._range_count)
            ):
                found = storage.walk(self._folder(key_range, range_count))
                yield from (path for path in found if path.endswith(".pack"))

    def _folder(self, key_range: int, range_count: int) -> str:
        return paths.join(self._top, "urls", str(range_count), str(key_range))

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
        """Stores as many downloads as one staging file holds."""
        staging_file = paths.join(
            self._folder(self._key_range, self._range_count), f"{uuid.uuid4().hex}.pack"
        )
        refs: dict[Address, Ref] = {}
        held = []
        with StagingFile(staging_file, _STAGING_FILE_SECONDS) as file, events.Meter() as meter:
            put = Packer(file.stream)
            for wanted, data in downloads:
                meter.advance()
                if isinstance(data, Rejection):
                    refs[wanted] = Ref(wanted.url, "url", rejection=data)
                else:
                    span = put(data)
                    refs[wanted] = _downloaded(wanted.url, staging_file, *span)
                    held.append([_digest(wanted), *span])
                if file.is_full:
                    break
            indexes.finish(file.stream, self._owner, json.dumps(held).encode())
        return refs


def _digest(address: Address) -> str:
    """Returns the name that a staging file lists a download by. Its link may hold a secret."""
    return hashlib.sha256(ascii(tuple(address)).encode()).hexdigest()[:32]


def _downloaded(url: str, staging_file: str, offset: int, length: int, stamp: str) -> Ref:
    return Ref(url, "url", offset, length, stamp=stamp, pack=staging_file)
