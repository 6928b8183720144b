import errno
import os
import random
import threading

import pytest

from beam_tfrec import storage
from beam_tfrec.errors import WriteError

PIECE = random.Random(0).randbytes(3 << 20)


@pytest.fixture
def syncs_behind(monkeypatch):
    """Calls what the test appends to it, in place of each sync that another thread makes."""
    stand_ins, sync = [], os.fsync

    def either(descriptor):
        is_behind = threading.current_thread() is not threading.main_thread()
        return stand_ins[-1]() if is_behind else sync(descriptor)

    monkeypatch.setattr(os, "fsync", either)
    monkeypatch.setattr(os, "major", lambda _: 8)
    return stand_ins


def test_writing_goes_on_while_the_disk_is_busy(tmp_path, syncs_behind):
    began, written, waits = threading.Event(), threading.Event(), []
    syncs_behind.append(lambda: began.set() or waits.append(written.wait(30)))
    with storage.create(str(tmp_path / "shard")) as file:
        file.writelines([PIECE] * 3)
        assert began.wait(30)
        file.writelines([PIECE] * 3)
        written.set()
    assert waits[0]
    assert (tmp_path / "shard").read_bytes() == PIECE * 6


@pytest.mark.parametrize("pieces", [2, 12])
def test_a_fault_that_only_an_early_sync_sees_fails_the_file(tmp_path, syncs_behind, pieces):
    faults = [OSError(errno.EIO, "Input/output error")]

    def failing_once():
        if faults:
            raise faults.pop()

    syncs_behind.append(failing_once)
    path = str(tmp_path / "shard")
    with pytest.raises(WriteError, match="Input/output error"), storage.create(path) as file:
        file.writelines([PIECE] * pieces)
    assert not list(tmp_path.iterdir())


def test_a_mounted_bucket_is_synced_only_at_the_end(tmp_path, syncs_behind, monkeypatch):
    early = []
    syncs_behind.append(lambda: early.append(1))
    monkeypatch.setattr(os, "major", lambda _: 0)
    storage.write(str(tmp_path / "shard"), PIECE * 4)
    assert not early
    assert (tmp_path / "shard").read_bytes() == PIECE * 4
