"""Writes the tables of docs/options.md from the definitions: python -m tests.docs.options_page"""

import re
from collections.abc import Iterator, Mapping

from beam_tfrec.cli import help
from beam_tfrec.cli.arguments import COMMANDS, COMMON_FLAGS
from beam_tfrec.options import GROUPS, definitions, flag
from beam_tfrec.options.define import Definition
from tests.support.data import ROOT

PAGE = ROOT / "docs/options.md"
MARK = "<!-- `python -m tests.docs.options_page` writes the rest of this page. Do not edit it. -->"
# The pages that explain each group of a build's options.
EXPLAINED_IN = {
    "order": ["splits.md", "regeneration.md"],
    "pixels": ["images.md", "records.md"],
    "storage": ["records.md", "format.md"],
    "columns": ["tables.md"],
    "tables": ["folders.md", "tables.md"],
    "labels": ["tables.md"],
    "choices": ["guides/choosing.md"],
    "guards": ["results.md", "auditing.md"],
    "running": ["runners.md", "regeneration.md"],
    "objects": ["objects.md", "masks.md"],
    "kinds": ["masks.md", "guides/depth.md", "records.md"],
    "cuts": ["guides/tiles.md", "guides/video.md"],
    "model": ["guides/models.md"],
    "urls": ["sources.md"],
    "tfrecords": ["sources.md"],
}
# Quoted examples, flags and addresses, which Markdown would change outside backticks.
_CODE = re.compile(r"`[^`]+`|(?<!\w)'[^']+'(?!\w)|(?<![\w-])--[a-z][a-z-]*(?:=\w+)?|\b\w+://")


def _prose(text: str) -> str:
    text = " ".join(text.split())
    return _CODE.sub(lambda found: f"`{found[0].strip('`')}`", text)


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _table(flags: Mapping[str, Definition]) -> str:
    lines = ["| option | meaning |", "| --- | --- |"]
    for name, definition in flags.items():
        usage = f"{flag(name)} {definition.metavar}".strip()
        cells = [f"`{usage}`", _prose(definition.help)]
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)


def _link(page: str) -> str:
    title = (PAGE.parent / page).read_text().partition("\n")[0].removeprefix("# ")
    return f"[{title}]({page})"


def _paragraphs() -> Iterator[str]:
    yield "## Every command"
    yield _table(COMMON_FLAGS)
    for name, command in COMMANDS.items():
        yield f"## {name}"
        yield f"```text\nbeam-tfrec {name} {command.operands} [options]\n```"
        yield _prose(f"{_sentence(command.summary)}. {command.operand_help}")
        if command.flags:
            yield _table(command.flags)
        if name == "build":
            for group, job in help._JOBS.items():
                yield f"### {_sentence(job)}"
                links = "; ".join(map(_link, EXPLAINED_IN[group]))
                yield f"{_prose(GROUPS[group].__doc__)} See {links}."
                yield _table(definitions(GROUPS[group]))


def current_text() -> str:
    introduction = PAGE.read_text().partition(MARK)[0]
    return introduction + "\n\n".join([MARK, *_paragraphs()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_text())
