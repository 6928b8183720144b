"""What a cluster is sent, and asked for, when a job runs users' code."""

import sys
import zipfile

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions

from beam_tfrec.runners import wheel
from beam_tfrec.transforms import ReadManifest, WriteDataset
from tests.support.data import put

HANDLER = """
from apache_beam.ml.inference.base import ModelHandler


class Handler(ModelHandler):
    def get_resource_hints(self):
        return {"accelerator": "type:nvidia-l4;count:1"}


handler = Handler()


def lazily(rows):
    import torch
"""


def graph(**options):
    """It is only constructed, so no job server is asked."""
    flags = ["--runner=PortableRunner", "--job_endpoint=localhost:1", "--environment_type=DOCKER"]
    p = beam.Pipeline(options=PipelineOptions(flags))
    p | ReadManifest("s3://bucket/m.csv", **options) | WriteDataset("s3://bucket/out")
    return p


def test_only_the_steps_that_run_the_model_ask_for_its_gpu(tmp_path):
    p = graph(batch_transform=f"{put(tmp_path / 'own.py', HANDLER)}:handler", code_version="1")
    parts = p.to_runner_api().components
    hinted = {
        step.unique_name.rpartition("/")[2]
        for step in parts.transforms.values()
        if step.environment_id and parts.environments[step.environment_id].resource_hints
    }
    assert hinted == {"MakeRecords", "CheckCodeVersion"}


@pytest.mark.parametrize("has_code", [False, True])
def test_workers_install_pytorch_only_for_code_that_imports_it(tmp_path, monkeypatch, has_code):
    monkeypatch.setattr(wheel, "_is_installed", lambda name: name == "torch")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    wheel._wheel.cache_clear()
    options = {"batch_transform": f"{put(tmp_path / 'own.py', HANDLER)}:lazily"} if has_code else {}
    (path,) = graph(**options).options.view_as(SetupOptions).extra_packages
    wheel._wheel.cache_clear()
    with zipfile.ZipFile(path) as archive:
        (metadata,) = [name for name in archive.namelist() if name.endswith("METADATA")]
        assert (b"Requires-Dist: torch" in archive.read(metadata)) == has_code
