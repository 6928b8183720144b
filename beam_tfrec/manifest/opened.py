"""A manifest as the formats see it: opened once, with its start at hand for recognising it."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from io import BufferedIOBase

from beam_tfrec import storage
from beam_tfrec.manifest.parts import Manifest
from beam_tfrec.manifest.text import Text, open_bytes
from beam_tfrec.options import Options


class OpenManifest(ExitStack):
    """An open manifest file. Nothing is read until a format asks for it."""

    def __init__(self, manifest: Manifest, options: Options) -> None:
        super().__init__()
        self.manifest = manifest
        self.options = options
        self.is_folder = storage.stat(manifest.path) is None or storage.is_archive(manifest.path)
        self._text: Text | None = None

    @cached_property
    def stream(self) -> BufferedIOBase:
        """The file's bytes, with any gzip undone."""
        return self.enter_context(open_bytes(self.manifest))

    @cached_property
    def first_bytes(self) -> bytes:
        if self.is_folder:
            return b""
        start = self.stream.read(64)
        self.stream.seek(0)
        return start

    @cached_property
    def _pieces(self) -> Iterator[str]:
        self._text = Text(self.manifest, self.stream, self.options.columns.manifest_encoding)
        return self._text.pieces()

    @cached_property
    def first_text(self) -> str:
        """About the first megabyte of the text. Raises UsageError if the file is not text."""
        return "".join(itertools.islice(self._pieces, 2))

    def text(self) -> Iterator[str]:
        """The whole text in pieces. It can be read only once."""
        return itertools.chain([self.first_text], self._pieces)

    @property
    def encoding(self) -> str | None:
        return self._text.encoding if self._text else None
