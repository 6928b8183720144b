"""Sends this very package to remote workers, as a wheel made from the files that are running."""

import atexit
import base64
import functools
import hashlib
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

from apache_beam.options.pipeline_options import (
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    WorkerOptions,
)

from beam_tfrec.runners.flags import runner_kind
from beam_tfrec.runners.scratch import scratch_folder

_NAME = "beam_tfrec"
_NOT_FOR_WORKERS = ("apache-beam", "tensorflow")


def has_own_workers(options: PipelineOptions) -> bool:
    """Whether the workers are elsewhere than in or beside this process."""
    environment = options.view_as(PortableOptions).environment_type
    return runner_kind(options) != "local" and environment != "LOOPBACK"


def ship(options: PipelineOptions, pins: Mapping[str, str], with_torch: bool = False) -> None:
    """An image of the user's own is taken to have the package already.

    PyTorch takes gigabytes on each worker, and is of use there only to users' code.
    """
    record_spec = options.view_as(SetupOptions)
    if not has_own_workers(options) or options.view_as(WorkerOptions).sdk_container_image:
        return
    packages = list(record_spec.extra_packages or [])
    if with_torch and (plain := _wheel(tuple(pins.items()), False)) in packages:
        packages.remove(plain)
    if not any(Path(package).name.startswith(_NAME) for package in packages):
        record_spec.extra_packages = [*packages, _wheel(tuple(pins.items()), with_torch)]


@functools.cache
def _wheel(pins: tuple[tuple[str, str], ...], with_torch: bool) -> str:
    kept = ExitStack()
    atexit.register(kept.close)
    folder = Path(kept.enter_context(scratch_folder()))
    installed = metadata.distribution(_NAME)
    package = Path(__file__).parents[1]
    files = {
        f"{_NAME}/{path.relative_to(package)}": path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    info = f"{_NAME}-{installed.version}.dist-info"
    head = ["Metadata-Version: 2.1", f"Name: {_NAME}", f"Version: {installed.version}"]
    declared = [
        need for need in installed.requires or [] if with_torch or not need.startswith("torch")
    ]
    needs = [f"Requires-Dist: {need}" for need in _requirements(declared, dict(pins))]
    files[f"{info}/METADATA"] = "\n".join([*head, *needs, ""]).encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    path = folder / f"{_NAME}-{installed.version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return str(path)


def _requirements(declared: Sequence[str], pins: Mapping[str, str]) -> list[str]:
    """Libraries that decide the bytes are pinned, so that workers write what this machine would."""
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet
    from packaging.utils import canonicalize_name

    needs, pinned = [], {canonicalize_name(name): pin for name, pin in pins.items()}
    for requirement in map(Requirement, declared):
        if "extra ==" in str(requirement.marker):
            # Workers need the libraries of whichever extras the launcher has.
            if requirement.name.startswith(_NOT_FOR_WORKERS) or not _is_installed(requirement.name):
                continue
            requirement.marker = None
        # The workers' platform may not be ours, so a pin keeps its condition.
        if version := pinned.get(canonicalize_name(requirement.name)):
            # conda records three parts of the four that OpenCV's releases have.
            if requirement.name.startswith("opencv") and version.count(".") < 3:
                version += ".*"
            requirement.specifier = SpecifierSet(f"=={version}")
        needs.append(str(requirement))
    return needs


def _is_installed(name: str) -> bool:
    return any(metadata.distributions(name=name))


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
