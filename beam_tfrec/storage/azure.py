"""Azure Blob Storage. An address is az://CONTAINER/NAME, in the account that the settings give."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypedDict, TypeVar

import requests
import urllib3
from azure.core import MatchConditions
from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    HttpResponseError,
    ResourceNotFoundError,
)
from azure.identity import DefaultAzureCredential
from azure.storage.blob import BlobBlock, BlobClient, BlobPrefix, BlobProperties, BlobServiceClient

from beam_tfrec import parallel
from beam_tfrec.errors import UsageError
from beam_tfrec.storage import retry
from beam_tfrec.storage.objects import (
    CONNECTIONS,
    PART_BYTES,
    PART_TIMEOUT_SECONDS,
    TIMEOUT_SECONDS,
    Access,
    Download,
    ListedObject,
    ObjectStore,
    Page,
    Settings,
    bucket_and_key,
    quoted_tag,
)
from beam_tfrec.storage.store import Stat, TooLarge

T = TypeVar("T")

_PARTS_AT_ONCE = 4
_COPY_POLL_SECONDS = 1


class _Sending(TypedDict):
    validate_content: bool
    connection_timeout: int
    """Also the time-out for sending."""


_SENDING = _Sending(validate_content=True, connection_timeout=PART_TIMEOUT_SECONDS)


class AzureStore(ObjectStore[BlobServiceClient]):
    """The store for Azure Blob Storage."""

    faults = (AzureError, urllib3.exceptions.HTTPError, OSError)

    def __init__(self, settings: Settings, access: Access) -> None:
        super().__init__(access)
        self._settings = settings

    def connect(self) -> BlobServiceClient:
        return _connect(self._settings, self.access)

    def account(self) -> str:
        return str(self.client.account_name or "")

    def is_damaged_upload(self, fault: Exception) -> bool:
        # The service calls it Md5Mismatch, and Azurite names MD5 only in its message.
        return self.status_of(fault) == 400 and "md5" in str(fault).lower()

    def status_of(self, fault: Exception) -> int | None:
        status = fault.status_code if isinstance(fault, HttpResponseError) else None
        if status is None and isinstance(fault, ClientAuthenticationError):
            return 401
        # An answer that began well and was cut short keeps its status.
        return status if status and status >= 300 else None

    def is_transient(self, fault: Exception) -> bool:
        # A twin of this step has finished first, which discards our blocks; or, for 412, the blob
        # was replaced between two ranges of one download.
        lost_a_race = _code(fault) == "InvalidBlockList" or self.status_of(fault) == 412
        return lost_a_race or super().is_transient(fault)

    def _blob(self, path: str) -> BlobClient:
        container, name = bucket_and_key(path)
        if not name:
            raise FileNotFoundError(path)
        return self.client.get_blob_client(container, name)

    @contextmanager
    def _existing(self, path: str) -> Iterator[BlobClient]:
        try:
            yield self._blob(path)
        except ResourceNotFoundError as fault:
            # A private container gives strangers another code, which must not pass for a lost file.
            if _code(fault) == "ResourceNotFound":
                raise
            raise FileNotFoundError(path) from None

    def _retried(self, path: str, request: Callable[[BlobClient], T]) -> T:
        """Sends one request of a long write. Each attempt takes the newest client."""
        return retry.retried(self, "write", path, lambda: request(self._blob(path)))

    def stat(self, path: str) -> Stat:
        with self._existing(path) as blob:
            return _stat(blob.get_blob_properties(), path)

    def read(self, path: str, limit: int) -> tuple[bytes, str]:
        return self.checked(path, partial(self._download, path, limit))

    def _download(self, path: str, limit: int) -> Download:
        with self._existing(path) as blob:
            download = blob.download_blob(decompress=False)
            found = _stat(download.properties, path)
            if found.size > limit:
                raise TooLarge(found)
            md5 = download.properties.content_settings.content_md5
            return Download(download.readall(), found.stamp, md5.hex() if md5 else None)

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        with self._existing(path) as blob:
            try:
                return blob.download_blob(offset, length, decompress=False).readall()
            except HttpResponseError as fault:
                if fault.status_code == 416:
                    return b""
                raise

    def page(self, bucket: str, prefix: str, token: str | None) -> Page:
        pages = self.client.get_container_client(bucket).walk_blobs(prefix or None).by_page(token)
        listed = [
            ListedObject(
                blob.name,
                None if isinstance(blob, BlobPrefix) else Stat(blob.size, quoted_tag(blob.etag)),
            )
            for blob in next(pages)
        ]
        return Page(listed, pages.continuation_token)  # type: ignore[attr-defined]

    def commit(self, scratch: str, path: str) -> None:
        blob, upload = self._blob(path), uuid.uuid4().hex
        with open(scratch, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= PART_BYTES:
                blob.upload_blob(file.read(), overwrite=True, **_SENDING)
                return

            def stage(offset: int) -> BlobBlock:
                name, data = f"{upload}{offset:016x}", os.pread(file.fileno(), PART_BYTES, offset)
                self._retried(path, lambda blob: blob.stage_block(name, data, **_SENDING))
                return BlobBlock(name)

            blocks = list(parallel.map_ahead(stage, range(0, size, PART_BYTES), _PARTS_AT_ONCE))
        self._blob(path).commit_block_list(blocks)

    def clone(self, source: str, path: str) -> None:
        with self._existing(source) as blob:
            ask = partial(self._retried, path, lambda target: _copy_status(target, blob))
            # A copy empties its target until it is done, so a late twin must not start another.
            if (status := ask()) not in ("pending", "success"):
                status = self._retried(path, lambda target: _start_copy(target, blob))
            while status == "pending":
                time.sleep(_COPY_POLL_SECONDS)
                status = ask()
        if status != "success":
            raise AzureError(f"The copy from {source} ended as {status}")

    def swap(self, path: str, expected: str | None, data: bytes) -> None:
        blob = self._blob(path)
        try:
            if expected is None:
                blob.upload_blob(data, overwrite=False, validate_content=True)
            else:
                unchanged = MatchConditions.IfNotModified
                blob.upload_blob(
                    data,
                    overwrite=True,
                    etag=expected,
                    match_condition=unchanged,
                    validate_content=True,
                )
        except HttpResponseError as fault:
            if _code(fault) not in ("BlobAlreadyExists", "BlobNotFound", "ConditionNotMet"):
                raise

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), self._existing(path) as blob:
            blob.delete_blob()


def _connect(settings: Settings, access: Access) -> BlobServiceClient:
    address, credential = _account(settings, access)
    session = requests.Session()
    for scheme in ("https://", "http://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(1, CONNECTIONS))
    return BlobServiceClient(
        address,
        credential,
        session=session,
        retry_total=0,
        connection_timeout=TIMEOUT_SECONDS,
        read_timeout=TIMEOUT_SECONDS,
    )


def _account(
    settings: Settings, access: Access
) -> tuple[str, str | dict[str, str] | DefaultAzureCredential | None]:
    """The account's address, and what to sign with. The variables are those of the az command."""
    address, connection = settings.get("blob_service_endpoint"), _connection_string(settings)
    if connection:
        try:
            parsed = BlobServiceClient.from_connection_string(connection)
        except ValueError as error:
            raise UsageError(f"Azure's connection string cannot be used: {error}") from None
        if access is Access.PUBLIC:
            return parsed.url.partition("?")[0], None
        key = parsed.credential
        return parsed.url, key and {
            "account_name": key.account_name,
            "account_key": key.account_key,
        }
    if not address and (account := os.environ.get("AZURE_STORAGE_ACCOUNT")):
        address = f"https://{account}.blob.core.windows.net"
    if not address:
        raise UsageError(
            "az:// paths need a storage account, and none is named. Set AZURE_STORAGE_ACCOUNT or "
            "AZURE_STORAGE_CONNECTION_STRING, or give --blob_service_endpoint."
        )
    if access is Access.PUBLIC:
        return address, None
    if secret := os.environ.get("AZURE_STORAGE_KEY") or os.environ.get("AZURE_STORAGE_SAS_TOKEN"):
        return address, secret
    identity = settings.get("azure_managed_identity_client_id") or os.environ.get("AZURE_CLIENT_ID")
    return address, DefaultAzureCredential(managed_identity_client_id=identity)


def _connection_string(settings: Settings) -> str | None:
    """Returns the connection string, if any. A flag overrides the environment."""
    if "azure_connection_string" in settings or "blob_service_endpoint" in settings:
        return settings.get("azure_connection_string")
    return os.environ.get("AZURE_STORAGE_CONNECTION_STRING")


def _code(fault: Exception) -> object:
    return getattr(fault, "error_code", None)


def _stat(found: BlobProperties, path: str) -> Stat:
    # With a hierarchical namespace, a folder answers as an empty blob.
    if (found.metadata or {}).get("hdi_isfolder") == "true":
        raise FileNotFoundError(path)
    return Stat(found.size, quoted_tag(found.etag))


def _start_copy(target: BlobClient, source: BlobClient) -> str:
    try:
        return str(target.start_copy_from_url(source.url)["copy_status"])
    except ResourceNotFoundError:
        raise FileNotFoundError(source.blob_name) from None


def _copy_status(target: BlobClient, source: BlobClient) -> str | None:
    """How far a copy from `source` has come, if that is what the target is."""
    try:
        copy = target.get_blob_properties().copy
    except ResourceNotFoundError:
        return None
    is_ours = (copy.source or "").partition("?")[0] == source.url.partition("?")[0]
    return copy.status if is_ours else None
