"""What every format of `export` can be asked."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from beam_tfrec.dataset_format.metadata import Metadata


class Format(ABC):
    """One format of `export`.

    `write` and `read` yield the same bytes for a sound file, which is how it is checked.
    """

    suffix: ClassVar[str]

    def __init__(self, metadata: Metadata) -> None:
        """Raises UsageError if a library is missing."""
        self.metadata = metadata
        self.warnings: set[str] = set()

    def follow(self, first: str) -> None:  # noqa: B027 - most repeat nothing
        """Notes that the file to write comes after `first` in its split, and need not repeat it."""

    @abstractmethod
    def write(self, payloads: Iterable[bytes], path: str) -> Iterator[bytes]:
        """Writes Examples to a local file, and yields all that it puts there."""

    @abstractmethod
    def read(self, path: str) -> Iterator[bytes]:
        """All that a local file holds, by the format's own reader."""

    def side_files(self, files: Mapping[str, list[str]]) -> dict[str, bytes]:
        """What a loader needs beside the files of each split, by name."""
        return {}
