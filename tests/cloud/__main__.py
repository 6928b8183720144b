"""`make test-cloud`: says what it will create, runs the tests, and removes what they made.

Its arguments go to pytest.
"""

import os
import signal
import subprocess
import sys
import uuid

from beam_tfrec import Error, storage
from beam_tfrec.dataset.upkeep.prune import delete_all
from beam_tfrec.runners.flags import pipeline_options, storage_settings
from tests.cloud import settings as cloud_settings
from tests.support.data import ROOT


def announce(settings, folder, name):
    print(f"This will create:\n  {folder}/, with about 1,200 objects and under 100 MB")
    print(f"  two jobs on {settings.flag('runner')}, named {name}-1 and {name}-2")
    print("It will remove that folder at the end.")
    for flag in ("temp_location", "staging_location"):
        if place := settings.flag(flag):
            print(f"What the runner leaves in {place} is not removed.")
    sys.stdout.flush()


def run_tests(folder):
    # The other tests' conftest.py replaces the user's credentials with dummies.
    words = ["-m", "pytest", "-q", "--noconftest", "-m", "cloud", "tests/cloud/test_services.py"]
    environment = os.environ | {cloud_settings.BUCKET: folder}
    command = [sys.executable, *words, *sys.argv[1:]]
    # In a group of its own, so that it gets one interrupt, from us, and has ended when we tidy.
    with subprocess.Popen(command, cwd=ROOT, env=environment, process_group=0) as tests:
        try:
            return tests.wait()
        except KeyboardInterrupt:
            os.killpg(tests.pid, signal.SIGINT)
            tests.wait()
            return 130


def remove(folder):
    delete_all(made := list(storage.walk(folder)))
    if left := list(storage.walk(folder)):
        sys.exit(f"{left[0]} is still there. Remove {folder}/ yourself.")
    print(f"Removed {folder}/, which held {len(made):,} objects.")


def main():
    settings, name = cloud_settings.read(), f"beam-tfrec-test-{uuid.uuid4().hex[:12]}"
    folder = f"{settings.bucket}/{name}"
    storage.configure(storage_settings(pipeline_options(settings.flags)))
    # Or every test would fail in turn for one missing right.
    storage.children(folder)
    announce(settings, folder, name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if status := run_tests(folder):
            print(f"If a job named {name}-1 or {name}-2 is still running, cancel it.")
        return status
    finally:
        remove(folder)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Error as error:
        sys.exit(f"error: {error}")
