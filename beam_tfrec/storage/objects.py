"""What S3 and GCS have in common."""

import os
import tempfile
from abc import abstractmethod

from beam_tfrec.storage.store import Store

TIMEOUT_SECONDS = 60
CONNECTIONS = 128


class ObjectStore(Store):
    attempts = 7

    @abstractmethod
    def status_of(self, fault: Exception) -> int | None:
        """The HTTP status behind a fault, or None if no answer came."""

    def is_transient(self, fault: Exception) -> bool:
        status = self.status_of(fault)
        return status is None or status in (408, 409, 429) or status >= 500

    def scratch_path(self, path: str) -> str:
        # An upload from a finished file can be repeated, and never publishes a part.
        descriptor, scratch = tempfile.mkstemp(prefix="beam-tfrec-")
        os.close(descriptor)
        return scratch


def bucket_and_key(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


def bucket_and_prefix(folder: str) -> tuple[str, str]:
    return bucket_and_key(folder.rstrip("/") + "/")
