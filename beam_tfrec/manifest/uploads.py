"""How Label Studio spells the path of a file that it serves, in every one of its exports."""

import re
from urllib.parse import unquote

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-(?=.)")
"""The hash that Label Studio puts before the name of each upload."""

_ON_ITS_SERVER = re.compile(r"(?:https?://[^/]+)?/data/(?:local-files/\?d=|upload/(?:\d+/)?)(.*)")


def served_path(written: str) -> str | None:
    """The path within Label Studio's storage, if this is an address on its server."""
    served = _ON_ITS_SERVER.fullmatch(written)
    return unquote(served[1]) if served else None
