"""Loads Beam without the optional libraries that a local job never calls."""

import importlib
import sys
from collections.abc import Iterable

# Beam treats each of these as optional. A local job of ours uses none, and reaches stores itself.
_OPTIONAL = (
    "absl",
    "apitools",
    "bson",
    "dill",
    "google.cloud.dataflow",
    "pandas",
    "pyarrow",
    "pyarrow_hotfix",
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.gcsfilesystem",
    "apache_beam.io.hadoopfilesystem",
)
_STORE_FLAGS = (
    "--s3_",
    "--azure_",
    "--blob_service_endpoint",
    "--gcs_billing_project",
    "--public_buckets",
    "--requester_pays_buckets",
)


def suits(beam_flags: Iterable[str]) -> bool:
    """Any flag but a store's may choose a runner that needs the connectors."""
    return all(word.startswith(_STORE_FLAGS) for word in beam_flags if word.startswith("-"))


def load_beam() -> None:
    """Only for a process that is ours alone, since `beam.io` then lacks the connectors' names."""
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    # To `import`, None means that a module is not installed.
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("beam_tfrec.runners")
    finally:
        for name in hidden:
            del sys.modules[name]
