"""Beam's own options: checked strictly, since Beam only warns of one it does not know."""

import argparse
import functools
from collections.abc import Iterable, Mapping
from typing import NoReturn, TypeAlias

from apache_beam.options.pipeline_options import (
    AzureOptions,
    PipelineOptions,
    S3Options,
    StandardOptions,
)

from beam_tfrec import storage
from beam_tfrec.errors import UsageError, suggest_option
from beam_tfrec.options import DEFINITIONS, flag
from beam_tfrec.runners.ignored import IGNORED_BY, PASSED_TO_JOB_SERVER

# Dataflow's template launcher adds the last one.
_UNREAD_OPTIONS = [*PASSED_TO_JOB_SERVER.split(), "templateLocation"]

GivenOptions: TypeAlias = PipelineOptions | Mapping[str, object] | Iterable[str] | None


class BucketOptions(PipelineOptions):
    """Buckets that are not read in the usual way. These travel as Beam's --s3_* flags do."""

    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--public_buckets",
            action="append",
            help="Buckets to read with no credentials, as in s3://photos,gs://scans.",
        )
        parser.add_argument(
            "--requester_pays_buckets",
            action="append",
            help="Buckets whose requests and downloads you agree to pay for.",
        )
        parser.add_argument(
            "--gcs_billing_project", help="The project that pays for such a bucket on GCS."
        )


class _Parser(argparse.ArgumentParser):
    # Users' own options may call this, as Beam's parser lets them.
    add_value_provider_argument = argparse.ArgumentParser.add_argument

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"Beam's {message}.")


class _Remembering(PipelineOptions):
    """Beam parses the flags again for each view, and its type checks ask for hundreds of views."""

    def view_as(self, group: type) -> PipelineOptions:
        views = self.__dict__.setdefault("_views", {})
        if group not in views:
            views[group] = super().view_as(group)
        return views[group]


def _parser() -> _Parser:
    parser = _Parser(allow_abbrev=False, add_help=False, conflict_handler="resolve")
    for group in {str(group): group for group in PipelineOptions.__subclasses__()}.values():
        group._add_argparse_args(parser)
    return parser


@functools.cache
def _actions() -> dict[str, argparse.Action]:
    return {
        spelling[2:]: action for action in _parser()._actions for spelling in action.option_strings
    }


def beam_names() -> set[str]:
    return {*_actions(), *_UNREAD_OPTIONS}


def beam_name(spelled: str, ours: Iterable[str] = DEFINITIONS) -> str:
    """Beam's spelling of a flag. `ours` are offered too if it is unknown."""
    name = spelled.lstrip("-")
    for candidate in (name, name.replace("-", "_")):
        if spelled.startswith("--") and candidate in beam_names():
            return candidate
    known = [*map(flag, ours), *(f"--{beam_flag}" for beam_flag in beam_names())]
    hint = suggest_option(name, known)
    raise UsageError(f"There is no option {spelled}, here or in Beam.{hint}")


def is_switch(name: str) -> bool:
    return name in _actions() and _actions()[name].nargs == 0


def pipeline_options(given: GivenOptions, first: Iterable[str] = ()) -> PipelineOptions:
    """From flags, a mapping or Beam's own object. `given` overrides `first`."""
    if isinstance(given, PipelineOptions):
        options = pipeline_options([], first).get_all_options(True, retain_unknown_options=True)
        return PipelineOptions(
            [], **options | given.get_all_options(True, retain_unknown_options=True)
        )
    if isinstance(given, str):
        raise UsageError("pipeline_options is a list of flags, a dict or a PipelineOptions.")
    if isinstance(given, Mapping):
        pairs = (
            (name, value if isinstance(value, list) else [value]) for name, value in given.items()
        )
        given = [
            f"--{name}={value}" for name, values in pairs for value in values if value is not None
        ]
    flags = []
    for token in [*first, *(given or ())]:
        spelled, equals, value = token.partition("=")
        if not token.startswith("--"):
            flags.append(token)
        elif not is_switch(name := beam_name(spelled)):
            flags.append(f"--{name}{equals}{value}")
        elif value.lower() in ("", "true"):
            flags.append(f"--{name}")
        elif value.lower() != "false":
            raise UsageError(f"--{name} takes true or false, not {value}.")
    if flags:
        _parser().parse_known_args(flags)
    options = _Remembering(flags)
    options.__dict__.update(
        _spelled=[word[2:].partition("=")[0] for word in flags if word.startswith("--")]
    )
    return options


def spelled_flags(options: PipelineOptions) -> list[str]:
    """The names of the flags that `pipeline_options` was given, those set to a default too."""
    return list(vars(options).get("_spelled", ()))


def ignored_flags(options: PipelineOptions, kind: str) -> list[str]:
    """The flags that the user gave which have no effect on this kind of runner, sorted."""
    names = spelled_flags(options) if "_spelled" in vars(options) else _flags_behind(options)
    ignored = IGNORED_BY[kind]
    return sorted({f"--{name}" for name in names if _destination(name) in ignored})


def _destination(name: str) -> str:
    return _actions()[name].dest if name in _actions() else name


def _flags_behind(options: PipelineOptions) -> list[str]:
    """For Beam's own object, which keeps values and not how they were spelled."""
    names = []
    for option, value in options.get_all_options(True, retain_unknown_options=True).items():
        fitting = [
            name
            for name, action in _actions().items()
            if action.dest == option and (action.nargs != 0 or action.const == value)
        ]
        names.append(option if option in fitting or not fitting else fitting[0])
    return names


def runner_kind(options: PipelineOptions) -> str:
    """local, dataflow, or portable for Flink, Prism, Spark and the like."""
    runner = options.view_as(StandardOptions).runner or "direct"
    name = runner if isinstance(runner, str) else type(runner).__name__
    name = name.rpartition(".")[2].lower().removesuffix("runner")
    if name == "dask":
        raise UsageError(
            "DaskRunner merges tagged outputs and drops sinks without an error, so it cannot be "
            "trusted with a dataset. Use the local runner, Flink or Dataflow."
        )
    if name in ("direct", "switchingdirect", "bundlebaseddirect", "fnapi", "local"):
        return "local"
    return "dataflow" if "dataflow" in name else "portable"


def storage_settings(options: PipelineOptions) -> dict[str, str]:
    """Not every runner passes options to its workers, so our steps carry these themselves."""
    settings = storage.environment_settings()
    for group in (S3Options, AzureOptions, BucketOptions):
        view = options.view_as(group)
        for name in dir(view):
            if name in _actions() and (value := getattr(view, name)):
                settings[name] = ",".join(value) if isinstance(value, list) else str(value)
    return settings
