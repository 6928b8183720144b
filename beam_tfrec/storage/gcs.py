"""Google Cloud Storage."""

import functools
import gzip
import io
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, TypeVar

import requests
import urllib3
from google.api_core import exceptions
from google.api_core.retry import Retry
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from beam_tfrec.errors import UsageError
from beam_tfrec.storage import retry
from beam_tfrec.storage.objects import (
    CONNECTIONS,
    PART_BYTES,
    PART_TIMEOUT_SECONDS,
    TIMEOUT_SECONDS,
    Access,
    ListedObject,
    ObjectStore,
    Page,
    Settings,
    bucket_and_key,
)
from beam_tfrec.storage.store import Stat, TooLarge

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

T = TypeVar("T")

_ONCE = {"retry": None, "timeout": TIMEOUT_SECONDS}
# A new machine's credentials may come late. One search can take this long by itself, and then a
# user who has none should not wait for another.
_SEARCH_SECONDS = 8
_INCOMPLETE = 308
# After any other status, the client refuses to go on with an upload in parts.
_RESUMABLE_STATUSES = (408, 429, 500, 502, 503, 504)
_GZIP, _GZIP_HEADER_BYTES = b"\x1f\x8b\x08", 4096


class GcsStore(ObjectStore[storage.Client]):
    """The store for Google Cloud Storage."""

    faults = (
        exceptions.GoogleAPIError,
        GoogleAuthError,
        DataCorruption,
        InvalidResponse,
        urllib3.exceptions.HTTPError,
        OSError,
    )

    def __init__(self, settings: Settings, access: Access) -> None:
        super().__init__(access)
        self._payer = None
        if access is Access.REQUESTER_PAYS:
            if not (project := settings.get("gcs_billing_project")):
                raise UsageError(
                    "A requester-pays bucket on GCS needs a project to bill. Give "
                    "--gcs_billing_project, or set BEAM_TFREC_GCS_BILLING_PROJECT."
                )
            self._payer = project

    def connect(self) -> storage.Client:
        # Looking for credentials that are not needed can take 20 seconds.
        needs_none = self.access is Access.PUBLIC or os.environ.get("STORAGE_EMULATOR_HOST")
        client = self._new_client(AnonymousCredentials() if needs_none else None)
        # For its traces the client looks the bucket up, again and again if a requester must pay.
        client._bucket_metadata_cache = None
        for scheme in ("https://", "http://"):
            client._http.mount(scheme, requests.adapters.HTTPAdapter(1, CONNECTIONS))
        return client

    def _new_client(self, credentials: AnonymousCredentials | None) -> storage.Client:
        deadline = time.monotonic() + _SEARCH_SECONDS
        for attempt in range(1, self.attempts + 1):
            with suppress(DefaultCredentialsError):
                return storage.Client(project=None, credentials=credentials)
            if time.monotonic() >= deadline:
                break
            retry.back_off(attempt)
        raise UsageError(
            "gs:// paths need Google credentials, and none were found. Run "
            "`gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS. "
            "If the bucket is public, name it in BEAM_TFREC_PUBLIC_BUCKETS."
        )

    def status_of(self, fault: Exception) -> int | None:
        if isinstance(fault, InvalidResponse):
            return int(fault.response.status_code)
        return getattr(fault, "code", None)

    def is_damaged_upload(self, fault: Exception) -> bool:
        return self.status_of(fault) == 400 and "match calculated" in str(fault)

    def is_transient(self, fault: Exception) -> bool:
        has_lost_upload = self.status_of(fault) in (_INCOMPLETE, 404, 410) and "upload_id=" in str(
            fault
        )
        return has_lost_upload or super().is_transient(fault)

    def _blob(self, path: str) -> storage.Blob:
        bucket, key = bucket_and_key(path)
        if not key:
            raise FileNotFoundError(path)
        return self.client.bucket(bucket, self._payer).blob(key)

    def _new_blob(self, path: str) -> storage.Blob:
        blob = self._blob(path)
        # Or a public bucket would serve a lock, a pointer or a report that is an hour old.
        blob.cache_control = "no-store"
        return blob

    @contextmanager
    def _existing(self, path: str) -> Iterator[storage.Blob]:
        try:
            yield self._blob(path)
        except exceptions.NotFound:
            raise FileNotFoundError(path) from None

    def stat(self, path: str) -> Stat:
        with self._existing(path) as blob:
            blob.reload(**_ONCE)
            return Stat(blob.size, str(blob.generation))

    def _download(self, path: str, limit: int) -> tuple[bytes, storage.Blob]:
        """The client holds the bytes to their checksum."""
        content = _Capped(limit)
        with self._existing(path) as blob:
            try:
                blob.download_to_file(content, raw_download=True, **_ONCE)
            except OverflowError:
                raise TooLarge(self.stat(path)) from None
        return content.getvalue(), blob

    def read_as_stored(self, path: str, limit: int) -> bytes:
        return self._download(path, limit)[0]

    def read(self, path: str, limit: int) -> tuple[bytes, str]:
        data, blob = self._download(path, limit)
        # GCS names the generation in its answer; not every emulator does.
        stamp = str(blob.generation or self.stat(path).stamp)
        if blob.content_encoding == "gzip":
            # As `gcloud storage cp --gzip-local` stores a file. Damage is left for its reader.
            with suppress(OSError, EOFError, zlib.error):
                data = _unzipped(data, limit, stamp)
        return data, stamp

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        with self._existing(path) as blob, suppress(exceptions.RequestRangeNotSatisfiable):
            span = {"start": offset, "end": offset + length - 1}
            return bytes(blob.download_as_bytes(**span, raw_download=True, checksum=None, **_ONCE))
        return b""

    def read_start(self, path: str, length: int) -> bytes:
        if not (data := self.read_range(path, 0, length)).startswith(_GZIP[:length]):
            return data
        with self._existing(path) as blob, suppress(zlib.error):
            blob.reload(**_ONCE)
            if blob.content_encoding == "gzip" and not path.endswith((".gz", ".tgz")):
                zipped = self.read_range(path, 0, 2 * length + _GZIP_HEADER_BYTES)
                return zlib.decompressobj(31).decompress(zipped, length)
        return data

    def page(self, bucket: str, prefix: str, token: str | None) -> Page:
        billed = self.client.bucket(bucket, self._payer)
        blobs = self.client.list_blobs(
            billed, page_token=token, prefix=prefix, delimiter="/", **_ONCE
        )
        page = next(blobs.pages)
        listed = [ListedObject(blob.name, Stat(blob.size, str(blob.generation))) for blob in page]
        return Page(
            listed + [ListedObject(name, None) for name in page.prefixes], blobs.next_page_token
        )

    def commit(self, scratch: str, path: str) -> None:
        blob = self._new_blob(path)
        blob.chunk_size = PART_BYTES
        # The time-out for connecting is also the one for sending.
        timeout = PART_TIMEOUT_SECONDS, TIMEOUT_SECONDS
        with open(scratch, "rb") as file:
            size, each_part = os.fstat(file.fileno()).st_size, _UploadRetry(self, path, file)
            blob.upload_from_file(
                file, size=size, checksum="crc32c", timeout=timeout, retry=each_part
            )

    def clone(self, source: str, path: str) -> None:
        target = self._new_blob(path)
        with self._existing(source) as blob:
            rewrite = functools.partial(
                target.rewrite, blob, timeout=TIMEOUT_SECONDS, retry=_OurRetry(self, path)
            )
            token = rewrite()[0]
            while token:
                token = rewrite(token=token)[0]

    def swap(self, path: str, expected: str | None, data: bytes) -> None:
        with suppress(exceptions.PreconditionFailed):
            blob = self._new_blob(path)
            blob.upload_from_string(data, if_generation_match=int(expected or 0), **_ONCE)

    def delete(self, path: str) -> None:
        with suppress(exceptions.NotFound):
            self._blob(path).delete(**_ONCE)


class _OurRetry(Retry):
    """Has the client repeat each request of a long upload or copy by our rules."""

    def __init__(self, store: GcsStore, path: str) -> None:
        super().__init__()
        self._store = store
        self._path = path

    def __call__(self, request: Callable[[], T], on_error: object = None) -> Callable[[], T]:
        return functools.partial(self._repeat, request)

    def _repeat(self, request: Callable[[], T]) -> T:
        def send() -> T | Exception:
            try:
                return self._send(request)
            except self._store.faults as fault:
                if self._can_go_on_after(fault):
                    raise
                # Returned and not raised, so that it is left to the retries of the whole write.
                return fault

        if isinstance(answer := retry.retried(self._store, "write", self._path, send), Exception):
            raise answer
        return answer

    def _can_go_on_after(self, fault: Exception) -> bool:
        if isinstance(fault, DataCorruption):
            return False
        return self._store.status_of(fault) in (None, *_RESUMABLE_STATUSES)

    def _send(self, request: Callable[[], T]) -> T:
        return request()


class _UploadRetry(_OurRetry):
    """Also goes on from the last byte that GCS has, where the client assumes that it has all."""

    def __init__(self, store: GcsStore, path: str, file: BinaryIO) -> None:
        super().__init__(store, path)
        self._file = file
        self._bytes_stored = 0

    def _send(self, request: Callable[[], T]) -> T:
        answer = request()
        if isinstance(answer, requests.Response) and answer.status_code == _INCOMPLETE:
            stored = int(answer.headers["Range"].rpartition("-")[2]) + 1
            if stored <= self._bytes_stored:
                raise OSError("GCS has stored none of a part")
            self._bytes_stored = self._file.seek(stored)
        return answer


def _unzipped(data: bytes, limit: int, stamp: str) -> bytes:
    content = io.BytesIO()
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
        while block := stream.read(1 << 20):
            content.write(block)
            if content.tell() > limit:
                raise TooLarge(Stat(content.tell(), stamp))
    return content.getvalue()


class _Capped(io.BytesIO):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def write(self, data: "ReadableBuffer") -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise OverflowError
        return super().write(data)
