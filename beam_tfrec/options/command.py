"""Commands that we suggest. They are quoted here, so that users' text stays text in a shell."""

import itertools
import shlex
from collections.abc import Iterator, Sequence

from beam_tfrec.options import DEFINITIONS, Options, flag


def build_command(
    manifests: Sequence[str], output: str, options: Options, more: Sequence[str] = ()
) -> str:
    """The build that was asked for, with `more` flags in place of those of the same names."""
    given = (
        word
        for name, value in options.given.items()
        if DEFINITIONS[name].repeats or flag(name) not in more
        for word in _as_flags(name, value)
    )
    return shlex.join(["beam-tfrec", "build", *manifests, "--output", output, *given, *more])


def with_flags(options: Options, words: Sequence[str]) -> Options:
    """The options for reading manifests, as they would be with these flags added."""
    given = {name: value for name, value in options.given.items() if name != "transform"}
    for word, following in itertools.pairwise([*words, "--"]):
        if word.startswith("--"):
            given[word[2:].replace("-", "_")] = following.startswith("--") or following
    return Options.parse(given)


def _as_flags(name: str, value: object) -> Iterator[str]:
    if isinstance(value, bool):
        yield flag(name) if value else f"{flag(name)}=false"
        return
    if isinstance(value, dict):
        value = [f"{key}={share}" for key, share in value.items()]
    if not isinstance(value, list):
        value = [value]
    for text in map(str, value if DEFINITIONS[name].repeats else [",".join(map(str, value))]):
        yield from [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]
