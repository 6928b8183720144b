"""Which store serves a path, and the settings that say how to reach it."""

import os
import threading
from collections.abc import Mapping

from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.storage import paths
from beam_tfrec.storage.local import LocalStore
from beam_tfrec.storage.objects import Access, Settings, bucket_and_key
from beam_tfrec.storage.store import Store

_EXTRAS = {"s3": "aws", "gs": "gcp", "az": "azure"}
_VARIABLES = {
    name: f"BEAM_TFREC_{name.upper()}"
    for name in ("public_buckets", "requester_pays_buckets", "gcs_billing_project")
}

local = LocalStore()
_settings: dict[str, str] = {}
# Making a client takes longer than fetching an image, so a process keeps them.
_clients: dict[tuple[str, Access], Store] = {}
_by_bucket: dict[tuple[str, str], Store] = {}
_lock = threading.Lock()


def _forget() -> None:
    _clients.clear()
    _by_bucket.clear()


def _start_afresh() -> None:
    """Drops the clients after a fork.

    The child shares its parent's connections, and another thread may have held the lock.
    """
    global _lock
    _lock = threading.Lock()
    _forget()


os.register_at_fork(after_in_child=_start_afresh)


def configure(settings: Mapping[str, object]) -> None:
    """Sets how this process reaches object stores. The names are those of the flags."""
    given = {name: str(value) for name, value in settings.items() if value}
    _access_by_bucket(given)
    with _lock:
        if given != _settings:
            _settings.clear()
            _settings.update(given)
            _forget()


def environment_settings() -> dict[str, str]:
    """The settings that our own environment variables give. Those of `configure` override them."""
    return {
        name: value for name, variable in _VARIABLES.items() if (value := os.environ.get(variable))
    }


def store_of(path: str) -> Store:
    scheme = paths.scheme(path)
    if not scheme:
        return local
    bucket = scheme, bucket_and_key(path)[0]
    with _lock:
        if bucket not in _by_bucket:
            settings = environment_settings() | _settings
            access = _access_by_bucket(settings).get(bucket, Access.SIGNED)
            if (scheme, access) not in _clients:
                _clients[scheme, access] = _connect(scheme, path, settings, access)
            _by_bucket[bucket] = _clients[scheme, access]
        return _by_bucket[bucket]


def account_of(path: str) -> str:
    """The account that a path is in, or "" if its store has none, or is not set up."""
    try:
        return store_of(path).account()
    except UsageError:
        return ""


def _access_by_bucket(settings: Settings) -> dict[tuple[str, str], Access]:
    found: dict[tuple[str, str], Access] = {}
    for name, access, schemes in (
        ("public_buckets", Access.PUBLIC, ("s3", "gs", "az")),
        ("requester_pays_buckets", Access.REQUESTER_PAYS, ("s3", "gs")),
    ):
        for address in settings.get(name, "").replace(",", " ").split():
            scheme, (bucket, key) = paths.scheme(address), bucket_and_key(address)
            if scheme not in schemes or not bucket or key:
                raise UsageError(
                    f"--{name} (or {_VARIABLES[name]}) takes whole buckets, as in "
                    f"s3://photos,gs://scans. {quoted(address)} is not one."
                )
            if found.setdefault((scheme, bucket), access) != access:
                raise UsageError(
                    f"{address} is named as both public and requester-pays. A requester who pays "
                    "needs credentials, so take it out of --public_buckets."
                )
    return found


def _connect(scheme: str, path: str, settings: Settings, access: Access) -> Store:
    try:
        if scheme == "s3":
            from beam_tfrec.storage.s3 import S3Store

            return S3Store(settings, access)
        if scheme == "gs":
            from beam_tfrec.storage.gcs import GcsStore

            return GcsStore(settings, access)
        if scheme == "az":
            from beam_tfrec.storage.azure import AzureStore

            return AzureStore(settings, access)
    except ImportError:
        raise UsageError(
            f"{path}: {scheme}:// paths need the {_EXTRAS[scheme]} extra. "
            f'Install it: pip install "beam_tfrec[{_EXTRAS[scheme]}]"'
        ) from None
    raise UsageError(
        f"{path}: {scheme}:// paths are not supported. Copy the files to a disk, or to "
        "s3://, gs:// or az:// first."
    )
