"""Loads Beam without the libraries that a local job never calls, in well under half the time."""

import importlib
import sys
from collections.abc import Callable, Iterable
from types import ModuleType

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
# Beam needs these, so each is loaded when it is first used. Beside it are the names that Beam takes
# from it with `from`. Any other name loads it at once, so a new release can only be slower.
_PUT_OFF = {
    "beartype.door": ["is_subhint"],
    "beartype.roar": ["BeartypeDoorException"],
    "cryptography.fernet": ["Fernet"],
    "fastavro": ["parse_schema", "schemaless_reader", "schemaless_writer"],
    "fastavro.read": ["block_reader"],
    "fastavro.write": ["Writer"],
    "httplib2": [],
    "yaml": [],
}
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
    # To `import`, None means that a module is not installed.
    stand_ins: dict[str, ModuleType | None] = dict.fromkeys(_OPTIONAL)
    stand_ins |= {name: _PutOff(name, taken) for name, taken in _PUT_OFF.items()}
    stand_ins = {name: it for name, it in stand_ins.items() if name not in sys.modules}
    sys.modules.update(stand_ins)  # type: ignore[arg-type]
    try:
        importlib.import_module("beam_tfrec.runners")
    finally:
        _remove(stand_ins)


class _PutOff(ModuleType):
    """Stands for a module, and passes every use on to the real one."""

    def __init__(self, name: str, taken: list[str]) -> None:
        super().__init__(name)
        for attribute in taken:
            # An `except` clause needs a class, and cannot wait for the real one.
            is_error = attribute.endswith("Exception")
            setattr(self, attribute, Exception if is_error else self._caller_of(attribute))

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._real(), name)

    def _caller_of(self, function: str) -> Callable[..., object]:
        return lambda *given, **named: getattr(self._real(), function)(*given, **named)

    def _real(self) -> ModuleType:
        _remove(_PUT_OFF)
        return importlib.import_module(self.__name__)


def _remove(names: Iterable[str]) -> None:
    """Those of the modules that are still stand-ins."""
    for name in names:
        if isinstance(sys.modules.get(name, name), _PutOff | None):
            del sys.modules[name]
