"""What launching any job that reads a dataset takes."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import apache_beam as beam

from beam_tfrec import events, storage
from beam_tfrec.errors import RunError, UsageError
from beam_tfrec.model.plain import Plain
from beam_tfrec.runners.engine import Engine
from beam_tfrec.runners.scratch import scratch_folder
from beam_tfrec.storage import paths


def warn(engine: Engine, inputs: list[str]) -> list[str]:
    """Before the job starts, since these are reasons why it may never end."""
    warnings = engine.check_paths(inputs) + engine.check_network()
    for warning in warnings:
        events.emit(events.Notice(warning))
    return warnings


@contextmanager
def result_folder(engine: Engine) -> Iterator[str]:
    """A folder that both the workers and this process can see, for as long as the block lasts."""
    if not engine.is_on_other_machines:
        with scratch_folder() as folder:
            yield folder
        return
    if not engine.temp_location:
        raise UsageError("Give --temp_location, where the workers can leave their report.")
    folder = paths.join(paths.absolute(engine.temp_location), f"result-{uuid.uuid4().hex}")
    yield folder
    for path in list(storage.walk(folder)):
        storage.delete(path)
    storage.remove_empty_folders(folder)


def result_of(engine: Engine, job: beam.PTransform, path: str, done: str) -> Plain:
    """Runs a job that leaves its report at `path`. `done` is as in "nothing has been validated"."""
    engine.run(lambda pipeline: pipeline | job, "Finding shards")
    if engine.only_prepares:
        raise UsageError(f"The job was prepared and not run, so nothing has been {done}.")
    if storage.stat(path) is None:
        raise RunError(f"The job ended, but its report cannot be seen at {path}.")
    return dict(json.loads(storage.read(path)))
