"""The commands and their flags: what they are, and reading them."""

import os
import re
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from beam_tfrec.errors import UsageError, quoted, suggest, suggest_option
from beam_tfrec.options import DEFINITIONS, definitions, flag, values
from beam_tfrec.options.define import Definition
from beam_tfrec.options.groups import GuardOptions, RunningOptions


def _switch(help: str) -> Definition:
    return Definition(values.switch, "", help)


COMMON_FLAGS = {
    "json": _switch("Print the result as one JSON object. Nothing else goes to stdout."),
    "debug": _switch("Show tracebacks and Beam's logs."),
}


class Subcommand(NamedTuple):
    """The definition of one command, such as `build` or `diff`."""

    summary: str
    operands: str
    operand_help: str
    flags: dict[str, Definition]
    takes_beam_flags: bool = False


COMMANDS = {
    "build": Subcommand(
        "build, validate and publish a new version of a dataset",
        "MANIFEST... --output DIR",
        "MANIFEST is a folder, a table (CSV, JSON, Parquet, .xlsx), a file of annotations, an "
        "archive, shards or a glob. Write train=FILE to name its split.",
        {
            "output": Definition(
                values.text, "DIR", "The dataset's folder: a local path, s3://, gs:// or az://."
            ),
            "config": Definition(
                values.text,
                "FILE.toml",
                "Read options from this file, which uses the same names as the flags. A flag "
                "overrides the file.",
            ),
        },
        takes_beam_flags=True,
    ),
    "validate": Subcommand(
        "read shards back and check every record",
        "PATH...",
        "PATH is a dataset, one version of it, or TFRecord files from any tool. Beam's own "
        "options, such as --runner, are accepted too.",
        {
            "deep": _switch("Also decode every encoded image."),
            "compare_sources": Definition(
                values.whole(0),
                "N",
                "Make N records again from their source files, and compare them with the stored "
                "records.",
            ),
            "workers": definitions(RunningOptions)["workers"],
        },
        takes_beam_flags=True,
    ),
    "inspect": Subcommand(
        "describe a dataset, and print TensorFlow code that reads it",
        "PATH",
        "PATH is a dataset, one version of it, or TFRecord files from any tool.",
        {
            "sheet": Definition(
                values.text, "FILE.png", "Draw a contact sheet of sample records into this file."
            ),
            "html": Definition(
                values.text, "FILE", "Write a report as one self-contained HTML page."
            ),
            "split": Definition(values.text, "NAME", "Inspect only this split."),
            "label": Definition(values.text, "NAME", "Draw only samples of this class."),
            "count": Definition(
                values.whole(1), "N", "Draw this many samples. Default: enough to show every class."
            ),
        },
    ),
    "audit": Subcommand(
        "find leaks, duplicates, near copies, label conflicts, blank and tiny images",
        "PATH...",
        "PATH is a dataset, one version of it, or TFRecord files from any tool. Beam's own "
        "options, such as --runner, are accepted too.",
        {
            "html": Definition(
                values.text, "FILE", "Write an HTML page that shows the findings with their images."
            ),
            "groups": Definition(
                values.text,
                "FILE",
                "List every group of images that the audit finds in this file. Default: "
                "audit-groups.jsonl.",
            ),
            "fail_on": definitions(GuardOptions)["fail_on"],
            "workers": definitions(RunningOptions)["workers"],
        },
        takes_beam_flags=True,
    ),
    "export": Subcommand(
        "write a version as ArrayRecord, WebDataset or Parquet",
        "PATH --format FORMAT --output DIR",
        "PATH is a dataset, or one version of it. Beam's own options, such as --runner, are "
        "accepted too.",
        {
            "format": Definition(
                values.text, "FORMAT", "The format to write: array-record, webdataset or parquet."
            ),
            "output": Definition(
                values.text,
                "DIR",
                "The folder to write. It must be new or empty, or hold an earlier export.",
            ),
            "workers": definitions(RunningOptions)["workers"],
        },
        takes_beam_flags=True,
    ),
    "diff": Subcommand(
        "list the rows that differ between two versions",
        "OLD NEW",
        "OLD and NEW are versions, such as out/v000001. A dataset's folder means its published "
        "version.",
        {
            "rows": Definition(
                values.text, "FILE.jsonl", "Write one line to this file for each row that differs."
            )
        },
    ),
    "versions": Subcommand(
        "list a dataset's versions",
        "DIR",
        "The list shows each version's counts, size and findings, and marks the published version "
        "as current.",
        {},
    ),
    "rollback": Subcommand(
        "validate an earlier version, and make it the published one",
        "DIR VERSION",
        "A later build that would repeat a rolled-back version needs --force=rollback.",
        {"workers": definitions(RunningOptions)["workers"]},
        takes_beam_flags=True,
    ),
    "find": Subcommand(
        "show which versions hold given records, and save the records as files",
        "DIR KEY...",
        "A KEY is a record's key, the key of the image or video that it was cut from, or the path "
        "of its file.",
        {
            "keys": Definition(
                values.text, "FILE", "Read more keys from this file, one on each line."
            ),
            "output": Definition(
                values.text,
                "FOLDER",
                "Save the published version's matching records as files in this new folder.",
            ),
        },
    ),
    "pin": Subcommand(
        "keep a version from being pruned",
        "DIR VERSION",
        "Neither prune nor erase removes a pinned version.",
        {"remove": _switch("Remove the pin, so that the version can be pruned again.")},
    ),
    "erase": Subcommand(
        "remove every version and work file that holds given records",
        "DIR --keys FILE",
        "First build with --exclude FILE, so that the published version does not hold the "
        "records. No later build brings erased records back.",
        {
            "keys": Definition(values.text, "FILE", "The keys to erase, one on each line."),
            "dry_run": _switch("Show what would be removed, and remove nothing."),
        },
    ),
    "prune": Subcommand(
        "remove old versions and the work files of unfinished builds",
        "DIR --keep N",
        "The published version, pinned versions, and files that beam-tfrec did not write are "
        "never removed.",
        {
            "keep": Definition(
                values.whole(1), "N", "How many versions to keep, including the published version."
            ),
            "dry_run": _switch("Show what would be removed, and remove nothing."),
        },
    ),
}


@dataclass
class Arguments:
    """A command line, parsed."""

    command: str
    operands: list[str] = field(default_factory=list)
    flags: dict[str, Any] = field(default_factory=dict)
    build_options: dict[str, str | list[str]] = field(default_factory=dict)
    """Left as text for Options.parse."""
    beam_flags: list[str] = field(default_factory=list)


def parse(argv: list[str]) -> Arguments:
    """Parses by hand, since argparse cannot tell the value of a Beam flag from a manifest."""
    name, tokens = argv[0], deque(argv[1:])
    if name not in COMMANDS:
        hint = suggest(name, COMMANDS) or f" The commands are {', '.join(COMMANDS)}."
        raise UsageError(f"There is no command {quoted(name)}.{hint}")
    command, arguments = COMMANDS[name], Arguments(name)
    own = command.flags | COMMON_FLAGS
    known = own | DEFINITIONS if name == "build" else own
    is_dataflow = re.search(r"--runner[= ]\S*dataflow", " ".join(argv), re.IGNORECASE)
    while tokens:
        token = tokens.popleft()
        spelled, equals, value = token.partition("=")
        option = spelled[2:].replace("-", "_")
        if token == "--":
            arguments.operands += [tokens.popleft() for _ in range(len(tokens))]
        elif not token.startswith("-"):
            arguments.operands.append(token)
        elif token[:2] == "--" and option in known and not (spelled == "--dry_run" and is_dataflow):
            is_switch = not known[option].metavar and not _names_a_force(option, tokens)
            value = value if equals else _take_value(spelled, is_switch, tokens)
            if option in own:
                arguments.flags[option] = _parse_value(option, own[option], value)
            elif known[option].repeats:
                arguments.build_options[option] = [*arguments.build_options.get(option, ()), value]
            else:
                arguments.build_options[option] = value
        elif command.takes_beam_flags:
            from beam_tfrec.runners import flags

            option = flags.beam_name(spelled, known)
            is_switch = flags.is_switch(option) or option == "dry_run"
            value = value if equals else _take_value(spelled, is_switch, tokens)
            arguments.beam_flags.append(f"--{option}={value}")
        else:
            hint = suggest_option(spelled, map(flag, known))
            raise UsageError(f"{name} has no option {spelled}.{hint}")
    return arguments


def _names_a_force(option: str, tokens: deque[str]) -> bool:
    """As in `--force classes`, unless that is a manifest."""
    if option != "force" or not tokens or os.path.exists(tokens[0]):
        return False
    return set(tokens[0].split(",")) <= set(values.FORCES)


def _take_value(spelled: str, is_switch: bool, tokens: deque[str]) -> str:
    if is_switch:
        return tokens.popleft() if tokens and tokens[0].lower() in ("true", "false") else "true"
    if not tokens or tokens[0].startswith("--"):
        raise UsageError(f"{spelled} needs a value.")
    return tokens.popleft()


def _parse_value(name: str, definition: Definition, value: str) -> object:
    try:
        return definition.parse(value)
    except ValueError as error:
        raise UsageError(f"{flag(name)} {quoted(value)}: {error}") from None
