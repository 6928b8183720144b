"""An option is defined once, as a field of its group, for flags, the config file and Python."""

from collections.abc import Callable
from dataclasses import field
from enum import Enum, auto
from typing import Any, NamedTuple

from beam_tfrec.options import values
from beam_tfrec.storage import paths

Parser = Callable[[Any], object]


class Stage(Enum):
    """Which step of a user's chain acts on an option."""

    READ = auto()
    READ_AND_LATER = auto()
    DECODE = auto()
    ENCODE = auto()
    DATASET = auto()


class Effect(Enum):
    """What an option can change."""

    CONTENT = auto()
    """The option changes what is made of a row's files. It is part of the recipe."""
    SPLITS = auto()
    ROWS = auto()
    """The option changes which rows there are, their labels, their order or their shards."""
    OUTCOME = auto()
    """The option changes whether the build succeeds, or where it looks, but not what it makes."""
    EFFORT = auto()
    """The option changes only how much work is done, for input that has been built before."""


class Definition(NamedTuple):
    """One option: how its value is parsed, its help, and what it acts on."""

    parse: Parser
    metavar: str
    help: str
    repeats: bool = False
    """The flag may be given several times, and its value is then a list."""
    is_path: bool = False
    """Whether it names files, which the workers must see. In --config they start at that file."""
    stage: Stage | None = None
    """The stage and the effect are those of the option's group, unless it has its own."""
    effect: Effect | None = None
    entry: str = ""
    """The entry that a reader gives a row for this option, as a user's step can too."""


def option(parse: Parser, metavar: str, help: str, default: object = None, **traits: Any) -> Any:
    return field(
        default=default, metadata={"definition": Definition(parse, metavar, help, **traits)}
    )


def path(metavar: str, help: str, repeats: bool = False, **traits: Any) -> Any:
    parse, default = (values.each(paths.absolute), ()) if repeats else (paths.absolute, None)
    return option(parse, metavar, help, default, repeats=repeats, is_path=True, **traits)


def choice(choices: str, help: str, **traits: Any) -> Any:
    first, *others = choices.split("|")
    help = f"{help} Default: {first}."
    return option(values.one_of(first, *others), choices, help, first, **traits)


def switch(help: str, default: bool | None = False, **traits: Any) -> Any:
    return option(values.switch, "", help, default, **traits)


def column(help: str, **traits: Any) -> Any:
    return option(values.text, "COLUMN", help, **traits)
