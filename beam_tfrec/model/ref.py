"""Where some bytes are."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import force_setattr

from beam_tfrec.model.problems import Rejection
from beam_tfrec.model.secrets import without_secrets


class ByteSpan(NamedTuple):
    """Where a value lies in a staging file, and its hash."""

    offset: int
    length: int
    stamp: str


Put = Callable[[bytes | memoryview], ByteSpan]


class Container(Protocol):
    """A chunk of a file whose values cannot be read by range. Its repr names its staging file."""

    @property
    def path(self) -> str: ...

    def entries(self, put: Put) -> Iterator[object]:
        """Reads the chunk, stages its values with `put`, and yields each row's facts as JSON."""


class Ref(Struct, frozen=True, gc=False):
    """A reference to some bytes: a file, a URL, a range of a file, or an embedded value."""

    path: str
    """The file that holds the bytes, by which people know them."""
    source: str = "file"
    """The bytes' reader: a name in `sources.SOURCES`. A file whose path is a URL is a "url"."""
    offset: int = 0
    length: int = 0
    data: bytes = b""
    """A value so small that it rides with its row, or the bytes that go before an embedded one."""
    stamp: str = ""
    """The hash of an embedded value. For a file, its stamp if this build has looked already."""
    pack: str = ""
    """The file that `offset` counts in. Without one, it is the staging file of `container`."""
    container: Container | None = None
    rejection: Rejection | None = None
    """Why the download failed, if it did."""
    signed: str = ""
    """A link as it was given, if it held a secret. `path` then has none, and is safe to show."""

    def __post_init__(self) -> None:
        if self.path[:1] == "h" and (public := without_secrets(self.path)) != self.path:
            force_setattr(self, "signed", self.path)
            force_setattr(self, "path", public)

    @property
    def address(self) -> str:
        """What to ask a server for."""
        return self.signed or self.path

    @property
    def is_url(self) -> bool:
        return self.path.startswith(("http://", "https://")) and self.source != "packed"
