"""The configurations that the README of a Hugging Face repository lists."""

import re
from typing import NamedTuple, TypeVar

import msgspec

T = TypeVar("T")

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)
_GLOB_PIECE = re.compile(r"\*\*/|\*\*|[*?]|\[[^\]/]+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class _SplitFiles(msgspec.Struct):
    split: str
    path: str | list[str]


class _Listed(msgspec.Struct):
    config_name: str = "default"
    data_files: str | list[str | _SplitFiles] | dict[str, str | list[str]] | None = None
    data_dir: str = ""
    default: bool = False


class Configuration(NamedTuple):
    """One configuration of a Hugging Face repository, and the files of each of its splits."""

    name: str
    is_default: bool
    folder: str
    globs: list[tuple[str, str]]
    """Each split with a pattern of its files. With none, the names of the files tell."""

    def has(self, relative: str) -> bool:
        return bool(self.splits_of(relative)) if self.globs else relative.startswith(self.folder)

    def splits_of(self, relative: str) -> list[str]:
        found = (split for split, glob in self.globs if _matches(self.folder + glob, relative))
        return list(dict.fromkeys(found))


def configurations_in(readme: str) -> list[Configuration]:
    """The configurations in a README. Raises ValueError if their list cannot be understood."""
    import yaml

    if not (found := _FRONT_MATTER.match(readme)) or "configs" not in found[1]:
        return []
    try:
        entries = yaml.load(found[1], yaml.BaseLoader)
        listed = entries.get("configs") or [] if isinstance(entries, dict) else []
        return list(map(_configuration, msgspec.convert(listed, list[_Listed], strict=False)))
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(getattr(error, "problem", "it is not valid YAML")) from None


def _configuration(listed: _Listed) -> Configuration:
    files = listed.data_files or []
    if isinstance(files, dict):
        files = [_SplitFiles(*item) for item in files.items()]
    by_split = [
        _SplitFiles("train", entry) if isinstance(entry, str) else entry
        for entry in _as_list(files)
    ]
    globs = [
        (entry.split, glob.removeprefix("./"))
        for entry in by_split
        for glob in _as_list(entry.path)
    ]
    folder = listed.data_dir.removeprefix("./").strip("/.")
    is_default = listed.default or listed.config_name == "default"
    return Configuration(listed.config_name, is_default, f"{folder}/" if folder else "", globs)


def _as_list(value: str | list[T]) -> list[T | str]:
    return [value] if isinstance(value, str) else list(value)


def _matches(glob: str, relative: str) -> bool:
    def translated(piece: str) -> str:
        if len(piece) > 2 and piece[0] == "[":
            inside = re.escape(piece[1:-1]).replace("\\-", "-")
            return f"[^{inside[1:]}]" if inside[0] == "!" else f"[{inside}]"
        return _WILDCARDS.get(piece) or re.escape(piece)

    pieces = _GLOB_PIECE.findall(re.sub(r"\*{3,}", "**", glob))
    return re.fullmatch("".join(map(translated, pieces)), relative) is not None
