"""A bucket in place of the disk. A command may be killed, or cut off from it, at any request.

The proxy adds passing faults of its own, which no command may notice.
"""

import http.client
import itertools
import os
import threading

from beam_tfrec import storage
from beam_tfrec.storage import retry
from tests.simulation.disk import KILLED

SPEED_UP = 50
"""How much faster time passes, for the waits between attempts and for GCS's limit on writes."""

cut_off = threading.Event()
"""Set once this process has lost its bucket. boto3's errors leave out the fault's own words."""


class Bucket:
    first_backoff_seconds = retry.FIRST_BACKOFF_SECONDS / SPEED_UP

    def __init__(self, root):
        self.root = root

    def attach(self, fault=None, at=0):
        """For the rest of this process. The fault lasts, since a single one would be retried."""
        requests, connection = itertools.count(), http.client.HTTPConnection
        real_start, real_answer = connection.putrequest, connection.getresponse

        def start(self, *arguments, **options):
            self.number = next(requests)
            if fault and self.number >= (at if fault == "failed call" else at + 1):
                fail()
            return real_start(self, *arguments, **options)

        def answer(self):
            response = real_answer(self)
            if fault and self.number == at:
                fail()
            return response

        def fail():
            if fault == "kill":
                os._exit(KILLED)
            cut_off.set()
            retry.FIRST_BACKOFF_SECONDS = 0
            raise ConnectionResetError("Simulated fault")

        connection.putrequest, connection.getresponse = start, answer

    def lose_power(self, chance):
        """A bucket forgets nothing that it has confirmed."""

    def files(self):
        """Each file's path and content."""
        return ((path, storage.read(path)) for path in storage.walk(self.root))
