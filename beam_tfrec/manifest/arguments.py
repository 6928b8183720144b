"""What a user names as an input: [SPLIT=]file, glob or folder."""

from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import UsageError
from beam_tfrec.options import values
from beam_tfrec.storage import paths


class ManifestArgument(NamedTuple):
    """One input of a build: an absolute path or glob, and the split that it was given, if any."""

    pattern: str
    split: str | None

    def __str__(self) -> str:
        return f"{self.split}={self.pattern}" if self.split else self.pattern


def parse_argument(argument: paths.PathLike, base: str | None = None) -> ManifestArgument:
    """Parses [SPLIT=]PATH. The path is made absolute, since workers have another working folder."""
    whole = paths.absolute(argument, base)
    split, equals, rest = str(argument).partition("=")
    if not equals or paths.scheme(split) or (not paths.scheme(whole) and storage.expand(whole)):
        return ManifestArgument(whole, None)
    pattern = paths.absolute(rest, base)
    try:
        return ManifestArgument(pattern, values.split_name(split))
    except ValueError as error:
        if storage.expand(pattern):
            raise UsageError(f"{argument}: {error}.") from None
        return ManifestArgument(whole, None)
