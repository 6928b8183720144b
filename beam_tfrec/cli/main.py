"""The entry point: one result on stdout, all else on stderr, and an exit status that says why."""

import gc
import json
import logging
import os
import signal
import sys
import traceback
from contextlib import redirect_stdout, suppress
from typing import NoReturn, TextIO

from beam_tfrec import events
from beam_tfrec.cli import arguments, help
from beam_tfrec.cli.progress import Progress
from beam_tfrec.errors import Error, RunError
from beam_tfrec.model.text import printable
from beam_tfrec.reports import BuildReport, ValidationReport


class _Terminated(KeyboardInterrupt):
    pass


def run() -> NoReturn:
    """Runs the command as a process of its own."""

    def terminate(*_: object) -> None:
        raise _Terminated

    signal.signal(signal.SIGTERM, terminate)
    # Idle BLAS threads spin, and collecting garbage takes a fifth of Beam's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000, 20, 20)
    # Whatever a library or a child process prints must not end up beside the result.
    result = open(os.dup(1), "w", errors="backslashreplace")  # noqa: SIM115
    os.dup2(2, 1)
    status = main(sys.argv[1:], result, owns_process=True)
    with suppress(OSError):
        result.close()
    sys.exit(status)


def main(argv: list[str], stdout: TextIO | None = None, owns_process: bool = False) -> int:
    text, status = _answer(argv, owns_process)
    try:
        with suppress(BrokenPipeError):
            print(text, end="\n" if text else "", file=stdout, flush=True)
    except OSError as fault:
        print(f"error: Could not print the result: {fault.strerror}.", file=sys.stderr)
        return status or RunError.exit_status
    return status


def _answer(argv: list[str], owns_process: bool) -> tuple[str, int]:
    """What goes to stdout, and the exit status."""
    if not argv or argv[0] == "help" or set(help.HELP_FLAGS) & set(argv):
        name = next((word for word in argv if word in arguments.COMMANDS), None)
        text = help.help_text(name, is_whole="--help-all" in argv)
        if argv:
            return text.removesuffix("\n"), 0
        print(text, end="", file=sys.stderr)
        return "", 2
    if argv[0] == "--completion":
        if len(argv) != 2 or argv[1] not in help.SHELLS:
            print(f"error: --completion takes one of {', '.join(help.SHELLS)}.", file=sys.stderr)
            return "", 2
        return help.completion(argv[1]), 0
    if argv == ["--version"]:
        from importlib import metadata

        return f"beam-tfrec {metadata.version('beam_tfrec')}", 0
    with redirect_stdout(sys.stderr):
        return _execute(argv, owns_process)


def _execute(argv: list[str], owns_process: bool) -> tuple[str, int]:
    # Known before parsing, so that a usage error is reported in the form that was asked for.
    flags: dict[str, object] = {
        name: any(word.lower() in (f"--{name}", f"--{name}=true") for word in argv)
        for name in ("json", "debug")
    }
    progress = Progress()
    try:
        parsed = arguments.parse(argv)
        flags = parsed.flags
        if flags.get("debug"):
            logging.basicConfig(level=logging.INFO)
        from beam_tfrec.cli import commands

        with events.listening(progress):
            values, lines, status = commands.RUN[parsed.command](parsed, owns_process)
        return json.dumps(values) if flags.get("json") else printable("\n".join(lines)), status
    except (Exception, KeyboardInterrupt) as raised:
        progress.close()
        if flags.get("debug"):
            traceback.print_exc()
        error = _as_error(raised)
        if error.report:
            for warning in error.report.warnings:
                progress(events.Notice(warning))
        word = "refused" if error.report and error.report.status == "refused" else "error"
        print(f"{word}: {printable(str(error))}", file=sys.stderr)
        return json.dumps(_failure(argv[0], error)) if flags.get("json") else "", error.exit_status
    finally:
        progress.close()


def _as_error(raised: BaseException) -> Error:
    if isinstance(raised, Error):
        return raised
    if not isinstance(raised, KeyboardInterrupt):
        return RunError(
            f"{type(raised).__name__}: {raised}. Run again with --debug to see the traceback."
        )
    # A runner whose job goes on without us has said so in a note.
    notes = "\n".join(getattr(raised, "__notes__", ()))
    error = RunError(
        f"Stopped waiting. {notes}"
        if notes
        else "Stopped. Run the same command again to continue from the finished shards."
    )
    error.exit_status = 128 + (signal.SIGTERM if isinstance(raised, _Terminated) else signal.SIGINT)
    return error


def _failure(command: str, error: Error) -> dict[str, object]:
    if command == "build":
        return (error.report or BuildReport(status="failed", error=str(error))).to_dict()
    known = ValidationReport().to_dict() if command == "validate" else {}
    return known | {"ok": False, "error": str(error)}
