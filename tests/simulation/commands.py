"""Runs a command in a process of its own, on a disk or a bucket that may fail it."""

import json
import os
import sys
import traceback
from typing import NamedTuple

from beam_tfrec import BuildReport, Error, RunError
from tests.simulation.bucket import cut_off
from tests.simulation.disk import KILLED

FAULTS = [None, None, None, None, "kill", "kill", "failed call", "lost answer"]


class Outcome(NamedTuple):
    status: str
    """`done`, `refused`, or `stopped` by the fault."""
    error: str = ""
    report: dict | None = None


def run(action, note, attach=lambda: None):
    """`note` is a file through which the process answers. `attach` prepares the process."""
    note.unlink(missing_ok=True)
    if not (pid := os.fork()):
        try:
            attach()
            note.write_text(json.dumps(_outcome_of(action)))
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stderr.flush()
            os._exit(0)
    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == KILLED:
        return Outcome("stopped")
    assert note.exists(), "the command crashed"
    return Outcome(*json.loads(note.read_text()))


def _outcome_of(action):
    try:
        result = action()
        return Outcome("done", report=result.to_dict() if isinstance(result, BuildReport) else None)
    except Error as error:
        is_fault = "Simulated" in str(error) or (cut_off.is_set() and isinstance(error, RunError))
        return Outcome("stopped" if is_fault else "refused", str(error))
