"""Local workers that die, and builds that are stopped."""

import base64
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from apache_beam.internal import pickler

import beam_tfrec
from beam_tfrec import events
from beam_tfrec.runners import engine, pool, scratch
from tests.support.data import COMMAND, Photos, build, command, digests, put, python
from tests.support.servers import wait_for

TRANSFORMS = """
import ctypes, pathlib, time

def _is_due(row):
    '''True from the 40th call on: past the sampled rows and the first shards.'''
    calls = pathlib.Path(row["path"]).parents[1] / "calls"
    with open(calls, "a") as file:
        file.write(".")
    return calls.stat().st_size >= 40, calls.with_name("marker")

def crash_once(row):
    is_due, marker = _is_due(row)
    if is_due and not marker.exists():
        marker.touch()
        ctypes.string_at(0)
    return row

def crash_always(row):
    return ctypes.string_at(0) if _is_due(row)[0] else row

def stall_once(row):
    is_due, marker = _is_due(row)
    if is_due and not marker.with_name("go").exists():
        marker.touch()
        time.sleep(600)
    return row
"""


@pytest.fixture
def photos(tmp_path):
    return Photos(tmp_path / "photos", 60)


def arguments(photos, out, function):
    module = put(photos.folder / "mine.py", TRANSFORMS)
    return [
        "build",
        photos.manifest,
        "--output",
        out,
        "--num-shards=10",
        "--workers=2",
        "--json",
        f"--transform={module}:{function}",
        "--code-version=1",
    ]


def assert_is_clean(photos, out):
    build(photos.manifest, out.with_name("clean"), num_shards=10)
    assert digests(out) == digests(out.with_name("clean"))


def test_a_dead_workers_shard_is_tried_again(photos, out):
    done = command(*arguments(photos, out, "crash_once"))
    assert done.returncode == 0, done.stderr
    assert "A worker died (SIGSEGV) while writing shard train-000" in done.stderr
    assert json.loads(done.stdout)["decoded"] == 60
    assert_is_clean(photos, out)


def test_a_shard_that_keeps_killing_workers_is_named(photos, out):
    done = command(*arguments(photos, out, "crash_always"))
    assert done.returncode == 3
    assert "while writing shard train-000" in json.loads(done.stdout)["error"]
    assert "Traceback" not in done.stderr
    assert not (out / "CURRENT").exists()


def heed_ctrl_c():
    """Tests that a shell runs in the background would pass on its ignoring of SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def stalled(photos, out):
    words = [*COMMAND, *map(str, arguments(photos, out, "stall_once"))]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    (temporary := out.with_name("tmp")).mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    with psutil.Popen(words, preexec_fn=heed_ctrl_c, env=environment, **pipes) as process:
        try:
            wait_for((photos.folder / "marker").exists)
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_build_leaves_no_process_and_resumes(photos, out, signum):
    with stalled(photos, out) as process:
        workers = process.children(recursive=True)
        assert len(workers) == 3, "two workers, and the process that forks them"
        assert os.listdir(out.with_name("tmp"))
        process.send_signal(signum)
        _, stderr = process.communicate(timeout=20)
        wait_for(lambda: all(map(has_ended, workers)), 10)
    assert os.listdir(out.with_name("tmp")) == []
    assert "Traceback" not in stderr
    assert process.returncode == (-9 if signum == signal.SIGKILL else 128 + signum)
    (photos.folder / "go").touch()
    report = json.loads(command(*arguments(photos, out, "stall_once")).stdout)
    assert report["status"] == "published"
    assert report["reused"] >= 12
    assert_is_clean(photos, out)


def test_what_a_launcher_killed_with_its_workers_leaves_goes_at_the_next_start(
    photos, out, monkeypatch
):
    temporary = out.with_name("tmp")
    with stalled(photos, out) as process:
        monkeypatch.setattr("tempfile.tempdir", str(temporary))
        in_use = set(os.listdir(temporary))
        with scratch.scratch_folder():
            assert in_use < set(os.listdir(temporary))
        everyone = [*process.children(recursive=True), process]
        process.suspend()
        for one in everyone:
            one.kill()
        wait_for(lambda: all(map(has_ended, everyone)))
    assert set(os.listdir(temporary)) == in_use != set()
    put(temporary / "beam-tfrec-mine/notes", "")
    with scratch.scratch_folder():
        pass
    assert os.listdir(temporary) == ["beam-tfrec-mine"]


def test_away_from_linux_workers_are_started_and_not_forked(photos, out, monkeypatch):
    monkeypatch.setattr(engine, "owns_process", True)
    monkeypatch.setattr(pool, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("forked"))
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda words, **rest: started.append(words[0]) or start(words, **rest)
    )
    beam_tfrec.build(photos.manifest, out, num_shards=10, workers=2)
    assert started.count(sys.executable) == 2
    assert_is_clean(photos, out)


def test_no_more_workers_start_than_the_job_can_use(photos, out, monkeypatch):
    started, start = [], pool.Pool._start
    monkeypatch.setattr(pool.Pool, "_start", lambda self: started.append(1) or start(self))
    beam_tfrec.build(photos.manifest, out, num_shards=2, workers=32)
    assert 1 <= len(started) <= 4


def test_a_build_ends_with_an_error_if_the_process_that_forks_workers_dies(photos, out):
    with stalled(photos, out) as process:
        (forker,), everyone = process.children(), process.children(recursive=True)
        forker.kill()
        stdout, stderr = process.communicate(timeout=30)
        wait_for(lambda: all(map(has_ended, everyone)), 10)
    assert process.returncode == 3
    assert "No worker can be started" in json.loads(stdout)["error"]
    assert "Traceback" not in stderr


def test_a_users_program_keeps_beams_own_pickles_while_it_builds(photos, out):
    """Another of its threads may be submitting a job to workers that are not ours."""
    seen = set()
    with events.listening(lambda _: seen.add(base64.b64decode(pickler.dumps(0))[:3])):
        beam_tfrec.build(photos.manifest, out, workers=1)
    assert seen == {b"BZh"}


def test_a_running_build_opens_no_port_and_keeps_a_second_one_out(photos, out):
    with stalled(photos, out) as process:
        everyone = [process, *process.children(recursive=True)]
        assert [it.net_connections("inet") for it in everyone] == [[]] * 4
        second = command("build", photos.manifest, "--output", out)
    assert second.returncode == 3
    assert f"Another build is running in {out}" in second.stderr


def test_private_parts_of_beam_are_loaded_only_for_local_workers():
    code = "import sys, beam_tfrec.launcher, beam_tfrec.transforms.job; print(*sys.modules)"
    loaded = python(code).split()
    assert "beam_tfrec.runners.engine" in loaded
    assert "beam_tfrec.runners.internals" not in loaded
