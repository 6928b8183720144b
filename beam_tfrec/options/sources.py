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
        _roles,
        "ROLE=NAME,...",
        "Which features hold the image and describe it, as in 'image=img,height=rows'. ROLE is "
        f"one of {', '.join(ROLES)}.",
        (),
    )
    tfrecord_dtype: str | None = option(
        values.one_of(*_SAMPLE_TYPES),
        "TYPE",
        "The type of the values in raw images, such as uint16. Default: uint8.",
    )


@dataclass(frozen=True)
class UrlOptions:
    """For paths that start with http:// or https://. The limits are for each worker."""

    allow_private_urls: bool = switch(
        "Also download from addresses that are not public, such as those of your own network."
    )
    ignore_robots: bool = switch(
        "Download an image even if its X-Robots-Tag header forbids its use. Give this only for "
        "your own images."
    )
    url_connections: int = option(
        values.whole(1, 4096),
        "N",
        "The maximum number of downloads at one time. Default: 256.",
        256,
    )
    url_host_connections: int = option(
        values.whole(1, 4096),
        "N",
        "The maximum number of downloads from one host at one time. Default: 32.",
        32,
    )
    url_timeout: float = option(
        _seconds,
        "SECONDS",
        "The time limit for one whole attempt at a download. Default: 30.",
        30.0,
    )
    url_retries: int = option(
        values.whole(0, 10),
        "N",
        "How many times to retry after a temporary fault, such as a timeout. Default: 2.",
        2,
    )
    url_max_size: int = option(
        values.byte_size,
        "SIZE",
        "Reject a row whose download is larger than this. Default: 50MB.",
        50_000_000,
    )
    url_hash: str = choice(
        "auto|md5|sha1|sha256|sha512|none",
        "The kind of hash in --checksum-column, against which each download is checked. auto "
        "decides from the length of the hash.",
    )
