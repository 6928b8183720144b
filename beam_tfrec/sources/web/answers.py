"""What a server's answer means for a row."""

import email.utils
import hashlib
import http
import re
import time
from collections.abc import Iterable

from beam_tfrec.errors import quoted
from beam_tfrec.model import Rejection

AGENT = "beam_tfrec"
MAY_PASS = {408, 425, 429, 500, 502, 503, 504}
_REFUSALS = {"noai", "noimageai", "noindex", "noimageindex", "none"}
# These take a value after a colon. Any other word before a colon names a robot.
_WITH_VALUES = {"max-snippet", "max-image-preview", "max-video-preview", "unavailable_after"}
_HASHES_BY_DIGITS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_HASH = re.compile(r"(?:(md5|sha1|sha256|sha512)[:=-])?([0-9a-f]+)")


def bad_status(status: int) -> Rejection:
    phrase = next((f" {known.phrase}" for known in http.HTTPStatus if known == status), "")
    return Rejection(f"http_{status}", f"the server answered {status}{phrase}.")


def robots_refusal(headers: Iterable[str]) -> Rejection | None:
    """`headers` are the values of X-Robots-Tag. A robot's name holds until the next one."""
    for header in headers:
        is_for_us = True
        for part in header.lower().split(","):
            first, colon, rest = map(str.strip, part.partition(":"))
            if colon and first not in _WITH_VALUES and " " not in first:
                is_for_us, first = first.replace("-", "_") in (AGENT, "*"), rest
            if is_for_us and first in _REFUSALS:
                detail = f"its owner asks that it not be used (X-Robots-Tag: {first})."
                return Rejection("robots", f"{detail} If it is yours, give --ignore-robots.")
    return None


def retry_after(header: str | None) -> float:
    """Returns the seconds that a Retry-After header asks to wait, or 0."""
    text = (header or "").strip()
    if text.isdecimal():
        return float(text)
    date = email.utils.parsedate_tz(text)
    try:
        return max(0, email.utils.mktime_tz(date) - time.time()) if date else 0
    except (OverflowError, ValueError):
        return 0


def wrong_hash(data: bytes, checksum: str, algorithm: str) -> Rejection | None:
    """Under "auto", a checksum that is no known hash is a version, and is not checked."""
    if not checksum or algorithm == "none":
        return None
    found = _HASH.fullmatch(checksum.lower())
    if algorithm == "auto":
        algorithm = (found[1] or _HASHES_BY_DIGITS.get(len(found[2]), "")) if found else ""
    if not algorithm:
        return None
    actual = hashlib.new(algorithm, data, usedforsecurity=False).hexdigest()
    if found and found[2] == actual:
        return None
    return Rejection(
        "wrong_hash",
        f"its {algorithm} is {actual}, but the manifest has {quoted(checksum)}. "
        "If that is no hash of the file, give --url-hash none.",
    )
