"""The errors that users see, each with the command's exit status."""

import difflib
import itertools
import json
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from beam_tfrec.model import Rejection
from beam_tfrec.model.secrets import without_secrets
from beam_tfrec.reports import BuildReport


class Error(Exception):
    """The base of all our errors. One that `build` raises carries the build's `report`.

    Examples:
        >>> try:
        ...     beam_tfrec.build("train.csv", "out")
        ... except beam_tfrec.Error as error:
        ...     print(error, error.report.status)
    """

    exit_status = 3
    report: BuildReport | None = None

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class DataError(Error):
    """The data failed a check, as in a refused build or a damaged shard.

    Examples:
        >>> try:
        ...     beam_tfrec.build("train.csv", "out")
        ... except beam_tfrec.DataError as error:
        ...     print(error, error.report.rejected)
    """

    exit_status = 1


class Advice(NamedTuple):
    """One way to run a refused build again."""

    purpose: str
    flags: Sequence[str] = ()
    ignores: Sequence[str] = ()
    """Patterns for --ignore-files."""
    manifests: Sequence[str] = ()
    """In place of the one that was refused."""

    @property
    def words(self) -> list[str]:
        ignores = (
            word for pattern in dict.fromkeys(self.ignores) for word in ("--ignore-files", pattern)
        )
        return [*self.flags, *ignores]

    def followed_by(self, other: "Advice") -> "Advice":
        """With the answer to the question that this one raises. Of two values the later counts."""
        starts = [i for i, word in enumerate(self.flags) if word.startswith("--")]
        groups = (self.flags[i:j] for i, j in itertools.pairwise([*starts, None]))
        kept = [word for group in groups if group[0] not in other.flags for word in group]
        purpose = f"{self.purpose}, and {other.purpose[:1].lower()}{other.purpose[1:]}"
        manifests = other.manifests or self.manifests
        return Advice(purpose, [*kept, *other.flags], [*self.ignores, *other.ignores], manifests)

    def together_with(self, other: "Advice") -> "Advice":
        return self._replace(
            flags=[*self.flags, *other.flags], ignores=[*self.ignores, *other.ignores]
        )


class UsageError(Error, ValueError):
    """An option is wrong, or a manifest cannot be understood. It is also a `ValueError`.

    Examples:
        >>> try:
        ...     beam_tfrec.build("train.csv", "out", resize="large")
        ... except beam_tfrec.UsageError as error:
        ...     print(error)
    """

    exit_status = 2
    advice: Sequence[Advice] = ()
    """What its message says in words, for a caller that can make whole commands of it."""


class RunError(Error):
    """Storage or the runner failed. Trying again may help.

    Examples:
        >>> try:
        ...     beam_tfrec.build("train.csv", "out")
        ... except beam_tfrec.RunError:
        ...     beam_tfrec.build("train.csv", "out")  # Goes on from the finished shards.
    """


class WriteError(RunError):
    """A file could not be written. Nothing of it is left, so the writer may start it again."""


class SkipRow(Exception):
    """Raise this in a `transform` to skip its row. The row counts as `skipped`.

    Examples:
        >>> def without_dark_images(row):
        ...     if row["image"].mean() < 10:
        ...         raise beam_tfrec.SkipRow
        ...     return row
        >>> beam_tfrec.build("train.csv", "lit", transform=without_dark_images)
    """


class Reject(Exception):
    """Carries a Rejection up to whoever accounts for the row.

    The same row and files always give the same one.
    """

    def __init__(self, reason: str, detail: str, path: str = "", view: int = 0) -> None:
        super().__init__(reason, detail, path, view)
        self.rejection = Rejection(reason, detail, path, view)

    def __str__(self) -> str:
        return str(self.rejection)


def suggest(
    word: str,
    choices: Iterable[str],
    fold: Callable[[str], str] = str.casefold,
    likeness: float = 0.6,
) -> str:
    """A sentence that offers the choice nearest to a mistyped word, or nothing."""
    by_folded = {fold(choice): choice for choice in choices}
    nearest = difflib.get_close_matches(fold(word), by_folded, n=1, cutoff=likeness)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


def suggest_option(name: str, options: Iterable[str]) -> str:
    """Like `suggest`, but stricter: among hundreds of options, some resemble any word."""
    return suggest(name, options, lambda option: option.replace("_", "-").strip("-").lower(), 0.8)


def command(*words: str) -> str:
    """Returns a command to suggest. All are made here, so that text stays text in a shell."""
    return shlex.join(["beam-tfrec", *map(without_secrets, words)])


def quoted(value: object) -> str:
    """Users' text for a message: on one line, and short."""
    text = "".join(
        c if c.isprintable() else ascii(c)[1:-1] for c in without_secrets(str(value))[:200]
    )
    return f'"{text}"'


def as_json(value: object) -> str:
    """A value from a user's file for a message, as JSON and not as Python would print it."""
    if isinstance(value, str):
        return quoted(value)
    try:
        return quoted(json.dumps(value, ensure_ascii=False, default=str))[1:-1]
    except TypeError:
        return quoted(in_words(value))


def in_words(value: object) -> str:
    """A setting for a message, without the brackets and quotes of Python's lists and dicts."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_as_part(part)}" for name, part in value.items()) or "none"
    if isinstance(value, list | tuple | set | frozenset):
        return ",".join(map(_as_part, value)) or "none"
    return "none" if value is None else str(value)


def _as_part(value: object) -> str:
    is_nested = isinstance(value, Mapping | list | tuple)
    return f"({in_words(value)})" if is_nested else in_words(value)
