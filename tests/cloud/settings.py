"""What `make test-cloud` is to run on. As a program it checks that, with nothing installed."""

import itertools
import os
import re
import shlex
import sys
from typing import NamedTuple

BUCKET, RUNNER = "BEAM_TFREC_TEST_BUCKET", "BEAM_TFREC_TEST_RUNNER"
USAGE = f"""\
make test-cloud tests beam_tfrec on a bucket and a runner of yours, which may cost money.
It runs the storage tests, and one job of 40 tiny images with a second night. It writes only
below a new folder in the bucket, and removes that folder at the end. Name both:

  {BUCKET}  a bucket or a folder in one: gs://..., s3://... or az://...
  {RUNNER}  Beam's flags for the runner

For example:

  export {BUCKET}=gs://BUCKET/scratch
  export {RUNNER}="--runner=DataflowRunner --project=PROJECT --region=REGION"
  make test-cloud

For the bucket alone, give --runner=DirectRunner. Credentials are found as they are for a build.
"""


class Settings(NamedTuple):
    bucket: str
    flags: list[str]

    def flag(self, name):
        """The value that the user gave to one of Beam's flags, or None."""
        words = [part for word in self.flags for part in word.split("=", 1)]
        return dict(itertools.pairwise(words)).get(f"--{name}")

    @property
    def is_dataflow(self):
        return "dataflow" in self.flag("runner").lower()


def read():
    """Returns the settings in the environment, or explains what is wrong and exits."""
    bucket = os.environ.get(BUCKET, "").rstrip("/")
    try:
        settings = Settings(bucket, shlex.split(os.environ.get(RUNNER, "")))
    except ValueError as error:
        _stop(f"{RUNNER} cannot be split into flags: {error}.")
    if not re.match(r"(gs|s3|az)://[^/]", bucket):
        _stop(f"{BUCKET} names no bucket.")
    if not settings.flag("runner"):
        _stop(f"{RUNNER} has no --runner.")
    if settings.is_dataflow and not (settings.flag("temp_location") or bucket).startswith("gs://"):
        # Beam would make a bucket of its own, which nothing here would remove.
        _stop(f"Dataflow needs a folder on GCS. Add --temp_location=gs://... to {RUNNER}.")
    return settings


def _stop(why):
    print(f"{USAGE}\n{why} Nothing was run.", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    read()
