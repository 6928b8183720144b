"""The lines of rejects.jsonl."""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.fields.class_ids import UNKNOWN_LABEL, ClassIds
from beam_tfrec.model import Rejection, Row
from beam_tfrec.model.problems import FINDING_EXAMPLES, MISSING
from beam_tfrec.model.secrets import host_only
from beam_tfrec.model.text import one_line
from beam_tfrec.options import Options
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.records.files import Digest
from beam_tfrec.storage import paths

# A hint lists a folder or compares every class, so only the rejects that someone will read get one.
_HINTED = 20
# The last sentence of a detail, if lines follow it that are to be pasted into --mask-colors.
_COLOR_ADVICE = re.compile(r"(?<=\.) ([\w ,-]{1,200}:)((?:\n\d{1,3} \d{1,3} \d{1,3}){1,300})\Z")
_SET_REJECTED = "set_rejected"


class RejectLine(NamedTuple):
    """One line of rejects.jsonl: a row of a manifest, and why it gave no record."""

    key: str
    manifest: str | None
    line: int | None
    reason: str
    detail: str
    path: str | None

    def to_json(self) -> bytes:
        return json.dumps(self._asdict()).encode() + b"\n"

    def __str__(self) -> str:
        place = f"{self.manifest}:{self.line}" if self.line else None
        names = [place, self.detail if self.path else f"{self.key}: {self.detail}"]
        return one_line(": ".join(filter(None, names)))


def lines_for(row: Row, rejection: Rejection) -> Iterator[RejectLine]:
    """Yields a line for each row of the manifest: one bad view rejects the rest of its set."""
    rejection = _without_private_links(rejection, row)
    for index, origin in enumerate(row.origins):
        place = (row.key, origin.manifest, origin.line)
        if index == rejection.view or not (rejection.path and row.group):
            yield RejectLine(*place, rejection.reason, str(rejection), rejection.path or None)
        else:
            detail = f"another view of its set was rejected. {rejection}"
            yield RejectLine(*place, _SET_REJECTED, detail, None)


def _without_private_links(rejection: Rejection, row: Row) -> Rejection:
    """A link's path may be its secret. Unless the link is the row's key, only its host is shown."""
    links = {ref.path for ref in row.inputs.files() if ref.is_url}
    if not links or (rejection.path and rejection.path in row.key):
        return rejection
    return rejection._replace(
        path=host_only(rejection.path.replace(" ", "%20")), detail=host_only(rejection.detail)
    )


def with_hints(
    lines: Iterable[RejectLine], classes: ClassIds | None = None
) -> Iterator[RejectLine]:
    hinted = 0
    for line in lines:
        if line.reason == MISSING and line.path and hinted < _HINTED:
            hinted += 1
            if near := storage.near_match(line.path):
                line = line._replace(detail=f"{line.detail} Did you mean {near}?")
        elif line.reason == UNKNOWN_LABEL and classes and hinted < _HINTED:
            hinted += 1
            line = line._replace(detail=classes.with_hint(line.detail))
        yield line


def why_all_are_missing(lines: Sequence[RejectLine], options: Options) -> str:
    """Returns advice on the option that would find the first image, after a usual mistake."""
    path, manifest = next(((line.path, line.manifest) for line in lines if line.path), ("", None))
    base = options.columns.image_root or paths.parent(manifest or "")
    folders = path.split("/")
    if not path.startswith(f"{base}/"):
        for depth in range(1, len(folders)):
            if storage.stat(paths.join(base, *folders[depth:])):
                prefix = "/".join(folders[:depth])
                return f"To find the files, add --replace-prefix {shlex.quote(f'{prefix}/=')}."
    first_word, space, _ = paths.name(path).partition(" ")
    if space and not options.columns.delimiter:
        extension = path.rpartition(".")[2]
        if storage.stat(paths.join(paths.parent(path), f"{first_word}.{extension}")):
            return "Spaces seem to separate the cells: add --delimiter whitespace."
    return "Check --image-root, --path-template and --replace-prefix."


def best_examples(some: list[RejectLine], more: list[RejectLine]) -> list[RejectLine]:
    """Returns each reason's first line, then its second, whichever worker saw which."""
    lines = sorted(some + more, key=lambda line: (line.manifest or "", line.line or 0, line.key))
    earlier, ranks = Counter[str](), []
    for place, line in enumerate(lines):
        ranks.append((line.reason == _SET_REJECTED, earlier[line.reason], place))
        earlier[line.reason] += 1
    return [lines[place] for *_, place in sorted(ranks)[:FINDING_EXAMPLES]]


def describe(lines: Iterable[RejectLine]) -> str:
    """Returns the lines as text. Masks share one list of colours, to be pasted once."""
    text, colors = "", defaultdict[str, set[tuple[int, ...]]](set)
    for line in lines:
        if found := _COLOR_ADVICE.search(line.detail):
            line = line._replace(detail=line.detail[: found.start()])
            color_lines = found[2].strip().splitlines()
            colors[found[1]] |= {tuple(map(int, numbers.split())) for numbers in color_lines}
        text += f"\n  {line}"
    for advice, listed in colors.items():
        text += f"\n{advice}" + "".join("\n{} {} {}".format(*color) for color in sorted(listed))
    return text


def lines_in(files: Iterable[str]) -> Iterator[RejectLine]:
    texts = fetch_ahead(storage.read, files, len)
    return (RejectLine(**json.loads(line)) for text in texts for line in text.splitlines())


def join_files(files: Iterable[str], path: str, classes: ClassIds) -> str:
    """Joins files of reject lines into one at `path`, adding hints. Returns its digest."""
    digest = Digest()
    with storage.create(path) as file:
        for line in with_hints(lines_in(files), classes):
            file.write(data := line.to_json())
            digest.update(data)
    return str(digest)
