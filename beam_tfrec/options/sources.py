"""The options for images that are not loose files."""

from collections.abc import Mapping
from dataclasses import dataclass

from beam_tfrec.options import values
from beam_tfrec.options.define import choice, option, switch

ROLES = ("image", "height", "width", "depth", "shape", "dtype")
_SAMPLE_TYPES = ("uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64")


def _seconds(value: object) -> float:
    seconds = float(str(value).removesuffix("s"))
    if not 0 < seconds <= 3600:
        raise ValueError("expected seconds, above 0 and up to 3600")
    return seconds


def _roles(value: object) -> tuple[tuple[str, str], ...]:
    if isinstance(value, Mapping):
        value = [f"{role}={name}" for role, name in value.items()]
    named = {}
    for pair in values.names(value):
        role, _, name = map(str.strip, pair.partition("="))
        if role not in ROLES or not name:
            raise ValueError(
                f"expected ROLE=NAME, where ROLE is one of {', '.join(ROLES)}. "
                "Other features are named as columns are, as with --label-column"
            )
        named[role] = name
    return tuple(sorted(named.items()))


@dataclass(frozen=True)
class TfrecordOptions:
    """For building from TFRecord files. Their other features are columns."""

    tfrecord_features: tuple[tuple[str, str], ...] = option(
        _roles, "ROLE=NAME,...", f"the features that hold the {', '.join(ROLES)}", ()
    )
    tfrecord_dtype: str | None = option(
        values.one_of(*_SAMPLE_TYPES), "TYPE", "the type of raw samples (default: uint8)"
    )


@dataclass(frozen=True)
class UrlOptions:
    """For paths that start with http:// or https://. The limits are for each worker."""

    allow_private_urls: bool = switch("also download from addresses that are not public")
    ignore_robots: bool = switch("for links that are your own: ignore X-Robots-Tag")
    url_connections: int = option(
        values.whole(1, 4096), "N", "downloads in flight (default: 256)", 256
    )
    url_host_connections: int = option(
        values.whole(1, 4096), "N", "of those, to one host (default: 32)", 32
    )
    url_timeout: float = option(
        _seconds, "SECONDS", "for the whole of one attempt (default: 30)", 30.0
    )
    url_retries: int = option(
        values.whole(0, 10), "N", "after a fault that may pass (default: 2)", 2
    )
    url_max_size: int = option(
        values.byte_size, "SIZE", "reject a larger download (default: 50MB)", 50_000_000
    )
    url_hash: str = choice(
        "auto|md5|sha1|sha256|sha512|none", "check downloads against --checksum-column"
    )
