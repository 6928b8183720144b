"""What the PATH of `inspect` or `audit` means: one version, or anyone's TFRecord files."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.dataset.check import validation
from beam_tfrec.dataset_format.metadata import Version, find_version
from beam_tfrec.storage import paths

ONE_SPLIT = "all"
_USUAL_SPLIT = re.compile(
    r"(?<![a-z])(train(?:ing|val)?|val(?:id(?:ation)?)?|eval|dev|test(?:ing)?|holdout)(?:set)?(?![a-z])"
)
_NUMBERED = re.compile(r"(\w+?)(?:\.\w+)*-\d+-of-\d+\b.*")


class Target(NamedTuple):
    """The version or the files that a command was pointed at."""

    path: str
    version: Version | None
    files: list[str]
    """Empty for a version."""


def find_target(patterns: Sequence[paths.PathLike]) -> Target:
    given = (path for pattern in patterns for path in validation.expand(paths.absolute(pattern)))
    found = list(dict.fromkeys(given))
    if len(found) == 1 and not storage.stat(found[0]) and (version := find_version(found[0])):
        return Target(version.folder, version, [])
    files = [file for path in found for file in _files_at(path)]
    folder = found[0] if len(found) == 1 else paths.common_folder(found)
    return Target(folder, None, list(dict.fromkeys(files)))


def _files_at(path: str) -> list[str]:
    if storage.stat(path):
        return [path]
    if version := find_version(path):
        return [version.path(shard.file) for shard in version.metadata.shards]
    return validation.record_files(path)


def splits_by_name(files: list[str]) -> dict[str, str]:
    """Each file's split, as far as its name or its folders tell.

    Where several parts of the paths name splits, as in train/val-0.tfrecord, the last part in
    which the files differ decides.
    """
    folder = paths.common_folder([paths.parent(file) for file in files])
    named = {file: _USUAL_SPLIT.findall(paths.relative(file, folder).lower()) for file in files}
    while _all_end_alike(list(named.values())):
        named = {file: names[:-1] for file, names in named.items()}
    return {file: names[-1] if names else _series(file) for file, names in named.items()}


def _all_end_alike(named: list[list[str]]) -> bool:
    """Whether every file names several splits, and the last of them is the same for all."""
    return all(len(names) > 1 for names in named) and len({names[-1] for names in named}) == 1


def _series(file: str) -> str:
    numbered = _NUMBERED.fullmatch(paths.name(file))
    return numbered[1] if numbered else ONE_SPLIT
