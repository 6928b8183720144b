"""A release of Beam that has changed its private parts must cost speed, and nothing else."""

import json
import subprocess
import sys

import pytest

from beam_tfrec.limits import TESTED_BEAM_RELEASES
from tests.support.data import build, digests, python

NEW_RELEASE = """
import apache_beam
from apache_beam.runners.portability.fn_api_runner import worker_handlers as handlers
apache_beam.__version__ = "2.999.0"
{change}
from beam_tfrec.cli.main import run
run()
"""

CHANGES = {
    "nothing": "",
    "a name is gone": "del handlers.WorkerHandler.register_environment",
    "a method is gone": "del handlers.WorkerHandlerManager.get_process_bundle_descriptor",
    "a worker needs more": """
kind = handlers.EmbeddedWorkerHandler
make, push = kind.__init__, kind.push
kind.__init__ = lambda self, *given: setattr(self, "manager", given[-1]) or make(self, *given)
kind.push = lambda self, request: self.manager.state_servicer and push(self, request)
""",
    "elements are lost in silence": """
from beam_tfrec.runners import internals
internals._drain = lambda channel, instruction: []
""",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_beam_builds_the_same_in_one_process(photos, out, change):
    code = NEW_RELEASE.format(change=CHANGES[change])
    words = ["build", photos.manifest, "--output", out, "--num-shards=2", "--workers=1", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, text=True, timeout=120
    )
    assert json.loads(done.stdout)["status"] == "published", done.stderr
    assert (f'pip install "apache-beam=={TESTED_BEAM_RELEASES[-1]}.*"' in done.stderr) == (
        change != "nothing"
    )
    build(photos.manifest, out.with_name("clean"), num_shards=2)
    assert digests(out) == digests(out.with_name("clean"))


def test_private_parts_are_loaded_only_for_local_workers():
    code = "import sys, beam_tfrec.launcher, beam_tfrec.transforms.job; print(*sys.modules)"
    loaded = python(code).split()
    assert "beam_tfrec.runners.engine" in loaded
    assert "beam_tfrec.runners.internals" not in loaded
