"""An option is defined once, as a field of its group, for flags, the config file and Python."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

from beam_tfrec.options import values
from beam_tfrec.storage import paths

Parser = Callable[[Any], object]


class Definition(NamedTuple):
    parse: Parser
    metavar: str
    help: str
    repeats: bool = False
    """The flag may be given several times, and its value is then a list."""
    is_path: bool = False
    """The workers must see what it names. In --config it starts at that file."""


def option(
    parse: Parser, metavar: str, help: str, default: object = None, repeats: bool = False
) -> Any:
    return field(
        default=default, metadata={"definition": Definition(parse, metavar, help, repeats)}
    )


def path(metavar: str, help: str, repeats: bool = False) -> Any:
    parse = values.each(paths.absolute) if repeats else paths.absolute
    definition = Definition(parse, metavar, help, repeats, is_path=True)
    return field(default=() if repeats else None, metadata={"definition": definition})


def choice(choices: str, help: str) -> Any:
    listed = choices.split("|")
    return option(values.one_of(*listed), choices, f"{help} (default: {listed[0]})", listed[0])


def switch(help: str, default: bool | None = False) -> Any:
    return option(values.switch, "", help, default)


def column(help: str) -> Any:
    return option(values.text, "COLUMN", help)
