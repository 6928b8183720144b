"""Beam's own options: checked strictly, since Beam only warns of one it does not know."""

import argparse
import functools
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions, S3Options, StandardOptions
from apache_beam.options.pipeline_options import _BeamArgumentParser as BeamParser

from beam_tfrec.errors import UsageError, suggest
from beam_tfrec.options import DEFINITIONS, flag

# Options that Flink's and Spark's job servers define, and Python passes on unread.
_JOB_SERVER_OPTIONS = """
    auto_balance_write_files_sharding_enabled checkpointing_interval execution_mode_for_batch
    execution_retry_delay faster_copy flink_conf_dir force_slot_sharing_group max_bundle_size
    max_bundle_time_mills number_of_execution_retries object_reuse operator_chaining
    spark_master storage_level use_data_stream_for_batch
""".split()  # noqa: SIM905
# Dataflow's template launcher adds this one.
_JOB_SERVER_OPTIONS.append("templateLocation")


class _Parser(BeamParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"Beam's {message}.")


class _Remembering(PipelineOptions):
    """Beam parses the flags again for each view, and its type checks ask for hundreds of views."""

    def view_as(self, group: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if group not in views:
            views[group] = super().view_as(group)
        return views[group]


def _parser() -> Any:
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
    return {*_actions(), *_JOB_SERVER_OPTIONS}


def beam_name(spelled: str, ours: Iterable[str] = DEFINITIONS) -> str:
    """Beam's spelling of a flag. `ours` are offered too if it is unknown."""
    name = spelled.lstrip("-")
    for candidate in (name, name.replace("-", "_")):
        if spelled.startswith("--") and candidate in beam_names():
            return candidate
    known = [*map(flag, ours), *(f"--{it}" for it in beam_names())]
    hint = suggest(flag(name), known, lambda it: it.replace("_", "-").lower())
    raise UsageError(f"There is no option {spelled}, here or in Beam.{hint}")


def is_switch(name: str) -> bool:
    return name in _actions() and _actions()[name].nargs == 0


def pipeline_options(given: Any, first: Iterable[str] = ()) -> PipelineOptions:
    """From flags, a mapping or Beam's own object. `given` overrides `first`."""
    if isinstance(given, PipelineOptions):
        options = pipeline_options([], first).get_all_options(True, retain_unknown_options=True)
        return PipelineOptions(
            [], **options | given.get_all_options(True, retain_unknown_options=True)
        )
    if isinstance(given, str):
        raise UsageError("pipeline_options is a list of flags, a dict or a PipelineOptions.")
    if isinstance(given, Mapping):
        pairs = ((name, it if isinstance(it, list) else [it]) for name, it in given.items())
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
    return _Remembering(flags)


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


def storage_settings(options: PipelineOptions) -> dict[str, Any]:
    """Not every runner passes options to its workers, so our steps carry these themselves."""
    found = options.view_as(S3Options)
    return {
        name: value for name in dir(found) if name[:3] == "s3_" and (value := getattr(found, name))
    }
