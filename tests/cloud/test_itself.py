"""`make test-cloud` itself, with MinIO and Flink on loopback in place of a user's services."""

import os
import signal
import subprocess
import sys
import uuid

import pytest

from tests.cloud.settings import BUCKET, RUNNER
from tests.support.data import ROOT
from tests.support.servers import wait_for

PROGRAM = [sys.executable, "-m", "tests.cloud"]
CAPTURED = {"cwd": ROOT, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}


@pytest.fixture
def folder(minio_server, monkeypatch):
    """The folder that the user names. It has one file of their own."""
    name = uuid.uuid4().hex
    minio_server.client.put_object(Bucket="bucket", Key=f"{name}/theirs", Body=b"keep")
    for variable, value in (minio_server.environment | {BUCKET: f"s3://bucket/{name}"}).items():
        monkeypatch.setenv(variable, value)
    return name


def names_in(server, folder):
    listed = server.client.list_objects_v2(Bucket="bucket", Prefix=f"{folder}/")
    return [it["Key"].removeprefix(f"{folder}/") for it in listed["Contents"]]


@pytest.mark.parametrize(
    ("bucket", "runner", "why"),
    [
        ("", "", "names no bucket"),
        ("/a/disk", "--runner=DirectRunner", "names no bucket"),
        ("s3://bucket", "--parallelism=2", "has no --runner"),
        ("s3://bucket", "--runner DataflowRunner", "needs a folder on GCS"),
    ],
)
def test_without_a_bucket_and_a_runner_it_explains_itself_and_stops(bucket, runner, why):
    command = [sys.executable, "tests/cloud/settings.py"]
    done = subprocess.run(command, env=os.environ | {BUCKET: bucket, RUNNER: runner}, **CAPTURED)
    assert done.returncode == 2
    assert why in done.stdout and "may cost money" in done.stdout


@pytest.mark.flink
def test_it_says_what_it_creates_runs_on_flink_and_leaves_nothing(minio_server, folder):
    environment = os.environ | {RUNNER: os.environ["FLINK_FLAGS"]}
    # `make test-stores` has run the slower storage tests on MinIO already.
    chosen = ["-k", "second_night or one_wins or agree or conditional"]
    done = subprocess.run([*PROGRAM, *chosen], env=environment, timeout=600, **CAPTURED)
    assert done.returncode == 0, done.stdout
    assert done.stdout.startswith(f"This will create:\n  s3://bucket/{folder}/beam-tfrec-test-")
    assert "4 passed" in done.stdout
    assert names_in(minio_server, folder) == ["theirs"]


@pytest.mark.stores
def test_it_leaves_nothing_when_it_is_stopped(minio_server, folder):
    environment = os.environ | {RUNNER: "--runner=DirectRunner"}
    with subprocess.Popen([*PROGRAM, "-k", "longer"], env=environment, **CAPTURED) as program:
        wait_for(lambda: len(names_in(minio_server, folder)) > 1)
        program.send_signal(signal.SIGTERM)
        said = program.communicate(timeout=60)[0]
    assert program.returncode == 130, said
    assert names_in(minio_server, folder) == ["theirs"]
