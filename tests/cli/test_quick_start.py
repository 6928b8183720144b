import subprocess
import sys

import pytest

from beam_tfrec.cli import quick_start


@pytest.mark.parametrize(
    ("flags", "suits"),
    [
        ([], True),
        (["--s3_endpoint_url", "http://127.0.0.1:9", "--public_buckets=s3://photos"], True),
        (["--s3_region_name=eu-west-1", "--runner=DataflowRunner"], False),
        (["--temp_location", "gs://bucket/temp"], False),
    ],
)
def test_only_the_flags_of_stores_leave_the_connectors_out(flags, suits):
    assert quick_start.suits(flags) is suits


def test_a_build_from_a_csv_loads_no_connector(photos, out):
    code = "from beam_tfrec.cli.main import run; run()"
    command = [sys.executable, "-X", "importtime", "-c", code, "build", photos.manifest]
    run = subprocess.run([*command, "--output", out], capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "apache_beam.transforms" in loaded
    assert not loaded & {"pyarrow.lib", "botocore", "google.cloud.storage"}
