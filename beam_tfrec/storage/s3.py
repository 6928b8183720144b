"""Amazon S3 and stores that speak its protocol."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import boto3
import botocore.config
import urllib3
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from beam_tfrec.storage.objects import (
    CONNECTIONS,
    TIMEOUT_SECONDS,
    ObjectStore,
    bucket_and_key,
    bucket_and_prefix,
)
from beam_tfrec.storage.store import Child, Stat, TooLarge


class S3Store(ObjectStore):
    faults = (BotoCoreError, ClientError, urllib3.exceptions.HTTPError, OSError)

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """`settings` holds Beam's --s3_* options; without them boto3 finds its own."""
        self._client = boto3.session.Session().client(
            "s3",
            endpoint_url=settings.get("s3_endpoint_url"),
            region_name=settings.get("s3_region_name"),
            aws_access_key_id=settings.get("s3_access_key_id"),
            aws_secret_access_key=settings.get("s3_secret_access_key"),
            aws_session_token=settings.get("s3_session_token"),
            use_ssl=not settings.get("s3_disable_ssl"),
            verify=settings.get("s3_verify"),
            config=botocore.config.Config(
                max_pool_connections=CONNECTIONS,
                connect_timeout=TIMEOUT_SECONDS,
                read_timeout=TIMEOUT_SECONDS,
                retries={"total_max_attempts": 1},
            ),
        )

    def status_of(self, fault: Exception) -> int | None:
        if isinstance(fault, NoCredentialsError):
            return 401
        response = getattr(fault, "response", None)
        if not isinstance(fault, ClientError) or not response:
            return None
        if response.get("Error", {}).get("Code") == "RequestTimeout":
            return 408
        return int(response["ResponseMetadata"]["HTTPStatusCode"])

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
        with self._object(path) as address:
            return _stat(self._client.head_object(**address))

    def read(self, path: str, limit: int) -> tuple[bytes, str]:
        with self._object(path) as address:
            response = self._client.get_object(**address)
        found = _stat(response)
        with closing(response["Body"]) as body:
            if found.size > limit:
                raise TooLarge(found)
            return body.read(), found.stamp

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        with self._object(path) as address:
            try:
                span = f"bytes={offset}-{offset + length - 1}"
                return bytes(self._client.get_object(**address, Range=span)["Body"].read())
            except ClientError as fault:
                if self.status_of(fault) == 416:
                    return b""
                raise

    def children(self, folder: str) -> Iterator[Child]:
        bucket, prefix = bucket_and_prefix(folder)
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
            for found in page.get("CommonPrefixes", ()):
                yield Child(found["Prefix"][len(prefix) : -1], True)
            for found in page.get("Contents", ()):
                yield Child(found["Key"][len(prefix) :], False)

    def commit(self, scratch: str, path: str) -> None:
        with open(scratch, "rb") as file:
            self._client.upload_fileobj(file, *bucket_and_key(path))

    def clone(self, source: str, path: str) -> None:
        with self._object(source) as address:
            self._client.copy(address, *bucket_and_key(path))

    def swap(self, path: str, expected: str | None, data: bytes) -> None:
        bucket, key = bucket_and_key(path)
        condition = {"IfNoneMatch": "*"} if expected is None else {"IfMatch": expected}
        try:
            self._client.put_object(Bucket=bucket, Key=key, Body=data, **condition)
        except ClientError as fault:
            status = self.status_of(fault)
            if status == 501:
                # The store has no conditional writes; docs/regeneration.md says what still holds.
                self._client.put_object(Bucket=bucket, Key=key, Body=data)
            elif status != 412 and not (status == 404 and expected):
                raise

    def delete(self, path: str) -> None:
        bucket, key = bucket_and_key(path)
        self._client.delete_object(Bucket=bucket, Key=key)


def _stat(response: Mapping[str, Any]) -> Stat:
    return Stat(response["ContentLength"], response["ETag"])
