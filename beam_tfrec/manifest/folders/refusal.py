"""The message for a folder that cannot be explained: its tree, why, and commands that work."""

import fnmatch
import glob
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from beam_tfrec.errors import Advice, UsageError
from beam_tfrec.manifest.folders.reading import PASSED_OVER, Ledger, Reading
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder, extension_of
from beam_tfrec.model.text import one_line
from beam_tfrec.options.command import build_command
from beam_tfrec.storage import paths

_MOST_LINES, _MOST_FOLDERS, _MOST_FILES = 40, 4, 4
_NOT_READ = "NOT READ"


def refusal(
    survey: Survey,
    reading: Reading,
    ledger: Ledger,
    left: Collection[str],
    reasons: list[str],
    advice: Iterable[Advice],
) -> UsageError:
    """It has no blank line, at which a runner's report of it would be cut."""
    roles = reading.claims | dict.fromkeys(left, _NOT_READ)
    rows = list(_rows(survey.root, 1, roles, ledger))
    width = min(44, max(len(name) for name, _ in rows[:_MOST_LINES]))
    lines = [
        f"{survey.root.path} cannot be read without guessing, or without losing something.",
        *reasons,
        f"Read as {reading.description}, it would be:",
        *(f"{name:{width}}  {what}".rstrip() for name, what in rows[:_MOST_LINES]),
        *["  ..."] * (len(rows) > _MOST_LINES),
    ]
    commands = {_command(survey, it): it.purpose for it in reversed(list(advice))}
    for command, purpose in reversed(commands.items()):
        lines += [f"{purpose}:", f"  {command}"]
    return UsageError("\n".join(map(one_line, lines)))


def _command(survey: Survey, advice: Advice) -> str:
    command = survey.manifest.command
    others = [it for it in command.arguments if it != command.own]
    given = [*others, *advice.manifests] if advice.manifests else command.arguments
    return build_command(given or [survey.root.path], command.output, survey.options, advice.words)


def _rows(
    folder: Folder, depth: int, roles: Mapping[str, str], ledger: Ledger
) -> Iterator[tuple[str, str]]:
    indent = "  " * depth
    counts = ledger.roles_in(folder)
    images = ", ".join(_images(count, role) for role, count in counts.items())
    split = f"the split {folder.split}" if folder.names_its_split else ""
    yield f"{indent}{folder.name}/", "; ".join(filter(None, (split, images)))
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in folder.files():
        groups[roles.get(path, PASSED_OVER), extension_of(paths.name(path))].append(path)
    for (role, extension), files in sorted(groups.items())[: 3 * _MOST_FILES]:
        if len(files) > _MOST_FILES:
            yield f"{indent}  *{extension}", f"{len(files):,} files: {role.replace('_', ' ')}"
        else:
            yield from ((f"{indent}  {paths.name(it)}", role.replace("_", " ")) for it in files)
    unread = {paths.parent(path) for path, role in roles.items() if role == _NOT_READ}

    def is_at_fault(top: Folder) -> bool:
        return any(it.path in unread or None in ledger.roles_in(it) for it in top.walk())

    shown = folder.folders
    if len(shown) > _MOST_FOLDERS + 1:
        shown = sorted(shown, key=lambda it: not is_at_fault(it))[:_MOST_FOLDERS]
    for inner in sorted(shown, key=lambda it: it.name):
        yield from _rows(inner, depth + 1, roles, ledger)
    if more := len(folder.folders) - len(shown):
        yield f"{indent}  ...", f"{more:,} more folders"


def _images(count: int, role: str | None) -> str:
    noun = ("mask" if role == "mask" else "image") + "s" * (count != 1)
    fate = {None: f" {_NOT_READ}", PASSED_OVER: " passed over"}.get(role, "")
    return f"{count:,} {noun}{fate}"


def globs_for(survey: Survey, files: Collection[str], kept: Collection[str]) -> list[str]:
    """Few patterns for --ignore-files that name all of `files`, and none that is `kept`."""
    by_extension: dict[str, list[str]] = defaultdict(list)
    for path in sorted(files):
        by_extension[extension_of(paths.name(path))].append(survey.relative(path))
    spared = [survey.relative(it) for it in kept]
    spared += [
        survey.relative(folder.file(name))
        for folder in survey.index.folders[:1000]
        for name in folder.images.spread(3)
    ]

    def is_safe(pattern: str) -> bool:
        forms = [*spared, *map(paths.name, spared)]
        return not fnmatch.filter(forms, pattern)

    found: list[str] = []
    for extension, listed in by_extension.items():
        ending = glob.escape(os.path.commonprefix([paths.name(it)[::-1] for it in listed])[::-1])
        folders = Counter(it.rpartition("/")[0] for it in listed)
        in_folders = [f"{glob.escape(it)}/*{ending}".lstrip("/") for it in folders]
        by_name = {f"*{glob.escape(paths.name(it))}/*{ending}" for it in folders}
        choices = [[f"*{extension}"] * ending.endswith(extension) * bool(extension), in_folders]
        choices += [sorted(by_name), [f"*{ending}"]]
        safe = [it for it in choices if 0 < len(it) <= 6 and all(map(is_safe, it))]
        each = (survey.glob_for(survey.root.file(it)) for it in listed)
        found += safe[0] if safe and len(listed) > 2 else each
    return found
