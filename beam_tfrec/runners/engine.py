"""Runs a job on the runner that the options name, and turns its failures into our errors."""

import logging
import re
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    TestOptions,
)

from beam_tfrec import errors, events, storage
from beam_tfrec.errors import Error, RunError, UsageError
from beam_tfrec.runners.flags import runner_kind, storage_settings
from beam_tfrec.runners.local import LocalRunner
from beam_tfrec.runners.pool import Pool, WorkerFailure, core_count
from beam_tfrec.runners.wheel import has_own_workers

_OUR_ERROR = re.compile(
    r"^(?:.*: )?beam_tfrec\.errors\.(\w+): ((?:.|\n(?!\n|\[while running))*)", re.MULTILINE
)
_STEP_NOTE = re.compile(r" ?\[while running '.*", re.DOTALL)

may_fork = False
"""Set by the command, which knows that its process has no threads."""
shows_logs = False


class Engine:
    def __init__(self, options: PipelineOptions, workers: int | None, local: bool = False) -> None:
        """With `local`, the job runs here whatever runner the options name."""
        self.kind = "local" if local else runner_kind(options)
        self.options = options
        if workers and self.kind != "local":
            raise UsageError(
                "--workers is for local builds. Use --num_workers on Dataflow, and "
                "--parallelism on Flink."
            )
        # Beam's defaults are one worker in this process. They count only when asked for by name.
        flags, direct = " ".join(options._flags or ()), options.view_as(DirectOptions)
        self._is_in_process = "direct_running_mode" in flags and "in_memory" in flags
        if "direct_num_workers" in flags or direct.direct_num_workers > 1:
            workers = workers or direct.direct_num_workers
        self.workers = 1 if self._is_in_process else workers or core_count()
        storage.configure(storage_settings(options))

    @property
    def is_on_other_machines(self) -> bool:
        return self.kind != "local" and has_own_workers(self.options)

    @property
    def temp_location(self) -> Any:
        return self.options.view_as(GoogleCloudOptions).temp_location

    @property
    def only_prepares(self) -> bool:
        """Whether the job is translated or staged as a template, and not run."""
        template = self.options.view_as(GoogleCloudOptions).template_location
        is_dry = str(self.options.view_as(TestOptions).dry_run).lower() in ("true", "1")
        return self.kind == "dataflow" and bool(template or is_dry)

    def check_paths(self, paths: list[str]) -> list[str]:
        """Warnings about local paths, which workers on other machines may not see."""
        local = [path for path in paths if path.startswith("/")]
        if local and self.kind == "dataflow":
            raise UsageError(
                f"{local[0]} is a local path, which Dataflow's workers cannot see. "
                "Copy it to gs:// or s3://, and give that path."
            )
        if not local or not self.is_on_other_machines:
            return []
        return [f"{local[0]} is a local path. Every worker must see the same files there."]

    def run(self, construct: Callable[[Any], object], first_phase: str, fork: bool = True) -> None:
        with ExitStack() as stack:
            stack.enter_context(_quiet())
            runner = None
            if self.kind == "local":
                pool = None
                if not self._is_in_process:
                    can_fork = fork and may_fork and threading.active_count() == 1
                    pool = stack.enter_context(Pool(self.workers, can_fork))
                runner = LocalRunner(pool)
            events.emit(events.Phase(first_phase))
            try:
                pipeline = beam.Pipeline(runner, self.options)
            except (ValueError, ImportError) as error:
                raise UsageError(" ".join(str(error).split())) from error
            try:
                construct(pipeline)
                self._wait(pipeline.run())
            except Exception as error:
                raise as_our_error(error) from error

    def _wait(self, result: Any) -> None:
        if self.only_prepares:
            return
        try:
            state = result.wait_until_finish()
        except KeyboardInterrupt:
            if self.kind == "portable":
                result.cancel()
            raise
        if state != "DONE":
            raise RunError(f"The job ended in state {state}. See the runner's logs.")


def as_our_error(error: Exception) -> Error:
    """A worker's error reaches the launcher only as text, inside the runner's own."""
    text = (
        str(error)
        if isinstance(error, WorkerFailure)
        else "".join(traceback.format_exception(error))
    )
    if isinstance(error, Error):
        return type(error)(_STEP_NOTE.sub("", str(error)))
    for name, message in reversed(_OUR_ERROR.findall(text)):
        kind = getattr(errors, name, None)
        if isinstance(kind, type) and issubclass(kind, Error):
            return kind(_STEP_NOTE.sub("", message).strip())
    lines = [line for line in _STEP_NOTE.sub("", text).splitlines() if line[:1].strip()]
    return RunError(f"The job failed: {lines[-1][:1000] if lines else 'for no stated reason'}")


@contextmanager
def _quiet() -> Iterator[None]:
    """Beam logs freely, and installs a root handler for it if there is none."""
    logger, handler = logging.getLogger("apache_beam"), logging.NullHandler()
    level = logger.level
    if not shows_logs:
        logger.setLevel(logging.CRITICAL)
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        logger.setLevel(level)
        logging.root.removeHandler(handler)
