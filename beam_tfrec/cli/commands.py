"""What each command calls. Heavy imports wait here until a command needs them."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import beam_tfrec
from beam_tfrec import events
from beam_tfrec.cli import quick_start, summaries
from beam_tfrec.cli.arguments import COMMANDS, Arguments
from beam_tfrec.errors import UsageError
from beam_tfrec.options import Options
from beam_tfrec.options.config import read_config


class CommandResult(NamedTuple):
    """What a command gives: values for --json, lines for a person, and the exit status."""

    values: Mapping[str, object]
    lines: Iterable[str]
    exit_status: int = 0


def _prepare_engine(arguments: Arguments, owns_process: bool) -> None:
    config = arguments.flags.get("config")
    settings = read_config(config) if config else None
    beam_flags = [*arguments.beam_flags, *(settings.beam_flags if settings else ())]
    given = {*arguments.build_options, *(settings.options if settings else ())}
    # Users' code may need all of Beam. Comparing records with their sources may run it too.
    may_run_users_code = given & {"transform", "batch_transform"} or arguments.flags.get(
        "compare_sources"
    )
    if owns_process and not may_run_users_code and quick_start.suits(beam_flags):
        quick_start.load_beam()
    from beam_tfrec.runners import engine

    engine.owns_process = owns_process
    engine.shows_logs = arguments.flags.get("debug", False)


def _own_flags(arguments: Arguments) -> dict[str, Any]:
    """Returns the command's flags as the keywords of its Python function."""
    own = COMMANDS[arguments.command].flags
    return {name: value for name, value in arguments.flags.items() if name in own}


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        events.emit(events.Notice(warning))


def _operands(arguments: Arguments, count: int) -> list[str]:
    if len(arguments.operands) != count:
        raise UsageError(
            f"usage: beam-tfrec {arguments.command} {COMMANDS[arguments.command].operands}"
        )
    return arguments.operands


def _build(arguments: Arguments, owns_process: bool) -> CommandResult:
    started, flags = time.monotonic(), arguments.flags
    if "config" not in flags:
        # A mistake shows at once, before Beam has been loaded.
        Options.parse(arguments.build_options)
    _prepare_engine(arguments, owns_process)
    report = beam_tfrec.build(
        arguments.operands,
        flags.get("output"),
        config=flags.get("config"),
        pipeline_options=arguments.beam_flags,
        **arguments.build_options,
    )
    _warn(report.warnings)
    return CommandResult(report.to_dict(), summaries.of_build(report, time.monotonic() - started))


def _validate(arguments: Arguments, owns_process: bool) -> CommandResult:
    _prepare_engine(arguments, owns_process)
    report = beam_tfrec.validate(
        arguments.operands, pipeline_options=arguments.beam_flags, **_own_flags(arguments)
    )
    return CommandResult(report.to_dict(), summaries.of_validation(report), int(not report.ok))


def _inspect(arguments: Arguments, _: bool) -> CommandResult:
    patterns = arguments.operands or _operands(arguments, 1)
    profile = beam_tfrec.inspect(patterns, **_own_flags(arguments))
    lines = summaries.of_profile(profile, arguments.flags.get("sheet"), arguments.flags.get("html"))
    return CommandResult(profile.to_dict(), lines, int(bool(profile.problems)))


def _audit(arguments: Arguments, owns_process: bool) -> CommandResult:
    patterns = arguments.operands or _operands(arguments, 1)
    _prepare_engine(arguments, owns_process)
    from beam_tfrec.jobs.auditing import AuditFailed, audit

    try:
        report = audit(patterns, pipeline_options=arguments.beam_flags, **_own_flags(arguments))
    except AuditFailed as failure:
        report = failure.report
    # The summary has the findings.
    found = {finding.message for finding in report.findings}
    _warn(warning for warning in report.warnings if warning not in found)
    lines = summaries.of_audit(report, arguments.flags.get("html"))
    return CommandResult(report.to_dict(), lines, int(not report.ok))


def _export(arguments: Arguments, owns_process: bool) -> CommandResult:
    (path,) = _operands(arguments, 1)
    _prepare_engine(arguments, owns_process)
    report = beam_tfrec.export(path, pipeline_options=arguments.beam_flags, **_own_flags(arguments))
    _warn(report.warnings)
    return CommandResult(report.to_dict(), summaries.of_export(report))


def _diff(arguments: Arguments, _: bool) -> CommandResult:
    from beam_tfrec.cli import upkeep

    difference = beam_tfrec.diff(*_operands(arguments, 2), **_own_flags(arguments))
    return CommandResult(difference.to_dict(), upkeep.of_difference(difference))


def _versions(arguments: Arguments, _: bool) -> CommandResult:
    from beam_tfrec.cli import upkeep

    listed = beam_tfrec.versions(*_operands(arguments, 1))
    current = next((summary.version for summary in listed if summary.current), None)
    values = {"current": current, "versions": [summary.to_dict() for summary in listed]}
    return CommandResult(values, upkeep.of_versions(listed))


def _rollback(arguments: Arguments, owns_process: bool) -> CommandResult:
    from beam_tfrec.cli import upkeep

    path, version = _operands(arguments, 2)
    _prepare_engine(arguments, owns_process)
    report = beam_tfrec.rollback(
        path, version, pipeline_options=arguments.beam_flags, **_own_flags(arguments)
    )
    return CommandResult(report.to_dict(), upkeep.of_rollback(report))


def _prune(arguments: Arguments, _: bool) -> CommandResult:
    from beam_tfrec.cli import upkeep
    from beam_tfrec.dataset.upkeep.prune import prune

    if "keep" not in arguments.flags:
        raise UsageError("Say how many versions to keep, with --keep N.")
    (folder,) = _operands(arguments, 1)
    pruning = prune(folder, arguments.flags["keep"], arguments.flags.get("dry_run", False))
    return CommandResult(dataclasses.asdict(pruning), upkeep.of_pruning(pruning))


def _find(arguments: Arguments, _: bool) -> CommandResult:
    from beam_tfrec.cli import upkeep

    folder, *names = arguments.operands or _operands(arguments, 1)
    report = beam_tfrec.find(folder, names, **_own_flags(arguments))
    return CommandResult(report.to_dict(), upkeep.of_found(report), 1 if report.not_written else 0)


def _pin(arguments: Arguments, _: bool) -> CommandResult:
    from beam_tfrec.cli import upkeep

    report = beam_tfrec.pin(*_operands(arguments, 2), **_own_flags(arguments))
    return CommandResult(report.to_dict(), upkeep.of_pin(report))


def _erase(arguments: Arguments, _: bool) -> CommandResult:
    from beam_tfrec.cli import upkeep

    if "keys" not in arguments.flags:
        raise UsageError("Say which records to erase, with --keys FILE.")
    report = beam_tfrec.erase(*_operands(arguments, 1), **_own_flags(arguments))
    return CommandResult(report.to_dict(), upkeep.of_erasing(report))


RUN: dict[str, Callable[[Arguments, bool], CommandResult]] = {
    "build": _build,
    "validate": _validate,
    "inspect": _inspect,
    "audit": _audit,
    "export": _export,
    "diff": _diff,
    "versions": _versions,
    "rollback": _rollback,
    "find": _find,
    "pin": _pin,
    "erase": _erase,
    "prune": _prune,
}
