"""The runner for this machine: worker processes, or this process alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.runner import PipelineRunner, create_runner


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
def pooled_runner(workers: int, fork: bool) -> Iterator[PipelineRunner]:
    from beam_tfrec.runners.internals import PooledRunner
    from beam_tfrec.runners.pool import Pool

    with Pool(workers, fork) as pool:
        yield PooledRunner(pool.run, pool.size)
