"""All of Dataflow that can be tried with no service: translation, validation and staging.

Prism runs the staged graph in the place of the service.
"""

import json
import os
import subprocess
import sys
import uuid
import zipfile

import apache_beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.portable_runner import PipelineResult, PortableRunner
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer
from apache_beam.transforms.environments import ExternalEnvironment

from beam_tfrec import RunError, UsageError, build, storage
from beam_tfrec.runners import flags as beam_flags
from beam_tfrec.runners.engine import Engine
from tests.support.data import ROOT, Photos, command, digests, put, stored_digests
from tests.support.data import build as build_here
from tests.support.servers import free_port, serving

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


def stage_a_template(folder, gcs_server, *parameters):
    """Returns the file of the graph that Dataflow would get."""
    flags = [f"--{it}_location={folder}/{it}" for it in ("staging", "temp", "template")]
    flags += [f"--dataflow_endpoint=http://localhost:{gcs_server.server_port}", *parameters]
    (folder / "staging").mkdir(parents=True)
    launcher = [sys.executable, ROOT / "pipelines/dataflow/launcher.py"]
    done = subprocess.run(
        [*launcher, *DATAFLOW, *flags], capture_output=True, text=True, cwd=folder, timeout=90
    )
    assert done.returncode == 0, done.stderr
    return next(folder.rglob("pipeline.pb"))


def test_a_template_stages_with_our_wheel_and_does_not_grow_with_the_rows(tmp_path, gcs_server):
    sizes = []
    for name, rows in (("a", 10), ("b", 1_000_000)):
        storage.write(f"gs://bucket/{name}.csv", b"path\n" + b"x.jpg\n" * rows)
        gcs_server.reset()
        folder = tmp_path / name
        parameters = [f"--manifests=gs://bucket/{name}.csv", "--output=gs://bucket/o"]
        graph = stage_a_template(folder, gcs_server, *parameters)
        assert gcs_server.requests == []
        assert "beam_tfrec-" in (folder / "template").read_text()
        sizes.append(graph.stat().st_size)
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)
    with zipfile.ZipFile(next(folder.rglob("beam_tfrec-*.whl"))) as wheel:
        assert "beam_tfrec/building/write/shard.py" in wheel.namelist()
        (metadata,) = [name for name in wheel.namelist() if name.endswith("METADATA")]
        assert "Requires-Dist: simplejpeg==" in wheel.read(metadata).decode()


@pytest.fixture
def prism():
    """The options that send a job to Prism."""
    port = free_port()
    with serving([os.environ["PRISM"], f"--job_port={port}", "--serve_http=false"], port):
        yield PipelineOptions([f"--job_endpoint=127.0.0.1:{port}"])


def run_with_local_workers(staged, options):
    """Runs a staged graph with new processes in place of its containers, and no other change."""
    graph = beam_runner_api_pb2.Pipeline.FromString(staged.read_bytes())
    address, workers = BeamFnExternalWorkerPoolServicer.start(use_process=True)
    try:
        local = ExternalEnvironment(address).to_runner_api(None)
        for environment in graph.components.environments.values():
            assert environment.urn == common_urns.environments.DOCKER.urn
            environment.urn, environment.payload = local.urn, local.payload
            del environment.dependencies[:]
        # The runner's own `run_pipeline` would rewrite the graph first.
        service = PortableRunner().create_job_service(options)
        result = PipelineResult(service.job_service, *service.submit(graph))
        assert result.wait_until_finish() == "DONE"
    finally:
        workers.stop(1).wait()


@pytest.mark.prism
def test_the_staged_graph_gives_the_shards_of_a_local_build_on_two_nights(
    tmp_path, gcs_server, prism, monkeypatch
):
    photos, root = Photos(tmp_path / "photos", 40), f"gs://bucket/{uuid.uuid4().hex}"
    options = {"num_shards": 3, "splits": "train=0.7,test=0.3", "resize": "shorter:8"}
    words = " ".join(f"--{name}={value}" for name, value in options.items())
    parameters = [f"--manifests={root}/manifest.csv", f"--output={root}/out", f"--options={words}"]
    staged = stage_a_template(tmp_path / "job", gcs_server, *parameters)
    # The workers import the package from the wheel that was staged for them.
    monkeypatch.setenv("PYTHONPATH", str(next(staged.parent.glob("beam_tfrec-*.whl"))))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    new_rows = photos.rows
    for version in ("v000001", "v000002"):
        for name in (photos.manifest.name, *(row["path"] for row in new_rows)):
            storage.write(f"{root}/{name}", (photos.folder / name).read_bytes())
        run_with_local_workers(staged, prism)
        report = json.loads(storage.read(f"{root}/out/_work/report.json"))
        assert (report["status"], report["decoded"]) == ("published", len(new_rows))
        assert storage.read(f"{root}/out/CURRENT").decode() == f"{version}\n"
        build_here(photos.manifest, tmp_path / version, **options)
        assert stored_digests(f"{root}/out") == digests(tmp_path / version)
        new_rows = [photos.add()]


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
