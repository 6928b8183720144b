"""Amazon S3 and stores that speak its protocol."""

import functools
import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, TypedDict
from urllib.parse import quote, urlsplit

import boto3
import botocore.client
import botocore.config
import botocore.loaders
import botocore.session
import urllib3
from boto3.s3.transfer import TransferConfig
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    CredentialRetrievalError,
    NoCredentialsError,
)

from beam_tfrec.storage import retry
from beam_tfrec.storage.objects import (
    CONNECTIONS,
    PART_BYTES,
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
from beam_tfrec.storage.s3_reader import Route, S3Reader
from beam_tfrec.storage.store import Stat, TooLarge

# A process that reads only a config file or a dataset's metadata never loads obstore.
READS_BEFORE_SHORT_CUT = 8
_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=\S+/\d{8}/([^/]+)/s3/")
_CHECKSUM_SETTINGS = ("request_checksum_calculation", "response_checksum_validation")
_MD5_TAG = re.compile(r'"([0-9a-f]{32})"')
# S3 gives 400 for all of these. An answer to HEAD has no body, and so only its status as a code.
_STATUS_MEANT = {
    "RequestTimeout": 408,
    "ExpiredToken": 401,
    "TokenRefreshRequired": 401,
    "400": 401,
}
# The other transfer client, which boto3 picks on some machines, would not retry through us.
_IN_PARTS = TransferConfig(PART_BYTES, multipart_chunksize=PART_BYTES)
_IN_PARTS.preferred_transfer_client = "classic"


class _Request(TypedDict):
    url: str
    context: dict[str, dict[str, str]]


class _Sent(NamedTuple):
    url: str
    authorization: str


class S3Store(ObjectStore[botocore.client.BaseClient]):
    """The store for Amazon S3, and for servers that act like it."""

    faults = (BotoCoreError, ClientError, urllib3.exceptions.HTTPError, OSError)

    def __init__(self, settings: Settings, access: Access) -> None:
        """`settings` holds Beam's --s3_* options; without them boto3 finds its own."""
        super().__init__(access)
        self._payer = {"RequestPayer": "requester"} if access is Access.REQUESTER_PAYS else {}
        self._settings = settings
        self._readers: dict[str, S3Reader] = {}
        self._reads: Counter[str] = Counter()
        self._last = threading.local()

    def connect(self) -> botocore.client.BaseClient:
        settings, core = self._settings, botocore.session.get_session()
        core.register_component("data_loader", _loader(core.get_config_variable("data_path")))
        self._session = boto3.session.Session(
            settings.get("s3_access_key_id"),
            settings.get("s3_secret_access_key"),
            settings.get("s3_session_token"),
            botocore_session=core,
        )
        client = self._new_client(settings, {})
        if not _is_amazon(client.meta.endpoint_url):
            # Many other stores refuse the checksums that boto3 sends unless it is told not to.
            unset = [name for name in _CHECKSUM_SETTINGS if not _is_set(core, name)]
            client = self._new_client(settings, dict.fromkeys(unset, "when_required"))
        for operation in ("UploadPart", "UploadPartCopy"):
            client.meta.events.register(f"needs-retry.s3.{operation}", self._retry_part)
        for operation in ("GetObject", "HeadObject"):
            client.meta.events.register(f"before-send.s3.{operation}", self._note)
        self._has_own_certificates = bool(
            settings.get("s3_verify")
            or core.get_config_variable("ca_bundle")
            or os.environ.get("REQUESTS_CA_BUNDLE")
        )
        # The readers have the last client's credentials.
        self._readers.clear()
        self._reads.clear()
        return client

    def _new_client(
        self, settings: Settings, checksums: dict[str, str]
    ) -> botocore.client.BaseClient:
        verify = settings.get("s3_verify")
        return self._session.client(
            "s3",
            endpoint_url=settings.get("s3_endpoint_url"),
            region_name=settings.get("s3_region_name"),
            use_ssl=not settings.get("s3_disable_ssl"),
            verify=verify and {"true": True, "false": False}.get(verify.lower(), verify),
            config=botocore.config.Config(
                signature_version=botocore.UNSIGNED if self.access is Access.PUBLIC else None,
                max_pool_connections=CONNECTIONS,
                connect_timeout=TIMEOUT_SECONDS,
                read_timeout=TIMEOUT_SECONDS,
                retries={"total_max_attempts": 1},
                **checksums,
            ),
        )

    def status_of(self, fault: Exception) -> int | None:
        if isinstance(fault, NoCredentialsError | CredentialRetrievalError):
            return 401
        response = getattr(fault, "response", None)
        if not isinstance(fault, ClientError) or not response:
            return None
        return _STATUS_MEANT.get(_code(fault), int(response["ResponseMetadata"]["HTTPStatusCode"]))

    def is_damaged_upload(self, fault: Exception) -> bool:
        return _code(fault) in ("BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch")

    def _retry_part(
        self,
        attempts: int,
        response: tuple[AWSResponse, dict[str, object]] | None,
        caught_exception: Exception | None,
        request_dict: _Request,
        **_: object,
    ) -> int | None:
        """Tells boto3 how many seconds to wait before it sends a part again, or None not to."""
        fault = caught_exception
        if response and response[0].status_code >= 400:
            fault = ClientError(response[1], "UploadPart")
        if not isinstance(fault, self.faults) or not self.is_transient(fault):
            return None
        if self.needs_credentials(fault):
            # The upload is tied to its client, so it must start again with a new one.
            return None
        if retry.wait_after(self, fault, attempts):
            return 0
        # Not one of our faults, or the whole upload would be given all its attempts again.
        path = "s3://{Bucket}/{Key}".format_map(request_dict["context"]["input_params"])
        raise retry.failure("write", path, fault, self.advice(fault)) from fault

    def _note(self, request: AWSPreparedRequest, **_: object) -> None:
        signed = request.headers.get("Authorization", b"")
        self._last.sent = _Sent(request.url, os.fsdecode(signed))

    def _learn_route(self, bucket: str, key: str) -> None:
        """Notes how a request that succeeded reached its bucket, after any redirect."""
        self._reads[bucket] += 1
        sent: _Sent | None = getattr(self._last, "sent", None)
        if not sent or bucket in self._readers or self._reads[bucket] < READS_BEFORE_SHORT_CUT:
            return
        # obstore would trust the system's certificates in place of the user's.
        if self._has_own_certificates and sent.url.startswith("https:"):
            return
        address = sent.url.removesuffix("/" + quote(key, safe="/~"))
        signature = _SIGNATURE.match(sent.authorization)
        if address != sent.url and (signature or self.access is Access.PUBLIC):
            credentials = self._session.get_credentials() if signature else None
            route = Route(
                address, signature[1] if signature else "", credentials, bool(self._payer)
            )
            self._readers[bucket] = S3Reader(bucket, route)

    @contextmanager
    def _object(self, path: str) -> Iterator[dict[str, str]]:
        bucket, key = bucket_and_key(path)
        if not key:
            raise FileNotFoundError(path)
        try:
            yield {"Bucket": bucket, "Key": key}
        except ClientError as fault:
            if self.status_of(fault) == 404:
                raise FileNotFoundError(path) from None
            raise

    def stat(self, path: str) -> Stat:
        bucket, key = bucket_and_key(path)
        if (reader := self._readers.get(bucket)) and (found := reader.stat(key)):
            return found
        with self._object(path) as address:
            response = self.client.head_object(**address, **self._payer)
        self._learn_route(bucket, key)
        return Stat(response["ContentLength"], response["ETag"])

    def read(self, path: str, limit: int) -> tuple[bytes, str]:
        def download() -> Download:
            data, tag = self._download(path, limit)
            md5 = _MD5_TAG.fullmatch(tag)
            return Download(data, tag, md5[1] if md5 else None)

        return self.checked(path, download)

    def _download(self, path: str, limit: int) -> tuple[bytes, str]:
        bucket, key = bucket_and_key(path)
        if (reader := self._readers.get(bucket)) and (content := reader.read(key, limit)):
            return content
        with self._object(path) as address:
            response = self.client.get_object(**address, **self._payer)
        found = Stat(response["ContentLength"], response["ETag"])
        with closing(response["Body"]) as body:
            self._learn_route(bucket, key)
            if found.size > limit:
                raise TooLarge(found)
            return body.read(), found.stamp

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        bucket, key = bucket_and_key(path)
        if (reader := self._readers.get(bucket)) and (
            data := reader.read_range(key, offset, length)
        ):
            return data
        with self._object(path) as address:
            try:
                span = f"bytes={offset}-{offset + length - 1}"
                response = self.client.get_object(**address, **self._payer, Range=span)
                self._learn_route(bucket, key)
                return bytes(response["Body"].read())
            except ClientError as fault:
                if self.status_of(fault) == 416:
                    return b""
                raise

    def page(self, bucket: str, prefix: str, token: str | None) -> Page:
        more = self._payer | ({"ContinuationToken": token} if token else {})
        page = self.client.list_objects_v2(Bucket=bucket, Prefix=prefix, Delimiter="/", **more)
        listed = [
            ListedObject(prefix_entry["Prefix"], None)
            for prefix_entry in page.get("CommonPrefixes", ())
        ]
        for found in page.get("Contents", ()):
            listed.append(
                ListedObject(found["Key"], Stat(found["Size"], quoted_tag(found.get("ETag", ""))))
            )
        return Page(listed, page.get("NextContinuationToken"))

    def commit(self, scratch: str, path: str) -> None:
        with open(scratch, "rb") as file:
            self.client.upload_fileobj(
                file, *bucket_and_key(path), ExtraArgs=dict(self._payer), Config=_IN_PARTS
            )

    def clone(self, source: str, path: str) -> None:
        with self._object(source) as address:
            self.client.copy(
                address, *bucket_and_key(path), ExtraArgs=dict(self._payer), Config=_IN_PARTS
            )

    def swap(self, path: str, expected: str | None, data: bytes) -> None:
        bucket, key = bucket_and_key(path)
        request = {"Bucket": bucket, "Key": key, "Body": data, **self._payer}
        condition = {"IfNoneMatch": "*"} if expected is None else {"IfMatch": expected}
        try:
            self.client.put_object(**request, **condition)
        except ClientError as fault:
            status = self.status_of(fault)
            if status == 501:
                # The store has no conditional writes; docs/regeneration.md says what still holds.
                self.client.put_object(**request)
            elif status != 412 and not (status == 404 and expected):
                raise

    def delete(self, path: str) -> None:
        bucket, key = bucket_and_key(path)
        self.client.delete_object(Bucket=bucket, Key=key, **self._payer)


@functools.cache
def _loader(data_path: str | None) -> botocore.loaders.Loader:
    """It keeps S3's description, so that a forked child does not spend 0.1 s to parse it again."""
    return botocore.loaders.create_loader(data_path)


def _code(fault: Exception) -> str:
    return (
        str(fault.response.get("Error", {}).get("Code")) if isinstance(fault, ClientError) else ""
    )


def _is_amazon(endpoint: str) -> bool:
    host = urlsplit(endpoint).hostname or ""
    return host.endswith((".amazonaws.com", ".amazonaws.com.cn", ".api.aws"))


def _is_set(session: botocore.session.Session, name: str) -> bool:
    return f"AWS_{name.upper()}" in os.environ or name in session.get_scoped_config()
