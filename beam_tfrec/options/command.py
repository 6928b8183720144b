"""Options as the flags of a command that we suggest, and back."""

import itertools
from collections.abc import Iterator, Sequence

from beam_tfrec.errors import command
from beam_tfrec.options import DEFINITIONS, Options, flag

_OF_USERS_CODE = (
    "transform",
    "batch_transform",
    "batch_size",
    "code_version",
    "image_encoding",
    "quality",
)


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
    return command("build", *manifests, "--output", output, *given, *more)


def with_flags(options: Options, words: Sequence[str]) -> Options:
    """The options for reading manifests, as they would be with these flags added."""
    given = {name: setting for name, setting in options.given.items() if name not in _OF_USERS_CODE}
    for word, following in itertools.pairwise([*words, "--"]):
        if word.startswith("--"):
            name, value = word[2:].replace("-", "_"), following.startswith("--") or following
            earlier = given.get(name, [])
            if DEFINITIONS[name].repeats:
                given[name] = [*(earlier if isinstance(earlier, list) else [earlier]), value]
            else:
                given[name] = value
    return Options.parse(given)


def _as_flags(name: str, value: object) -> Iterator[str]:
    if isinstance(value, bool):
        yield flag(name) if value else f"{flag(name)}=false"
        return
    if isinstance(value, dict):
        value = [f"{key}={share}" for key, share in value.items()]
    if not isinstance(value, list):
        value = [value]
    texts = value if DEFINITIONS[name].repeats else [",".join(map(str, value))]
    for text in map(str, texts):
        is_joined = text.startswith("-") or not DEFINITIONS[name].metavar
        yield from [f"{flag(name)}={text}"] if is_joined else [flag(name), text]
