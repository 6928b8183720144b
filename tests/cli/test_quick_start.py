import subprocess
import sys

import pytest

from beam_tfrec.cli import quick_start
from tests.support.data import python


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


def test_a_build_from_a_csv_loads_no_library_that_it_does_not_call(photos, out):
    code = "from beam_tfrec.cli.main import run; run()"
    command = [sys.executable, "-X", "importtime", "-c", code, "build", photos.manifest]
    run = subprocess.run([*command, "--output", out], capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "apache_beam.transforms" in loaded
    # An import that fails is listed too, so a library that Beam tries is known by a part of it.
    assert not loaded & {"pyarrow.lib", "botocore", "google.cloud.storage", "pandas.core"}
    assert not loaded & {"PIL.Image", "cv2"}


def test_what_is_hidden_from_beam_can_be_imported_afterwards():
    code = """
from beam_tfrec.cli import quick_start
quick_start.load_beam()
import pyarrow
print(pyarrow.array([3, 4]).sum())
"""
    assert python(code).split() == ["7"]
