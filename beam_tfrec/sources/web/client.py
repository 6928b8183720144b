"""One attempt at one address."""

import asyncio
import errno
import resource
import socket
from importlib import metadata
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from yarl import URL

from beam_tfrec.errors import RunError
from beam_tfrec.limits import MAX_FILE_BYTES
from beam_tfrec.model import Rejection
from beam_tfrec.options.sources import UrlOptions
from beam_tfrec.sources.web import addresses, answers

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_LONGEST_HEADER = 1 << 18
_OTHER_OPEN_FILES = 256
_LEFT_AS_THEY_ARE = "%/:?@!$&'()*+,;=[]"
_NOT_PUBLIC = Rejection(
    "private_url",
    "it leads to an address that is not public. If you trust the list, give --allow-private-urls.",
)


class Answer(NamedTuple):
    """What one request gave, and whether another try may go better."""

    data: bytes | Rejection
    may_pass: bool = False
    wait: float = 0
    """What Retry-After asks for."""
    is_silence: bool = False
    """The host did not answer at all."""


def open_session(options: UrlOptions) -> aiohttp.ClientSession:
    """Opens a session with no cookies, and no proxy, which would hide addresses from the guard."""
    _allow_open_files(options.url_connections + _OTHER_OPEN_FILES)
    connector = aiohttp.TCPConnector(
        limit=0,
        limit_per_host=options.url_host_connections,
        ttl_dns_cache=300,
        # A connection is used again at once or never, and a list may name a million hosts.
        keepalive_timeout=0.5,
        socket_factory=None if options.allow_private_urls else addresses.public_socket,
    )
    return aiohttp.ClientSession(
        connector=connector,
        max_line_size=_LONGEST_HEADER,
        max_field_size=_LONGEST_HEADER,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        headers={
            "User-Agent": f"{answers.AGENT}/{metadata.version('beam_tfrec')} (dataset builder)",
            "Accept-Encoding": "identity",
        },
    )


def _allow_open_files(count: int) -> None:
    """Raises the limit of open files, which is only 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


async def attempt(session: aiohttp.ClientSession, url: str, options: UrlOptions) -> Answer:
    """Redirects are followed here, so that each address is escaped as the first one is."""
    try:
        async with asyncio.timeout(options.url_timeout):
            for _ in range(_MOST_REDIRECTS + 1):
                async with session.get(_as_written(url), allow_redirects=False) as response:
                    if response.status not in _REDIRECTS or "Location" not in response.headers:
                        return await _read(response, options)
                    url = urljoin(url, response.headers["Location"])
        return Answer(Rejection("bad_url", f"it redirects over {_MOST_REDIRECTS} times."))
    except TimeoutError:
        detail = f"it took over {options.url_timeout:g} seconds (--url-timeout)."
        return Answer(Rejection("timeout", detail), may_pass=True, is_silence=True)
    except aiohttp.ClientConnectorError as error:
        return _not_connected(error)
    except (ValueError, aiohttp.NonHttpUrlClientError):
        return Answer(Rejection("bad_url", "it is, or redirects to, no valid http or https URL."))
    except (aiohttp.ClientError, OSError):
        return Answer(Rejection("unreachable", "the answer broke off."), may_pass=True)


def _as_written(url: str) -> URL:
    """Keeps a link's escapes. aiohttp would undo some, and so break a signed link."""
    parts, parsed = urlsplit(url), URL(url)
    path, query = (
        quote(component, _LEFT_AS_THEY_ARE, errors="surrogateescape")
        for component in (parts.path, parts.query)
    )
    return URL.build(
        scheme=parsed.scheme,
        authority=parsed.raw_authority,
        path=path,
        query_string=query,
        encoded=True,
    )


async def _read(response: aiohttp.ClientResponse, options: UrlOptions) -> Answer:
    limit = min(options.url_max_size, MAX_FILE_BYTES)
    if response.status != 200:
        wait = answers.retry_after(response.headers.get("Retry-After"))
        may_pass = response.status in answers.MAY_PASS
        return Answer(answers.bad_status(response.status), may_pass, wait if may_pass else 0)
    tags = () if options.ignore_robots else response.headers.getall("X-Robots-Tag", ())
    if refusal := answers.robots_refusal(tags):
        return Answer(refusal)
    blocks: list[bytes] = []
    size = 0
    while max(size, response.content_length or 0) <= limit:
        if not (block := await response.content.readany()):
            return Answer(b"".join(blocks))
        blocks.append(block)
        size += len(block)
    return Answer(Rejection("too_large", f"it has over {limit:,} bytes (--url-max-size)."))


def _not_connected(error: aiohttp.ClientConnectorError) -> Answer:
    """Describes a failed connection in our own words, so that the reject is the same each night."""
    if isinstance(error, aiohttp.ClientSSLError):
        return Answer(Rejection("unreachable", "its host's TLS or certificate is not valid."))
    cause = error.os_error
    if isinstance(cause, addresses.NotPublic):
        return Answer(_NOT_PUBLIC)
    if cause.errno in (errno.EMFILE, errno.ENFILE):
        raise RunError("This worker has too many open files. Lower --url-connections.")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        unknown = Rejection("unreachable", "its host's name was not found.")
        return Answer(unknown, cause.errno == socket.EAI_AGAIN, is_silence=True)
    return Answer(Rejection("unreachable", "its host takes no connection."), True, is_silence=True)
