"""The folder of an export. Files get their names only once all are checked; export.json is last."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import NamedTuple

import msgspec

from beam_tfrec import events, storage
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock, is_held
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Shard, Version
from beam_tfrec.errors import RunError, UsageError, quoted
from beam_tfrec.exporting import FORMATS
from beam_tfrec.exporting.report import ExportedFile, ExportReport
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.records.files import Digest, digest_of
from beam_tfrec.records.files import payloads as shard_payloads
from beam_tfrec.storage import paths

REPORT = "export.json"
_UNFINISHED = ".unfinished"
_CLAIMED = f"{_UNFINISHED}/claimed"
"""A file that lists the folder's files while they are being replaced, when no export.json can."""
_EARLIER = f"{_UNFINISHED}/earlier"
"""Links to the export that is being replaced, so that a full disk cannot lose both."""
_DIGESTS = "side_digests"


class Staged(NamedTuple):
    """A file that is written and checked but not yet in its place, with any warnings about it."""

    file: ExportedFile
    warnings: list[str]


@dataclass(frozen=True)
class Export:
    """One export of a version to a folder. Each of its steps is safe to repeat."""

    version: Version
    format: str
    folder: str
    run: str

    def check(self) -> None:
        """Raises UsageError for what can be known to fail before the job starts."""
        FORMATS[self.format](self.version.metadata)
        if storage.stat(self.folder):
            raise UsageError(f"--output {self.folder} is a file. Give a folder.")
        if f"{self.folder}/".startswith(f"{self.version.folder}/"):
            raise UsageError(f"--output {self.folder} is inside the version, which never changes.")
        if others := sorted(self._visible() - self._exported() - {REPORT}):
            raise UsageError(
                f"--output {self.folder} holds {quoted(others[0])}, which is not part of an "
                "earlier export. Give a new or empty folder."
            )

    def begin(self) -> None:
        """Takes the folder, until `tidy`."""
        try:
            Lock.take(self._lock.root, LauncherProcess.here(), self.run)
        except RunError as error:
            if not is_held(self._lock.root):
                raise
            raise RunError(
                f"Another export is writing to {self.folder}. Try again later."
            ) from error
        self._restore()
        if edited := self._edited():
            raise UsageError(
                f"{self._path(edited)} has been changed since it was exported, and would be "
                "replaced. Move it away, or give another folder."
            )

    @property
    def _lock(self) -> Lock:
        return Lock(self._path(_UNFINISHED), self.run, True)

    def _edited(self) -> str | None:
        """The name of a file that was changed since its export, such as the README, or None."""
        if not (report := self.load_report()):
            return None
        digests = json.loads(self._read(REPORT)).get(_DIGESTS, {})
        for name in self._visible().intersection(report.side_files):
            if str(Digest(self._read(name))) != digests.get(name):
                return name
        stats = storage.stats_in(self.folder)
        return next(
            (
                file.name
                for file in report.files
                if file.name in stats and stats[file.name].size != file.size
            ),
            None,
        )

    def stage(self, split: str, shard: Shard) -> Staged:
        name = self._name(shard)
        self._lock.confirm()
        events.emit(events.Activity(f"exporting {name}"))
        format = FORMATS[self.format](self.version.metadata)
        if shard != (first := self.version.metadata.splits[split].shards[0]):
            format.follow(self._name(first))
        payloads = _counted(
            shard_payloads(self.version.path(shard.file), shard.records, shard.digest)
        )
        with storage.create(self._staged(name)) as scratch:
            # The formats' libraries write to a path. It is ours until the block ends.
            written = _digest(format.write(payloads, scratch.name))
            if str(_digest(format.read(scratch.name))) != str(written):
                raise RunError(f"{name} does not read back as it was written. Export again.")
            digest = digest_of(paths.absolute(scratch.name))
        file = ExportedFile(
            name=name, split=split, records=shard.records, size=digest.size, digest=str(digest)
        )
        self._check_stored(self._staged(name), file)
        return Staged(file, sorted(format.warnings))

    def finish(self, staged: Iterable[Staged]) -> None:
        report, side_files = self._report(staged)
        # With no path in it, the file is the same wherever the folder lies.
        facts = {name: value for name, value in asdict(report).items() if name != "path"}
        facts[_DIGESTS] = {name: str(Digest(data)) for name, data in side_files.items()}
        described = json.dumps(facts, indent=1).encode() + b"\n"
        is_staged = all(storage.stat(self._staged(file.name)) for file in report.files)
        if not is_staged and self._read(REPORT) == described:
            return
        names = {*(file.name for file in report.files), *side_files}
        self._lock.confirm()
        earlier = self._exported()
        if not paths.scheme(self.folder) and storage.stat(self._path(REPORT)):
            for name in (*earlier, REPORT):
                storage.clone(self._path(name), self._path(f"{_EARLIER}/{name}"))
        storage.write(self._path(_CLAIMED), json.dumps(sorted(earlier | names)).encode())
        storage.withdraw(self._path(REPORT))
        for name in earlier:
            storage.delete(self._path(name))
        list(fetch_ahead(self._place, report.files))
        for name, data in side_files.items():
            storage.write(self._path(name), data)
        storage.write(self._path(REPORT), described)
        with suppress(RunError):
            self.tidy()

    def tidy(self) -> None:
        """Leaves a finished export, this one or an earlier, or else no file that was exported."""
        if is_held(self._lock.root) and not self._lock.is_ours():
            return
        try:
            self._restore()
        except OSError as error:
            self._lock.release()
            raise RunError(f"Could not put back the earlier export: {error}.") from error
        if not storage.stat(self._path(REPORT)):
            for name in self._exported():
                storage.delete(self._path(name))
        for child in storage.children(self.folder):
            if layout.scratch_target(child.name):
                storage.delete(self._path(child.name))
        # The report goes first, since it says that the earlier export is whole.
        storage.delete(self._path(f"{_EARLIER}/{REPORT}"))
        for path in list(storage.walk(self._path(_UNFINISHED))):
            storage.delete(path)
        storage.remove_empty_folders(self._path(_UNFINISHED))

    def _restore(self) -> None:
        """Puts back an export whose replacement did not finish. Renaming takes no room."""
        kept = self._path(_EARLIER)
        if storage.stat(self._path(REPORT)) or not (text := self._read(f"{_EARLIER}/{REPORT}")):
            return
        report = msgspec.convert(json.loads(text), ExportReport)
        for name in self._exported() - {*(file.name for file in report.files), *report.side_files}:
            storage.delete(self._path(name))
        for name in sorted(os.listdir(kept), key=REPORT.__eq__):
            os.replace(os.path.join(kept, name), self._path(name))

    def load_report(self) -> ExportReport | None:
        try:
            return msgspec.convert(json.loads(self._read(REPORT)), ExportReport)
        except (ValueError, msgspec.ValidationError):
            if storage.stat(self._path(REPORT)):
                raise UsageError(
                    f"{self._path(REPORT)} was not written by an export. Give another folder."
                ) from None
            return None

    def _report(self, staged: Iterable[Staged]) -> tuple[ExportReport, dict[str, bytes]]:
        metadata, by_name = self.version.metadata, {result.file.name: result for result in staged}
        names = {
            name: list(map(self._name, split.shards)) for name, split in metadata.splits.items()
        }
        expected = [name for listed in names.values() for name in listed]
        if lost := set(expected) - by_name.keys():
            raise RunError(f"The runner lost {min(lost)}. Export again.")
        files = [by_name[name].file for name in expected]
        side_files = FORMATS[self.format](metadata).side_files(names)
        report = ExportReport(
            format=self.format,
            version=metadata.version,
            records=sum(file.records for file in files),
            bytes=sum(file.size for file in files),
            splits={name: split.records for name, split in metadata.splits.items()},
            classes=metadata.classes,
            files=files,
            side_files=list(side_files),
            warnings=sorted(
                {warning for result in by_name.values() for warning in result.warnings}
            ),
        )
        return report, side_files

    def _place(self, file: ExportedFile) -> None:
        storage.clone(self._staged(file.name), self._path(file.name))

    def _check_stored(self, path: str, file: ExportedFile) -> None:
        if str(found := digest_of(path)) != file.digest:
            raise RunError(f"{path}: expected {file.digest}, found {found}. Export again.")

    def _exported(self) -> set[str]:
        """The files here that an export wrote. A list can name no file outside the folder."""
        names = set(json.loads(self._read(_CLAIMED) or b"[]"))
        if report := self.load_report():
            names |= {*(file.name for file in report.files), *report.side_files}
        return names & self._visible()

    def _visible(self) -> set[str]:
        return {
            child.name for child in storage.children(self.folder) if not child.name.startswith(".")
        }

    def _name(self, shard: Shard) -> str:
        return shard.file.partition(".")[0] + FORMATS[self.format].suffix

    def _staged(self, name: str) -> str:
        return self._path(f"{_UNFINISHED}/{self.run}-{name.partition('.')[0]}")

    def _path(self, name: str) -> str:
        return paths.join(self.folder, name)

    def _read(self, name: str) -> bytes:
        try:
            return storage.read(self._path(name))
        except FileNotFoundError:
            return b""


def _counted(payloads: Iterable[bytes]) -> Iterator[bytes]:
    with events.Meter() as meter:
        for payload in payloads:
            yield payload
            meter.advance()


def _digest(pieces: Iterable[bytes]) -> Digest:
    digest = Digest()
    for piece in pieces:
        digest.update(piece)
    return digest
