"""Google Cloud Storage."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import requests
import urllib3
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption

from beam_tfrec.errors import UsageError
from beam_tfrec.storage.objects import (
    CONNECTIONS,
    TIMEOUT_SECONDS,
    ObjectStore,
    bucket_and_key,
    bucket_and_prefix,
)
from beam_tfrec.storage.store import Child, Stat, TooLarge

_ONCE = {"retry": None, "timeout": TIMEOUT_SECONDS}


class GcsStore(ObjectStore):
    faults = (
        exceptions.GoogleAPIError,
        GoogleAuthError,
        DataCorruption,
        urllib3.exceptions.HTTPError,
        OSError,
    )

    def __init__(self) -> None:
        # An emulator needs no credentials, and looking for them can take 20 seconds.
        anonymous = AnonymousCredentials() if os.environ.get("STORAGE_EMULATOR_HOST") else None
        try:
            self._client = storage.Client(project=None, credentials=anonymous)
        except DefaultCredentialsError:
            raise UsageError(
                "gs:// paths need Google credentials, and none were found. Run "
                "`gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
            ) from None
        for scheme in ("https://", "http://"):
            self._client._http.mount(scheme, requests.adapters.HTTPAdapter(1, CONNECTIONS))

    def status_of(self, fault: Exception) -> int | None:
        return getattr(fault, "code", None)

    def _blob(self, path: str) -> Any:
        bucket, key = bucket_and_key(path)
        if not key:
            raise FileNotFoundError(path)
        return self._client.bucket(bucket).blob(key)

    @contextmanager
    def _existing(self, path: str) -> Iterator[Any]:
        try:
            yield self._blob(path)
        except exceptions.NotFound:
            raise FileNotFoundError(path) from None

    def stat(self, path: str) -> Stat:
        with self._existing(path) as blob:
            blob.reload(**_ONCE)
            return Stat(blob.size, str(blob.generation))

    def read(self, path: str, limit: int) -> tuple[bytes, str]:
        content = _Capped(limit)
        with self._existing(path) as blob:
            try:
                blob.download_to_file(content, raw_download=True, **_ONCE)
            except OverflowError:
                raise TooLarge(self.stat(path)) from None
        # GCS names the generation in its answer; not every emulator does.
        return content.getvalue(), str(blob.generation or self.stat(path).stamp)

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        with self._existing(path) as blob, suppress(exceptions.RequestRangeNotSatisfiable):
            span = {"start": offset, "end": offset + length - 1}
            return bytes(blob.download_as_bytes(**span, raw_download=True, checksum=None, **_ONCE))
        return b""

    def children(self, folder: str) -> Iterator[Child]:
        bucket, prefix = bucket_and_prefix(folder)
        for page in self._client.list_blobs(bucket, prefix=prefix, delimiter="/", **_ONCE).pages:
            for blob in page:
                yield Child(blob.name[len(prefix) :], False)
            for name in page.prefixes:
                yield Child(name[len(prefix) : -1], True)

    def commit(self, scratch: str, path: str) -> None:
        self._blob(path).upload_from_filename(scratch, checksum="crc32c", **_ONCE)

    def clone(self, source: str, path: str) -> None:
        target = self._blob(path)
        with self._existing(source) as blob:
            token = target.rewrite(blob, **_ONCE)[0]
            while token:
                token = target.rewrite(blob, token=token, **_ONCE)[0]

    def swap(self, path: str, expected: str | None, data: bytes) -> None:
        with suppress(exceptions.PreconditionFailed):
            blob = self._blob(path)
            blob.upload_from_string(data, if_generation_match=int(expected or 0), **_ONCE)

    def delete(self, path: str) -> None:
        with suppress(exceptions.NotFound):
            self._blob(path).delete(**_ONCE)


class _Capped(io.BytesIO):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + len(data) > self._limit:
            raise OverflowError
        return super().write(data)
