"""A short cut for reading many objects or ranges from S3, at a fraction of boto3's CPU time.

obstore is only ever a short cut, and boto3 decides everything. boto3 finds the credentials, the
region and the endpoint, and gets every request that obstore does not answer with success. It also
gets what obstore would get wrong: keys that it rewrites or refuses, and a forked process, in which
it hangs.
"""

import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from beam_tfrec.storage.objects import TIMEOUT_SECONDS
from beam_tfrec.storage.store import Stat, TooLarge

if TYPE_CHECKING:
    from botocore.credentials import Credentials
    from obstore.store import S3Config, S3Credential, S3Store

_ODD_KEY = re.compile(r"(?:^|/)\.{0,2}(?:/|$)|[\x00-\x1f\x7f]")
_REST_SECONDS = 30
# boto3 renews credentials ten minutes or more before they end, and obstore asks five minutes early.
_CREDENTIALS_LAST = timedelta(minutes=8)

# Never freed, because in a forked child that would wait for threads that are not there.
_stores: list["S3Store"] = []
_owner: int | None = None


class Route(NamedTuple):
    """How boto3 reached a bucket."""

    address: str
    """All of an object's URL that comes before the slash and its key."""
    region: str
    credentials: "Credentials | None"
    requester_pays: bool


class S3Reader:
    """Reads S3 with obstore, which is quicker. A method returns None to leave that to boto3."""

    def __init__(self, bucket: str, route: Route) -> None:
        self._store = _open(bucket, route)
        self._rests_until = 0.0

    def stat(self, key: str) -> Stat | None:
        if not self._store or not self._takes(key):
            return None
        try:
            found = self._store.head(key)
        except Exception as fault:
            self._rest_after(fault)
            return None
        return Stat(found["size"], found["e_tag"]) if found["e_tag"] else None

    def read(self, key: str, limit: int) -> tuple[bytes, str] | None:
        if not self._store or not self._takes(key):
            return None
        try:
            answer = self._store.get(key)
            size, stamp = (found := answer.meta)["size"], found["e_tag"]
            data = answer.bytes().to_bytes() if size <= limit else b""
        except Exception as fault:
            self._rest_after(fault)
            return None
        if stamp and size > limit:
            raise TooLarge(Stat(size, stamp))
        return (data, stamp) if stamp and len(data) == size else None

    def read_range(self, key: str, offset: int, length: int) -> bytes | None:
        if not self._store or not self._takes(key) or length < 1:
            return None
        try:
            return self._store.get_range(key, start=offset, length=length).to_bytes()
        except Exception as fault:
            self._rest_after(fault)
            return None

    def _takes(self, key: str) -> bool:
        return time.monotonic() >= self._rests_until and not _ODD_KEY.search(key)

    def _rest_after(self, fault: Exception) -> None:
        """A store that is in trouble should not get every request twice."""
        if not isinstance(fault, FileNotFoundError):
            self._rests_until = time.monotonic() + _REST_SECONDS


def _open(bucket: str, route: Route) -> "S3Store | None":
    global _owner
    if _owner not in (None, os.getpid()):
        return None
    _owner = os.getpid()
    config: S3Config = {
        "endpoint": route.address,
        "aws_endpoint_url_s3": route.address,
        # The address already has the bucket in it, in its host or its path.
        "virtual_hosted_style_request": True,
        "region": route.region,
        "request_payer": route.requester_pays,
        "skip_signature": route.credentials is None,
    }
    wait = timedelta(seconds=TIMEOUT_SECONDS)
    try:
        from obstore.store import S3Store

        store = S3Store(
            bucket,
            config=config,
            credential_provider=_provider(route.credentials),
            client_options={"allow_http": True, "connect_timeout": wait, "timeout": wait},
            retry_config={"max_retries": 0},
        )
    except Exception:
        # It is not installed, or it dislikes an AWS_ variable that boto3 accepts.
        return None
    _stores.append(store)
    return store


def _provider(credentials: "Credentials | None") -> Callable[[], "S3Credential"]:
    """Given even for a public bucket, so that obstore never looks for credentials itself."""

    def provide() -> "S3Credential":
        frozen = credentials.get_frozen_credentials() if credentials else None
        return {
            "access_key_id": frozen.access_key if frozen else "",
            "secret_access_key": frozen.secret_key if frozen else "",
            "token": frozen.token if frozen else None,
            "expires_at": datetime.now(UTC) + _CREDENTIALS_LAST,
        }

    return provide
