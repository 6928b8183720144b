"""Passwords, tokens and signatures in links. They are sent to the server, and to nowhere else."""

import re

_USER = re.compile(r"(https?://)[^/?#\s]*@", re.IGNORECASE)
_PARAMETER = re.compile(r"""(\?|&(?:amp;)?)([\w-]+=[^&?\s#"'<>]*)""")
_SIGNATURE = re.compile(r"[?&;](?:[\w-]*signature|sig|hmac|hm|oh)=", re.IGNORECASE)
_SECRET = re.compile(
    r"(?:[\w-]*(?:signature|token|secret|password|credential|auth|access_?(?:key_?)?id)"
    r"|[\w-]*(?:api|auth|access|secret|private)[_-]?key|x-(?:amz|goog|oss)-[\w-]+"
    r"|sig|hmac|hdnts|jwt|authorization|passwd|pwd|__token__)=|key=AIza",
    re.IGNORECASE,
)
_EXPIRY = re.compile(r"exp(?:ires?|iry|iration)?(?:_?at)?=", re.IGNORECASE)
# They change with each signing, by Amazon, Google, Azure, Tencent, Discord or Meta. In a link
# that has no signature, they could say which image is meant.
_PART_OF_A_SIGNATURE = re.compile(
    r"(?:policy|key-pair-id|keyname|q-[\w-]+|ex|is|hm|oh|oe|_nc_\w+"
    r"|s[veptris]|s[ip]p|spr|srt|sdd|ses|sk[otesv](?:id)?|s[au]oid|scid)=",
    re.IGNORECASE,
)
_AFTER_THE_HOST = re.compile(r"(https?://[^/?#\s]+)[/?#].*?(?=[.,:]?(?:\s|$))", re.IGNORECASE)
_LOST_START = re.compile(r"\0(&(?:amp;)?)?")


def without_secrets(text: str) -> str:
    """The text without its links' secrets, so that a link reads alike however it was signed.

    `text` may be a message with links in it.
    """
    if "://" not in text or not ("?" in text or "@" in text) or "http" not in text.lower():
        return text
    text = _USER.sub(r"\1", text)
    is_signed = _SIGNATURE.search(text)
    if not (is_signed or _secrets_in(text)):
        return text
    doomed = [_SECRET, _EXPIRY, *([_PART_OF_A_SIGNATURE] if is_signed else [])]

    def public(found: re.Match[str]) -> str:
        if not any(pattern.match(found[2]) for pattern in doomed):
            return found[0]
        return "\0" if found[1] == "?" else ""

    # Where the first parameter went, the next one that stays takes its question mark.
    return _LOST_START.sub(lambda lost: "?" if lost[1] else "", _PARAMETER.sub(public, text))


def host_only(text: str) -> str:
    """Cuts every link in a message short, after its host."""
    return _AFTER_THE_HOST.sub(r"\1/...", without_secrets(text))


def _secrets_in(text: str) -> list[str]:
    return [parameter for _, parameter in _PARAMETER.findall(text) if _SECRET.match(parameter)]


def token_of(link: str) -> str:
    """A link's secrets that may also say which image is meant, as a signature cannot."""
    return "" if _SIGNATURE.search(link) else "&".join(_secrets_in(link))


def scrubbed(value: object) -> object:
    """A text, or a list of values, without the secrets of any links in it."""
    if isinstance(value, list):
        return list(map(scrubbed, value))
    return without_secrets(value) if isinstance(value, str) else value
