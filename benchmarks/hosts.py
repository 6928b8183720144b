"""A build on three Flink hosts: where its time goes, and how busy costly rows keep the hosts.

`make benchmark-hosts` runs it, on the cluster of `make test-cluster`.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.bench import judge
from benchmarks.busy import SLEEPING, busy_share
from tests.runners.test_cluster import loose_files
from tests.support import cluster as hosts
from tests.support.data import COMMAND

_ROWS, _SECONDS_FOR_A_ROW = 1280, 0.25
_WORKER_STARTS = "Python sdk harness starting"


def _build(cluster: hosts.Cluster, manifest: str, name: str, *flags: str) -> None:
    """Runs a build, and prints its time by Flink's own account."""

    def worker_starts() -> int:
        logs = ((host.home / "log").read_text(errors="replace") for host in cluster.workers)
        return sum(log.count(_WORKER_STARTS) for log in logs)

    cluster.wait_until_idle()
    starts_before, started = worker_starts(), time.time()
    words = [*COMMAND, "build", manifest, f"--output=s3://bucket/{name}", *flags, *cluster.flags()]
    subprocess.run(words, check=True, capture_output=True)
    ended = time.time()
    jobs = json.loads(cluster.ask_flink("jobs/overview"))["jobs"]
    job = json.loads(cluster.ask_flink(f"jobs/{max(jobs, key=lambda it: it['start-time'])['jid']}"))
    first, last = job["start-time"] / 1000, job["end-time"] / 1000
    print(
        f"{name}: {ended - started:.0f} s in all, {first - started:.0f} s before Flink's job and "
        f"{ended - last:.0f} s after it; {len(job['vertices'])} tasks in Flink's graph; "
        f"{worker_starts() - starts_before} starts of a worker"
    )
    for vertex in sorted(job["vertices"], key=lambda it: it["end-time"]):
        if vertex["duration"] >= 1000:
            begin, end = (vertex[it] / 1000 - first for it in ("start-time", "end-time"))
            print(f"  {begin:5.1f} to {end:5.1f} s  {vertex['name'][:150]}")


def main() -> None:
    with hosts.cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        os.environ.update(hosts.environment(cluster))
        manifest = loose_files("s3://bucket/in", range(_ROWS))
        _build(cluster, manifest, "plain")
        module = Path(folder, "sleeping.py")
        module.write_text(SLEEPING.format(seconds=_SECONDS_FOR_A_ROW, calls="/tmp/calls"))
        _build(cluster, manifest, "costly", f"--transform={module}:f")
        calls = [(host.tmp / "calls").read_text().splitlines() for host in cluster.workers]
        print(f"  calls on each host: {', '.join(str(len(own)) for own in calls)}")
        every_call = [call for own in calls for call in own]
        share = busy_share(every_call, len(calls), _ROWS * _SECONDS_FOR_A_ROW)
        judge("share of the time that the hosts are busy", share, 0.8)


if __name__ == "__main__":
    main()
