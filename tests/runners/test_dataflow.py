"""All of Dataflow that can be tried with no service: translation, validation and staging."""

import json
import os
import subprocess
import sys
import zipfile

import apache_beam
import pytest

from beam_tfrec import RunError, UsageError, build
from beam_tfrec.runners import flags as beam_flags
from beam_tfrec.runners.engine import Engine
from tests.support.data import ROOT, command, put
from tests.support.data import build as build_here

DATAFLOW = ["--runner=DataflowRunner", "--project=demo", "--region=us-central1", "--no_auth"]


@pytest.fixture(autouse=True)
def _only_the_emulator(gcs_server):
    gcs_server.reset()


def test_the_job_passes_translation_and_option_validation():
    words = [
        "build",
        "gs://bucket/m.csv",
        "--output=gs://bucket/out",
        *DATAFLOW,
        "--dry_run=True",
        "--json",
    ]
    done = command(
        *words,
        "--temp_location=gs://bucket/temp",
        "--num_shards=4",
        "--splits=a=0.5,b=0.5",
        "--split_by=p",
    )
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "dry-run"), done.stderr
    done = command(*words, "--temp_location=gs://bucket/temp", "--job_name=Not Valid")
    assert done.returncode == 2
    assert "job_name" in done.stderr


def test_a_template_stages_with_our_wheel_and_does_not_grow_with_the_rows(tmp_path, gcs_server):
    from beam_tfrec import storage

    sizes = []
    for name, rows in (("a", 10), ("b", 1_000_000)):
        storage.write(f"gs://bucket/{name}.csv", b"path\n" + b"x.jpg\n" * rows)
        gcs_server.reset()
        folder = tmp_path / name
        flags = [f"--{it}_location={folder}/{it}" for it in ("staging", "temp", "template")]
        flags += [
            f"--dataflow_endpoint=http://localhost:{gcs_server.server_port}",
            f"--manifests=gs://bucket/{name}.csv",
            "--output=gs://bucket/o",
        ]
        (folder / "staging").mkdir(parents=True)
        launcher = [sys.executable, ROOT / "pipelines/dataflow/launcher.py"]
        done = subprocess.run(
            [*launcher, *DATAFLOW, *flags], capture_output=True, text=True, cwd=tmp_path, timeout=90
        )
        assert done.returncode == 0, done.stderr
        assert gcs_server.requests == []
        assert "beam_tfrec-" in (folder / "template").read_text()
        sizes.append(next(folder.rglob("pipeline.pb")).stat().st_size)
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)
    with zipfile.ZipFile(next(folder.rglob("beam_tfrec-*.whl"))) as wheel:
        assert "beam_tfrec/building/write/shard.py" in wheel.namelist()
        (metadata,) = [name for name in wheel.namelist() if name.endswith("METADATA")]
        assert "Requires-Dist: simplejpeg==" in wheel.read(metadata).decode()


def test_what_cannot_work_is_refused_at_launch(photos):
    with pytest.raises(UsageError, match="is a local path, which Dataflow's workers cannot see"):
        build(photos.manifest, "gs://bucket/out", pipeline_options=DATAFLOW)
    with pytest.raises(UsageError, match="--num_workers"):
        build("gs://bucket/m.csv", "gs://bucket/out", workers=2, pipeline_options=DATAFLOW)
    with pytest.raises(UsageError, match="DaskRunner"):
        build(photos.manifest, "out", pipeline_options={"runner": "DaskRunner"})


@pytest.mark.parametrize(
    ("flags", "is_warned"),
    [
        (["--no_use_public_ips"], True),
        (["--no_use_public_ips", "--sdk_container_image=registry.example/image:1"], False),
        ([], False),
    ],
)
def test_private_workers_without_an_image_are_warned_of(flags, is_warned):
    warnings = Engine(beam_flags.pipeline_options(DATAFLOW + flags), None).check_network()
    assert ["package index" in text for text in warnings] == [True] * is_warned
    assert all(f"BEAM_VERSION={apache_beam.__version__} " in text for text in warnings)


@pytest.mark.parametrize("account", ["", "builder@demo.example"])
def test_the_launch_script_builds_for_the_workers_and_passes_their_identity(tmp_path, account):
    for tool in ("docker", "gcloud"):
        put(tmp_path / tool, f'#!/bin/sh\necho {tool} "$@"\n').chmod(0o755)
    settings = {"PROJECT": "p", "REGION": "r", "BUCKET": "gs://b", "IMAGE": "i"}
    settings |= dict.fromkeys(["SERVICE_ACCOUNT", "SUBNETWORK", "PRIVATE_IPS"], account)
    lines = subprocess.check_output(
        [ROOT / "pipelines/dataflow/launch.sh", "gs://b/m.csv", "gs://b/out"],
        env=settings | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    ).splitlines()
    assert sum(it.startswith("docker build --platform linux/amd64 ") for it in lines) == 2
    identity = f"--service-account-email {account} --subnetwork {account} --disable-public-ips "
    assert f"json {identity if account else ''}--temp-location" in lines[-1]


def test_success_is_not_reported_unless_the_version_can_be_seen(photos, out, monkeypatch):
    """As when the workers wrote to a disk of their own. An earlier report must not be believed."""
    build_here(photos.manifest, out)
    monkeypatch.setattr(Engine, "run", lambda *_: None)
    with pytest.raises(RunError, match="no version that it published can be seen"):
        build_here(photos.manifest, out)
