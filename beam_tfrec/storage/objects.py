"""What S3, GCS and Azure Blob Storage have in common."""

import enum
import functools
import hashlib
import itertools
import os
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from beam_tfrec.storage import retry
from beam_tfrec.storage.store import Child, Stat, Store

TIMEOUT_SECONDS = 60
CONNECTIONS = 128
PART_BYTES = 8 << 20
# Some clients give one time-out to the sending of a whole part. This allows for 0.12 Mbit/s.
PART_TIMEOUT_SECONDS = 600

Settings = Mapping[str, str]
Client = TypeVar("Client")


class Access(enum.Enum):
    """Whose credentials a client uses."""

    SIGNED = enum.auto()
    PUBLIC = enum.auto()
    REQUESTER_PAYS = enum.auto()


class ListedObject(NamedTuple):
    """One key, or one prefix of keys, in a listing."""

    name: str
    stat: Stat | None
    """None for a prefix that other keys share, whose name ends with a slash."""


class Page(NamedTuple):
    """One answer to a request for a listing."""

    listed: list[ListedObject]
    next_token: str | None


class Download(NamedTuple):
    """A whole object, as it arrived."""

    data: bytes
    stamp: str
    md5: str | None
    """What the store gives as the content's MD5, in hexadecimal, if it gives any."""

    def fits_its_md5(self) -> bool:
        return not self.md5 or hashlib.md5(self.data, usedforsecurity=False).hexdigest() == self.md5


class ObjectStore(Store, Generic[Client]):
    """What S3, GCS and Azure share: folders that are made up from the prefixes of keys."""

    attempts = 7

    def __init__(self, access: Access) -> None:
        self.access = access
        self._connected: Client | None = None
        self._connecting = threading.Lock()
        self._buckets_with_false_md5s: set[str] = set()

    @abstractmethod
    def connect(self) -> Client:
        """Makes a client, which looks for credentials afresh."""

    @property
    def client(self) -> Client:
        """The client is made by the first request, so that a failure to make it is retried."""
        with self._connecting:
            if (client := self._connected) is None:
                client = self._connected = self.connect()
            return client

    @abstractmethod
    def status_of(self, fault: Exception) -> int | None:
        """The HTTP status behind a fault, or None if no answer came."""

    @abstractmethod
    def page(self, bucket: str, prefix: str, token: str | None) -> Page:
        """Some of the keys that start with `prefix`, whole up to their next slash."""

    def _listing(self, folder: str, bucket: str, prefix: str) -> Iterator[ListedObject]:
        """Lists a prefix. Each page is retried by itself, since a long listing often fails."""
        token = None
        while True:
            ask = functools.partial(self.page, bucket, prefix, token)
            listed, token = retry.retried(self, "list", folder, ask)
            yield from listed
            if not token:
                return

    @abstractmethod
    def is_damaged_upload(self, fault: Exception) -> bool:
        """Whether the store refused bytes that had changed on their way to it."""

    def needs_credentials(self, fault: Exception) -> bool:
        """Whether credentials were missing or had expired. Those that lack a right give 403."""
        return self.status_of(fault) == 401 and self.access is not Access.PUBLIC

    def is_transient(self, fault: Exception) -> bool:
        status = self.status_of(fault)
        if status is None or status in (408, 409, 429) or status >= 500:
            return True
        return self.needs_credentials(fault) or self.is_damaged_upload(fault)

    def recover_from(self, fault: Exception) -> None:
        # A client keeps what its first search for credentials found, even if that was nothing.
        if self.needs_credentials(fault):
            self._connected = None

    def checked(self, path: str, download: Callable[[], Download]) -> tuple[bytes, str]:
        """Downloads an object and returns it with its stamp, unless it was damaged on the way."""
        bucket, first = bucket_and_key(path)[0], download()
        if bucket in self._buckets_with_false_md5s or first.fits_its_md5():
            return first.data, first.stamp
        if (second := download()) == first:
            # Damage does not repeat itself. Under a key from KMS, an ETag only looks like an MD5.
            self._buckets_with_false_md5s.add(bucket)
        elif not second.fits_its_md5():
            raise OSError("its bytes do not fit their checksum")
        return second.data, second.stamp

    def is_throttled(self, fault: Exception) -> bool:
        return self.status_of(fault) in (429, 503)

    def advice(self, fault: Exception) -> str:
        if self.is_throttled(fault):
            return "The store has been busy for minutes. Try again, with fewer workers."
        if self.status_of(fault) not in (401, 403) and "requester pays" not in str(fault).lower():
            return ""
        if self.access is Access.PUBLIC:
            return "No credentials were sent, because the bucket is named as public."
        if self.access is Access.REQUESTER_PAYS:
            return "Check the credentials."
        return (
            "Check the credentials. If the bucket is public or requester-pays, name it in "
            "BEAM_TFREC_PUBLIC_BUCKETS or BEAM_TFREC_REQUESTER_PAYS_BUCKETS."
        )

    def children(self, folder: str) -> Iterator[Child]:
        return (Child(name, stat is None) for name, stat in self._inside(folder))

    def stats_in(self, folder: str, limit: int | None) -> dict[str, Stat]:
        return {name: stat for name, stat in itertools.islice(self._inside(folder), limit) if stat}

    def _inside(self, folder: str, slashes: str = "") -> Iterator[ListedObject]:
        """The key a//b is in the folder a, under the name /b."""
        bucket, prefix = bucket_and_key(folder.rstrip("/") + "/")
        for key, stat in self._listing(folder, bucket, prefix + slashes):
            name = key[len(prefix) :]
            if name.strip("/"):
                yield ListedObject(name.removesuffix("/"), stat)
            elif stat is None:
                yield from self._inside(folder, name)
            # What is left is an object named like the folder itself, as consoles make.

    def scratch_path(self, path: str) -> str:
        # An upload from a finished file can be repeated, and never publishes a part.
        descriptor, scratch = tempfile.mkstemp(prefix="beam-tfrec-")
        os.close(descriptor)
        return scratch


def bucket_and_key(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


def quoted_tag(tag: str) -> str:
    """An ETag as headers give it. Some stores' listings leave the quotes out."""
    return tag if tag.endswith('"') else f'"{tag}"'
