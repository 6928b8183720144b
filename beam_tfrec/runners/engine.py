"""Runs a job on the runner that the options name, and turns its failures into our errors."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    TestOptions,
    WorkerOptions,
)
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState, create_runner

from beam_tfrec import events, storage
from beam_tfrec.errors import RunError, UsageError
from beam_tfrec.images.extras import EXTRAS, version
from beam_tfrec.runners.dataflow import DataflowJob
from beam_tfrec.runners.failures import as_our_error
from beam_tfrec.runners.flags import runner_kind, spelled_flags, storage_settings
from beam_tfrec.runners.scratch import scratch_folder
from beam_tfrec.runners.wheel import has_own_workers

owns_process = False
"""Set by the command, whose process runs no user's program, and so has no threads."""
shows_logs = False


class Engine:
    """Runs a job on the runner that the options name."""

    def __init__(self, options: PipelineOptions, workers: int | None, local: bool = False) -> None:
        """With `local`, the job runs here whatever runner the options name."""
        self.kind = "local" if local else runner_kind(options)
        self.options = options
        self.may_be_running = False
        """Whether a job that `run` began may have outlived that call."""
        if workers and self.kind != "local":
            raise UsageError(
                "--workers is for local builds. Use --num_workers on Dataflow, and "
                "--parallelism on Flink."
            )
        # Beam's defaults are one worker in this process. They count only when asked for by name.
        flags, direct = spelled_flags(options), options.view_as(DirectOptions)
        is_in_memory = direct.direct_running_mode == "in_memory"
        self._is_in_process = "direct_running_mode" in flags and is_in_memory
        if "direct_num_workers" in flags or direct.direct_num_workers > 1:
            workers = workers or direct.direct_num_workers
        self.workers = 1 if self._is_in_process else workers or core_count()
        _parse_dry_run(options.view_as(TestOptions))
        storage.configure(storage_settings(options))

    @property
    def is_on_other_machines(self) -> bool:
        return self.kind != "local" and has_own_workers(self.options)

    @property
    def temp_location(self) -> str | None:
        location: str | None = self.options.view_as(GoogleCloudOptions).temp_location
        return location

    @property
    def only_prepares(self) -> bool:
        """Whether the job is translated or staged as a template, and not run."""
        template = self.options.view_as(GoogleCloudOptions).template_location
        is_dry = self.options.view_as(TestOptions).dry_run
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

    def check_network(self) -> list[str]:
        """Warnings about workers that may never start."""
        workers = self.options.view_as(WorkerOptions)
        is_private = self.kind == "dataflow" and workers.use_public_ips is False
        if not is_private or workers.sdk_container_image:
            return []
        return [
            "Each worker installs this package's dependencies as it starts, and with "
            "--no_use_public_ips it reaches a package index only through Cloud NAT. If the "
            "network has none, give --sdk_container_image. In a clone, this builds one that fits "
            f"this launcher: {_image_command()}"
        ]

    def run(
        self,
        construct: Callable[[beam.Pipeline], object],
        first_phase: str,
        fork: bool = True,
        has_users_code: bool = False,
    ) -> None:
        with ExitStack() as stack:
            stack.enter_context(_quiet())
            runner = None
            if self.kind == "local":
                runner = self._local_runner(stack, fork, has_users_code)
            events.emit(events.Phase(first_phase))
            try:
                pipeline = beam.Pipeline(runner, self.options)
            except (ValueError, ImportError) as error:
                raise UsageError(" ".join(str(error).split())) from error
            _adopt_temporary_folder(pipeline, stack)
            try:
                construct(pipeline)
                result = self._submit(pipeline)
                if self.kind != "dataflow":
                    self._wait(result)
                elif not self.only_prepares:
                    self._follow(DataflowJob(result, pipeline.runner, self.options))
            except Exception as error:
                raise as_our_error(error) from error

    def _local_runner(self, stack: ExitStack, fork: bool, has_users_code: bool) -> PipelineRunner:
        if self._is_in_process:
            return in_process_runner(self.options)
        is_safe = owns_process and threading.active_count() == 1
        return stack.enter_context(pooled_runner(self.workers, fork and is_safe, has_users_code))

    def _submit(self, pipeline: beam.Pipeline) -> PipelineResult:
        # A request to start a job may succeed though its answer never comes.
        self.may_be_running = self.kind != "local" and not self.only_prepares
        try:
            return pipeline.run()
        except KeyboardInterrupt as interrupt:
            if self.kind == "dataflow" and self.may_be_running:
                cloud = self.options.view_as(GoogleCloudOptions)
                interrupt.add_note(
                    "The job was being submitted, and may be running and billing. Look with: "
                    f"gcloud dataflow jobs list --project {cloud.project} --region {cloud.region}"
                )
            raise

    def _follow(self, job: DataflowJob) -> None:
        try:
            job.wait()
        finally:
            self.may_be_running = not job.has_ended

    def _wait(self, result: PipelineResult) -> None:
        try:
            state = result.wait_until_finish()
        except KeyboardInterrupt:
            if self.kind == "portable":
                result.cancel()
            raise
        except Exception:
            with suppress(Exception):
                self.may_be_running &= not PipelineState.is_terminal(result.state)
            raise
        self.may_be_running &= not PipelineState.is_terminal(state)
        if state != PipelineState.DONE:
            raise RunError(f"The job ended in state {state}. See the runner's logs.")


def _image_command() -> str:
    """A worker fails every bundle unless its Beam and Python are the launcher's."""
    names = [
        "aws",
        "azure",
        "gcp",
        *(extra.name for extra in EXTRAS.values() if version(extra.library)),
    ]
    return (
        "docker build --platform linux/amd64 --file pipelines/dataflow/Dockerfile --target worker "
        f"--build-arg BEAM_VERSION={beam.__version__} "
        f"--build-arg PYTHON_VERSION={sys.version_info.major}.{sys.version_info.minor} "
        f"--build-arg EXTRAS={','.join(names)} ."
    )


def _adopt_temporary_folder(pipeline: beam.Pipeline, stack: ExitStack) -> None:
    """Beam's own would stay for good if this process were killed."""
    with suppress(AttributeError, OSError):
        os.rmdir(pipeline.local_tempdir)
        pipeline.local_tempdir = stack.enter_context(scratch_folder())


def _parse_dry_run(options: TestOptions) -> None:
    """Beam keeps the flag's text, and takes "false" for true."""
    given = str(options.dry_run).lower()
    if given not in ("true", "1", "false", "0", "none", ""):
        raise UsageError(f"--dry_run takes true or false, not {options.dry_run}.")
    options.dry_run = given in ("true", "1")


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


def core_count() -> int:
    """The cores that this process may use, which in a container are fewer than the machine's."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())
        return max(1, min(cores, -(-quota // period)))
    return cores


def in_process_runner(options: PipelineOptions) -> PipelineRunner:
    direct = options.view_as(DirectOptions)
    direct.direct_running_mode, direct.direct_num_workers = "in_memory", 1
    return create_runner("FnApiRunner")


@contextmanager
def pooled_runner(
    workers: int, fork: bool, has_users_code: bool = False
) -> Iterator[PipelineRunner]:
    from beam_tfrec.runners.internals import PooledRunner
    from beam_tfrec.runners.pool import Pool

    with Pool(workers, fork) as pool:
        yield PooledRunner(pool.run, pool.size, has_users_code)
