"""What every kind of storage provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple


class Stat(NamedTuple):
    """A file's size and stamp."""

    size: int
    stamp: str
    """Changes when the content does: size and times, an ETag, a generation."""


class Child(NamedTuple):
    """A file or folder that lies directly in a folder."""

    name: str
    is_folder: bool


class TooLarge(Exception):
    """A file is larger than the limit with which it was to be read."""

    def __init__(self, stat: Stat) -> None:
        super().__init__(stat)
        self.stat = stat


class Store(ABC):
    """One kind of storage. Paths are never patterns. A missing file is a FileNotFoundError."""

    attempts: int
    can_repeat_commit = True
    faults: tuple[type[Exception], ...]
    """The errors that mean storage failed."""

    def is_transient(self, fault: Exception) -> bool:
        return True

    def is_throttled(self, fault: Exception) -> bool:
        """Whether the store asks for fewer requests, which is worth a long wait."""
        return False

    def recover_from(self, fault: Exception) -> None:  # noqa: B027
        """Drops whatever would make the next request fail in the same way."""

    def account(self) -> str:
        """The account that paths are in, for a store whose paths do not say."""
        return ""

    def advice(self, fault: Exception) -> str:
        """What a user can do about a fault, as a sentence, if anything is known."""
        return ""

    @abstractmethod
    def stat(self, path: str) -> Stat: ...

    @abstractmethod
    def read(self, path: str, limit: int) -> tuple[bytes, str]:
        """The content and its stamp, in one request. Raises TooLarge past `limit` bytes."""

    @abstractmethod
    def read_range(self, path: str, offset: int, length: int) -> bytes: ...

    def read_as_stored(self, path: str, limit: int) -> bytes:
        """Returns all that `read_range` can give, with the checks that `read` makes."""
        return self.read(path, limit)[0]

    def read_start(self, path: str, length: int) -> bytes:
        """Returns the start of what `read` gives, which may not be the bytes as stored."""
        return self.read_range(path, 0, length)

    @abstractmethod
    def children(self, folder: str) -> Iterator[Child]: ...

    @abstractmethod
    def stats_in(self, folder: str, limit: int | None) -> dict[str, Stat]: ...

    @abstractmethod
    def scratch_path(self, path: str) -> str:
        """A new local file in which to prepare the content of `path`."""

    @abstractmethod
    def commit(self, scratch: str, path: str) -> None:
        """Makes the scratch file appear at `path`, whole and durable, or not at all."""

    @abstractmethod
    def clone(self, source: str, path: str) -> None:
        """Gives a file that will never change a second name."""

    @abstractmethod
    def swap(self, path: str, expected: str | None, data: bytes) -> None:
        """Writes `data` only if the file's stamp is `expected` (None: if there is no file)."""

    @abstractmethod
    def delete(self, path: str) -> None: ...
