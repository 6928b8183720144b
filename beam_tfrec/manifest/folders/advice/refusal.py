"""The message for a folder that cannot be explained: its tree, why, and commands that work."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping

from beam_tfrec.errors import Advice, UsageError
from beam_tfrec.manifest.folders.advice.trials import Offers
from beam_tfrec.manifest.folders.advice.ways import Unexplained
from beam_tfrec.manifest.folders.layout_match import CLASS_LIST, PASSED_OVER, ImageUsage
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.tree import Folder, extension_of
from beam_tfrec.model.text import one_line
from beam_tfrec.options.command import build_command
from beam_tfrec.storage import paths

_MOST_LINES, _MOST_FOLDERS, _MOST_FILES = 40, 4, 4
# The role of a file that is ignored although it may hold data. In capitals, so that it sorts first.
_AT_FAULT = "AT_FAULT"
_IN_WORDS = {_AT_FAULT: "ignored (PROBLEM)", PASSED_OVER: "ignored", CLASS_LIST: "class list"}
_WRITE_A_TABLE = (
    "No command would keep the labels. To store them, write a CSV file with the columns image and "
    "label. For boxes, write one row for each box, and add the columns xmin, ymin, xmax and ymax. "
    "For masks, add the column mask. You can also convert the labels to COCO, Pascal VOC or YOLO."
)


def refusal(refused: Unexplained, offers: Offers) -> UsageError:
    """The error for a refused folder.

    Its message has no blank line, at which a runner's report of it would be cut.
    """
    listing, (layout_match, left) = refused.listing, refused.best
    roles = layout_match.claims | dict.fromkeys(left, _AT_FAULT)
    rows = list(_rows(listing.root, 1, roles, refused.usage))
    width = min(44, max(len(name) for name, _ in rows[:_MOST_LINES]))
    lines = [
        f"{listing.root.path} cannot be read without guessing, or without losing data.",
        *refused.reasons,
        f"If the folder were read as {layout_match.description}, its files would be used like "
        "this:",
        *(f"{name:{width}}  {what}".rstrip() for name, what in rows[:_MOST_LINES]),
    ]
    if len(rows) > _MOST_LINES:
        lines.append("  ...")
    for advice, result in offers.commands:
        lines += [f"{advice.purpose} ({result}):", f"  {_command(listing, advice)}"]
    if offers.without_labels:
        advice, result = offers.without_labels
        words = shlex.join([*advice.manifests, *advice.words])
        lines += [_WRITE_A_TABLE, f"To build without labels ({result}), give: {words}"]
    if offers.obstacle and offers.obstacle not in refused.reasons:
        lines.append(f"Every command that was tried has another problem: {offers.obstacle}")
    return UsageError("\n".join(map(one_line, lines)))


def _command(listing: FolderListing, advice: Advice) -> str:
    command = listing.manifest.command
    others = [argument for argument in command.arguments if argument != command.own]
    given = [*others, *advice.manifests] if advice.manifests else command.arguments
    return build_command(
        given or [listing.root.path], command.output, listing.options, advice.words
    )


def _rows(
    folder: Folder, depth: int, roles: Mapping[str, str], usage: ImageUsage
) -> Iterator[tuple[str, str]]:
    indent = "  " * depth
    counts = usage.roles_in(folder)
    images = ", ".join(_images(count, role) for role, count in counts.items())
    split = f"the split {folder.split}" if folder.names_its_split else ""
    yield f"{indent}{folder.name}/", "; ".join(filter(None, (split, images)))
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in folder.files():
        groups[roles.get(path, PASSED_OVER), extension_of(paths.name(path))].append(path)
    for (role, extension), files in sorted(groups.items())[: 3 * _MOST_FILES]:
        use = _IN_WORDS.get(role, role)
        if len(files) > _MOST_FILES:
            yield f"{indent}  *{extension}", f"{len(files):,} files: {use}"
        else:
            yield from ((f"{indent}  {paths.name(file)}", use) for file in files)
    unread = {paths.parent(path) for path, role in roles.items() if role == _AT_FAULT}

    def is_at_fault(top: Folder) -> bool:
        return any(below.path in unread or None in usage.roles_in(below) for below in top.walk())

    shown = folder.folders
    if len(shown) > _MOST_FOLDERS + 1:
        shown = sorted(shown, key=lambda child: not is_at_fault(child))[:_MOST_FOLDERS]
    for inner in sorted(shown, key=lambda child: child.name):
        yield from _rows(inner, depth + 1, roles, usage)
    if more := len(folder.folders) - len(shown):
        yield f"{indent}  ...", f"{more:,} more folders"


def _images(count: int, role: str | None) -> str:
    noun = "mask" if role == "mask" else "image"
    if count != 1:
        noun += "s"
    fate = {None: f" {_IN_WORDS[_AT_FAULT]}", PASSED_OVER: " ignored"}.get(role, "")
    return f"{count:,} {noun}{fate}"
