"""The commands described: for --help, --help-all, and a shell's completion."""

import argparse
import re
from collections.abc import Mapping
from typing import Any

from beam_tfrec.cli.arguments import COMMANDS, COMMON_FLAGS
from beam_tfrec.options import DEFINITIONS, GROUPS, definitions, flag
from beam_tfrec.options.define import Definition

HELP_FLAGS = ("-h", "--help", "--help-all")
SHELLS = ("bash", "zsh", "tcsh")

_DESCRIPTION = "Turn images and their labels into validated, sharded TFRecords."
_EXIT_STATUSES = (
    "Exit status: 0 for success; 1 if the data did not pass a check; 2 if the command or a "
    "manifest cannot be understood; 3 if storage or the runner failed, so that a retry may "
    "succeed."
)
_EXAMPLES = """examples:
  # one folder for each class, stored as the original files
  beam-tfrec build photos/ --output out --splits train=0.9,test=0.1 \\
      --image-encoding original
  # a table, with resized images, and each patient in one split
  beam-tfrec build labels.csv --output out --splits train=0.8,test=0.2 \\
      --split-by patient --resize shorter:256 --image-encoding jpeg
  # COCO's boxes, for TensorFlow's Model Garden
  beam-tfrec build train=instances.json --image-root images/ --output out \\
      --schema model-garden
"""
_USUAL_OPTIONS = (
    *("splits", "split_by", "stratify", "resize", "image_encoding"),
    *("path_column", "label_column", "image_root", "keep_columns", "max_rejects", "dry_run"),
)
# Every group of a build's options, in the order in which people come to need them.
_JOBS = {
    "order": "to split and shard",
    "pixels": "to resize and convert",
    "storage": "to choose how records are stored",
    "columns": "to read a table",
    "tables": "to describe a folder, or join tables",
    "labels": "to number the classes",
    "choices": "to take part of the data",
    "guards": "to decide when a build is refused",
    "running": "to control the run",
    "objects": "to store boxes, outlines and keypoints",
    "kinds": "to store masks, depth, views or signals",
    "cuts": "to cut tiles and clips",
    "model": "to run a model",
    "urls": "to download images",
    "tfrecords": "to read TFRecords",
}


def help_text(name: str | None, is_whole: bool) -> str:
    if name not in COMMANDS:
        listed = "".join(f"  {name:10}{command.summary}\n" for name, command in COMMANDS.items())
        return (
            f"usage: beam-tfrec COMMAND ...\n\n{_DESCRIPTION}\n\ncommands:\n{listed}\n"
            "example:\n  beam-tfrec build train.csv --output out\n\n"
            "`beam-tfrec COMMAND --help` lists a command's options.\n"
            f"`beam-tfrec --completion {'|'.join(SHELLS)}` prints a script that completes them.\n"
        )
    command = COMMANDS[name]
    parser = argparse.ArgumentParser(
        usage=f"beam-tfrec {name} {command.operands} [options]",
        description=f"{command.summary[0].upper()}{command.summary[1:]}. {command.operand_help}",
        add_help=False,
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
    )
    if name == "build" and not is_whole:
        usual = {"output": command.flags["output"]} | {
            option: DEFINITIONS[option] for option in _USUAL_OPTIONS
        }
        _add(parser.add_argument_group("usual options"), usual)
        more = "--help-all lists the rest: masks, boxes, tiles, video, filters, URLs, runners."
        return f"{parser.format_help()}\n{_EXAMPLES}\n{more}\n"
    _add(parser.add_argument_group("options"), command.flags | COMMON_FLAGS)
    if name == "build":
        for title, job in _JOBS.items():
            _add(parser.add_argument_group(job, GROUPS[title].__doc__), definitions(GROUPS[title]))
    parser.epilog = _EXIT_STATUSES
    return parser.format_help()


def completion(shell: str) -> str:
    import shtab

    parser = argparse.ArgumentParser(prog="beam-tfrec")
    commands = parser.add_subparsers()
    for name, command in COMMANDS.items():
        own = commands.add_parser(name, help=command.summary)
        own.add_argument("path", nargs="*").complete = shtab.FILE  # type: ignore[attr-defined]
        flags = command.flags | COMMON_FLAGS | (DEFINITIONS if name == "build" else {})
        for action in _add(own, flags):
            if re.fullmatch(r"[a-z\d-]+(\|[a-z\d-]+)+", str(action.metavar)):
                action.choices = str(action.metavar).split("|")
            elif str(action.metavar).startswith(("FILE", "DIR")):
                action.complete = shtab.FILE  # type: ignore[attr-defined]
    return str(shtab.complete(parser, shell))


def _add(parser: Any, flags: Mapping[str, Definition]) -> list[argparse.Action]:
    """Adds flags to a parser, or to one of its groups."""
    actions = []
    for option, (_, metavar, help, *_) in flags.items():
        shape = {"metavar": metavar} if metavar else {"action": "store_true"}
        actions.append(parser.add_argument(flag(option), help=help.replace("%", "%%"), **shape))
    return actions
