"""How a build on Flink follows the number of hosts, when every read of an image takes a second.

`make benchmark-hosts` runs it, on the cluster of `make test-cluster`.
"""

import os
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import suppress

from tests.runners.test_cluster import loose_files
from tests.support import cluster as hosts
from tests.support.data import COMMAND

ROWS, SHARDS, DELAY_SECONDS = 960, 12, 1


class SlowReads(socketserver.ThreadingTCPServer):
    """Passes requests on to the store, and notes when each image was asked for."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self) -> None:
        super().__init__((hosts.ADDRESSES["launcher"], 0), _Forward)
        self.asked: list[float] = []


class _Forward(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with socket.create_connection((hosts.ADDRESSES["store"], 9000)) as store:
            threading.Thread(target=self._copy, args=(store, self.request), daemon=True).start()
            self._copy(self.request, store)

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if data.startswith(b"GET /bucket/slow/loose/"):
                    self.server.asked.append(time.monotonic())
                    time.sleep(DELAY_SECONDS)
                target.sendall(data)


def main() -> None:
    with hosts.cluster() as cluster, SlowReads() as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        os.environ.update(hosts.environment(cluster))
        manifest, reading = loose_files("s3://bucket/slow", range(ROWS)), {}
        for count in (1, 3):
            flags = cluster.flags(count, "http://{}:{}".format(*proxy.server_address))
            flags += [f"--output=s3://bucket/out{count}", f"--num-shards={SHARDS}"]
            proxy.asked.clear()
            started = time.monotonic()
            words = [*COMMAND, "build", manifest, "--image-encoding=original", *flags]
            subprocess.run(words, check=True, capture_output=True)
            reading[count] = proxy.asked[-1] - proxy.asked[0] + DELAY_SECONDS
            whole = time.monotonic() - started
            print(f"{count} host(s): {reading[count]:.0f} s of reading, {whole:.0f} s in all")
        print(f"three hosts read {reading[1] / reading[3]:.1f} times as fast as one")


if __name__ == "__main__":
    main()
