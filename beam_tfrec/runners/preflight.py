"""What can be checked in seconds, before a cluster takes minutes to start and then fails."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from apache_beam.options.pipeline_options import DebugOptions, WorkerOptions

from beam_tfrec import storage
from beam_tfrec.building.plan.shard_plan import DEFAULT_SHARD_BYTES
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import RunError, UsageError
from beam_tfrec.images import extras
from beam_tfrec.images.decoders import DECODERS
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.runners.engine import Engine
from beam_tfrec.storage import files, paths
from beam_tfrec.storage.segments import SEGMENT_BYTES

_SAMPLED_BYTES = 1 << 16
_SAMPLED_NAMES = 100
_SAMPLED_LEVELS = 4
# Dataflow's boot disk where --disk_size_gb is not given, and what its system and images may take.
_DEFAULT_DISK_GB, _SYSTEM_GB = 25, 15


def check(engine: Engine, root: str, inputs: Iterable[str], options: Options) -> None:
    """Raises UsageError or RunError. An image of the user's own is taken to have its extras."""
    workers = engine.options.view_as(WorkerOptions)
    if engine.kind == "dataflow":
        _check_disk(engine, options)
    _check_output(root)
    if not workers.sdk_container_image:
        for path in inputs:
            _check_extras(path)


def _check_output(root: str) -> None:
    """Checks that the output can be written.

    On a disk it writes nothing, since a launch that fails must leave no folder.
    """
    refusal = "No job was submitted, since --output cannot be written."
    if not paths.scheme(root):
        nearest = next(folder for folder in (Path(root), *Path(root).parents) if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise RunError(f"{refusal} {nearest} is no folder that this user may write to.")
        return
    probe = paths.join(root, layout.WORK, f"probe-{uuid.uuid4().hex[:12]}")
    try:
        storage.write(probe, b"")
        storage.delete(probe)
    except RunError as error:
        raise RunError(f"{refusal} {error}") from None


def _check_extras(path: str) -> None:
    """The workers get the extras that this machine has."""
    lacking = {
        format: extra
        for format, extra in extras.EXTRAS.items()
        if format in DECODERS and not extras.version(extra.library)
    }
    names = "\n".join(_some_names(path)) if lacking else ""
    for format, extra in lacking.items():
        if re.search(rf"\.({DECODERS[format].EXTENSIONS.replace(' ', '|')})\b", names, re.I):
            raise UsageError(
                f"{path} names {format.upper()} files, which the workers could not read. They get "
                f'the extras that are installed here: pip install "beam_tfrec[{extra.name}]"'
            )


def _some_names(path: str, levels: int = _SAMPLED_LEVELS) -> Iterator[str]:
    """The start of a manifest, or of a folder and its first subfolders. No archive is opened."""
    if files.stat(path):
        yield files.read_range(path, 0, _SAMPLED_BYTES).decode("latin-1")
    elif levels and not storage.is_in_archive(path):
        children = storage.children(path, _SAMPLED_NAMES)
        yield from (child.name for child in children)
        for folder in [child.name for child in children if child.is_folder][:2]:
            yield from _some_names(paths.join(path, folder), levels - 1)


def _check_disk(engine: Engine, options: Options) -> None:
    """Checks the workers' disks. Each thread holds a shard or two segments until uploaded."""
    workers = engine.options.view_as(WorkerOptions)
    cores = re.search(r"[a-z]-(\d+)", workers.machine_type or "")
    each = engine.options.view_as(DebugOptions).number_of_worker_harness_threads or 1
    threads = (int(cores[1]) if cores else 1) * int(each)
    held = max(options.order.shard_size or DEFAULT_SHARD_BYTES, 2 * SEGMENT_BYTES)
    needed, disk = _SYSTEM_GB + -(-threads * held // 10**9), workers.disk_size_gb
    if needed > (disk or _DEFAULT_DISK_GB):
        raise UsageError(
            f"A worker's disk of {disk or _DEFAULT_DISK_GB} GB is too small for its system and "
            f"the files that {counted(threads, 'thread[s] [writes|write]')} before uploading them. "
            f"Give --disk_size_gb {needed}."
        )
