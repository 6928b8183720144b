"""A disk that can fail any call, lose the answer to a write, and forget what was never synced.

What has been synced is noted in files beside the dataset, so the notes outlive a killed process.
"""

import errno
import itertools
import json
import os
import stat
from contextlib import suppress
from pathlib import Path

KILLED = 77
WRITES = ("fsync", "replace", "link", "unlink", "mkdir")
READS = ("pread", "scandir")
_real = {name: getattr(os, name) for name in (*WRITES, *READS)}


class Disk:
    first_backoff_seconds = 0

    def __init__(self, root, notes):
        """Only what lies below `root` can be forgotten."""
        self.root, self._notes = root, notes
        notes.mkdir()

    def attach(self, fault=None, at=0):
        """For the rest of this process. The call numbered `at` meets the fault."""
        calls = itertools.count()

        def guarded(name):
            def call(*arguments, **options):
                is_elsewhere = name == "mkdir" and not str(arguments[0]).startswith(str(self.root))
                is_due = fault and not is_elsewhere and next(calls) == at
                if is_due and fault == "kill":
                    os._exit(KILLED)
                if is_due and fault == "failed call":
                    raise OSError(errno.EIO, "Simulated fault")
                result = (
                    self._sync(*arguments)
                    if name == "fsync"
                    else _real[name](*arguments, **options)
                )
                if is_due:
                    raise OSError(errno.EIO, "Simulated fault")
                return result

            return call

        for name in _real:
            setattr(os, name, guarded(name))

    def files(self):
        """Each file's path and content."""
        return ((str(it), it.read_bytes()) for it in self.root.rglob("*") if it.is_file())

    def _sync(self, descriptor):
        found = os.fstat(descriptor)
        path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        if stat.S_ISDIR(found.st_mode):
            self._note_names(path)
        else:
            self._note_content(path)

    def _note_content(self, file):
        with suppress(FileExistsError, FileNotFoundError):
            _real["link"](file, self._notes / f"{file.stat().st_ino}.synced")

    def _note_names(self, folder):
        names = {}
        for name, inode in _names_in(folder).items():
            # The link keeps the content, and keeps the inode's number from being used again.
            with suppress(FileNotFoundError):
                with suppress(FileExistsError):
                    inode and _real["link"](folder / name, self._notes / f"{inode}.file")
                names[name] = inode
        with open(self._notes / "folders", "a") as log:
            log.write(json.dumps([str(folder), names]) + "\n")

    def lose_power(self, chance):
        """Each change that was not synced is kept or lost, whatever became of the others."""
        log = self._notes / "folders"
        synced = dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}
        for folder, _, _ in os.walk(self.root):
            folder, before = Path(folder), synced.get(folder, {})
            now = _names_in(folder)
            for name in sorted(now.keys() | before.keys()):
                was, has = before.get(name), now.get(name)
                if was != has and 0 not in (was, has) and chance.random() < 0.5:
                    (folder / name).unlink(missing_ok=True)
                    if was:
                        os.link(self._notes / f"{was}.file", folder / name)
            for name, inode in _names_in(folder).items():
                if inode and not (self._notes / f"{inode}.synced").exists():
                    os.truncate(folder / name, (folder / name).stat().st_size // 2)
                    self._note_content(folder / name)
            self._note_names(folder)


def _names_in(folder):
    """The inode of each file, and 0 for a folder. Symbolic links are only a convenience."""
    with _real["scandir"](folder) as entries:
        return {it.name: 0 if it.is_dir() else it.inode() for it in entries if not it.is_symlink()}
