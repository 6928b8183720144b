"""Passwords, tokens and signatures in links. They are sent to the server, and to nowhere else."""

import re

_USER = re.compile(r"(https?://)[^/?#\s]*@", re.IGNORECASE)
_QUERY = re.compile(r"""\?([^\s#"'<>?]+)""")
_SIGNATURE = re.compile(r"(?:^|[?&])(?:[\w-]*signature|sig|hmac|hm|oh)=", re.IGNORECASE)
_SECRET = re.compile(
    r"(?:[\w-]*(?:signature|token|secret|password|credential|api[_-]?key|access_?(?:key_?)?id)"
    r"|x-(?:amz|goog|oss)-[\w-]+|sig|hmac|hdnts|jwt|auth|authorization|passwd|pwd|__token__)="
    r"|key=AIza",
    re.IGNORECASE,
)
# They change with each signing, by Amazon, Google, Azure, Tencent, Discord or Meta. In a link
# that has no signature, they could say which image is meant.
_PART_OF_A_SIGNATURE = re.compile(
    r"(?:expires?|exp|policy|key-pair-id|keyname|q-[\w-]+|ex|is|hm|oh|oe|_nc_\w+"
    r"|s[veptris]|s[ip]p|spr|srt|sdd|ses|sk[otesv](?:id)?|s[au]oid|scid)=",
    re.IGNORECASE,
)


def without_secrets(text: str) -> str:
    """The same for a link however it was signed. `text` may be a message with links in it."""
    if "://" not in text or not ("?" in text or "@" in text) or "http" not in text.lower():
        return text
    return _QUERY.sub(_public_query, _USER.sub(r"\1", text))


def _public_query(found: re.Match[str]) -> str:
    has_signature = _SIGNATURE.search(found[1])
    kept = [
        it
        for it in found[1].split("&")
        if not (_SECRET.match(it) or (has_signature and _PART_OF_A_SIGNATURE.match(it)))
    ]
    return "?" + "&".join(kept) if kept else ""


def token_of(link: str) -> str:
    """Secrets that may also say which image is meant, as a signature or a password cannot."""
    query = link.partition("?")[2]
    return "" if _SIGNATURE.search(query) else "&".join(filter(_SECRET.match, query.split("&")))


def scrubbed(value: object) -> object:
    """Of text, or of a list of values."""
    if isinstance(value, list):
        return list(map(scrubbed, value))
    return without_secrets(value) if isinstance(value, str) else value
