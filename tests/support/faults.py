"""Fails, or stops the process, at each write, link, rename and sync of a command in turn.

Run as a program, because it forks: python -m tests.support.faults MODE SCENE FOLDER
"""

import builtins
import errno
import functools
import io
import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

from beam_tfrec import DataError, RunError, open_dataset, rollback
from beam_tfrec.dataset.check.checks import FileCheck
from beam_tfrec.dataset.check.validation import check, plan, summarise, with_whole_versions
from beam_tfrec.storage import files, retry
from beam_tfrec.storage.write_behind import WrittenBehind
from tests.support.data import IN_PROCESS, Photos, build, current, digests

STOPPED, FAILED = 77, 78


def inject(mode, at, root):
    """From the operation numbered `at`, the process is dead or the disk is full."""
    counter = itertools.count()

    def tick():
        if next(counter) >= at:
            if mode == "stop":
                os._exit(STOPPED)
            raise OSError(errno.ENOSPC, "No space left on device")

    def guarded(operation):
        return lambda *arguments: tick() or operation(*arguments)

    class Faulty(WrittenBehind):
        def write(self, data):
            half = super().write(data[: len(data) // 2])
            tick()
            return half + super().write(data[half:])

    def faulty_open(path, mode="r", *arguments, **options):
        if mode == "wb" and str(path).startswith(str(root)):
            return io.BufferedWriter(Faulty(path), 1 << 18)
        return plain_open(path, mode, *arguments, **options)

    plain_open, builtins.open = builtins.open, faulty_open
    files.WrittenBehind = Faulty
    os.fsync, os.replace, os.link = map(guarded, (os.fsync, os.replace, os.link))
    return counter


def attempt(mode, at, out, action):
    """The child's exit status: 0 if the action ended before the fault was due."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    status = 1
    try:
        counter = inject(mode, at, out)
        action()
        status = 0 if next(counter) <= at else FAILED
    except RunError as error:
        status = FAILED if "No space left" in str(error) else 1
    finally:
        os._exit(status)


def after_each_fault(mode, old, out, action, versions):
    """Yields which of `versions` is published. It is whole, and never goes back to the first."""
    seen = []
    for at in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(old, out, symlinks=True)
        status = attempt(mode, at, out, action)
        assert status in (0, STOPPED if mode == "stop" else FAILED), (at, status)
        checks = (it if isinstance(it, FileCheck) else check(it) for it in plan([str(out)]))
        assert summarise(with_whole_versions(checks)).ok, at
        seen.append(versions.index(digests(out)))
        yield seen[-1]
        assert digests(out) == versions[1], at
        assert os.readlink(out / "latest") == current(out).name, at
        if status == 0:
            break
    assert seen == sorted(seen)
    print(seen.count(0), seen.count(1))


def night(mode, folder, **options):
    photos, out = Photos(folder / "photos", 0), folder / "out"
    for _ in range(4):
        photos.add(day=1)
    build(photos.manifest, folder / "old", **options)
    photos.add(day=2)
    action = functools.partial(build, photos.manifest, out, **options)
    build(photos.manifest, folder / "clean", **options)
    versions = [digests(folder / "old"), digests(folder / "clean")]
    for published in after_each_fault(mode, folder / "old", out, action, versions):
        assert len(list(open_dataset(out).split("train"))) == 4 + published
        had_finished = any((out / "_work/shards").glob("*.receipt"))
        assert action().decoded == (0 if had_finished or published else 1)


def going_back(mode, folder):
    photos, old, out = Photos(folder / "photos", 4), folder / "old", folder / "out"
    build(photos.manifest, old)
    good = digests(old)
    photos.add()
    build(photos.manifest, old)
    action = functools.partial(rollback, out, 1, pipeline_options=IN_PROCESS)
    for _ in after_each_fault(mode, old, out, action, [digests(old), good]):
        action()
        with pytest.raises(DataError, match="rolled back"):
            build(photos.manifest, out)


SCENES = {
    "night": functools.partial(night, num_shards=1),
    "partitions": functools.partial(night, partition_by="day", recheck="changed"),
    "rollback": going_back,
}

if __name__ == "__main__":
    retry.FIRST_BACKOFF_SECONDS = 0
    SCENES[sys.argv[2]](sys.argv[1], Path(sys.argv[3]))
