"""What the names of shards say: that they may be shards, and of which split."""

import re
from collections.abc import Sequence

from beam_tfrec.model.splits import short_name, split_in, split_of_folder, usual_name
from beam_tfrec.storage import paths

_SHARD = re.compile(
    r".*\.(?:parquet|tfrec(?:ords?)?|records?)(?:[-.].*)?|.*\d\.(?:tar(?:\.gz)?|tgz)"
    r"|.*-\d+-of-\d+(?:\.gz)?|.*idx\d-ubyte(?:\.gz)?",
    re.IGNORECASE,
)
# As Hugging Face and we name them. The split may have any name.
_NUMBERED = re.compile(r"([a-z][a-z0-9_]*)-\d{5}-of-\d{5}\b.*")
_NO_SPLITS = ("data", "part", "shard", "chunk")


def is_shard_name(path: str) -> bool:
    return _SHARD.fullmatch(paths.name(path)) is not None


def splits_of(files: Sequence[str], root: str, as_hugging_face: bool) -> list[str | None]:
    """The split of each file, by its name or by the folders between `root` and it.

    The `datasets` library lets folders win over files, and knows each split by one name.
    """
    numbered = [_whole_name(path) for path in files]
    in_data = [paths.name(paths.parent(path)) == "data" for path in files]
    if as_hugging_face and any(
        name and is_in_data for name, is_in_data in zip(numbered, in_data, strict=True)
    ):
        return [
            name if is_in_data else None for name, is_in_data in zip(numbered, in_data, strict=True)
        ]
    by_file, by_folder = list(map(_by_file, files)), [_by_folder(path, root) for path in files]
    if as_hugging_face:
        words = list(map(usual_name, by_folder if any(by_folder) else by_file))
    else:
        words = [own or above for own, above in zip(by_file, by_folder, strict=True)]
    return (
        [word or name for word, name in zip(words, numbered, strict=True)] if any(words) else words
    )


def _whole_name(path: str) -> str | None:
    found = _NUMBERED.fullmatch(paths.name(path))
    return found[1] if found and found[1] not in _NO_SPLITS else None


def _by_file(path: str) -> str | None:
    name = paths.name(path)
    named = split_in("test" if name.startswith("t10k") else name)
    return named and (short_name(named.word) if named.word == "evaluation" else named.word)


def _by_folder(path: str, root: str) -> str | None:
    below = paths.relative(path, root).split("/")[:-1]
    named = next(filter(None, map(split_in, reversed(below))), None)
    own = split_of_folder(paths.name(paths.parent(path)))
    return own or (named and short_name(named.word))
