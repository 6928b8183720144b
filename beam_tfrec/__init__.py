"""Turn manifests of images and labels into validated, sharded TFRecords.

The names here and in `beam_tfrec.transforms` are the public interface. All else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from beam_tfrec.errors import DataError, Error, RunError, SkipRow, UsageError
from beam_tfrec.model import Finding
from beam_tfrec.reports import BuildReport, Problem, ValidationReport

if TYPE_CHECKING:
    from beam_tfrec.auditing.report import AuditReport
    from beam_tfrec.dataset.read.reader import Dataset, open_dataset
    from beam_tfrec.dataset.read.split import Split, mix
    from beam_tfrec.dataset.upkeep.diff import Difference, diff
    from beam_tfrec.dataset.upkeep.erase import EraseReport, erase
    from beam_tfrec.dataset.upkeep.versions import (
        PinReport,
        RollbackReport,
        VersionSummary,
        pin,
        versions,
    )
    from beam_tfrec.exporting.found import FindReport, find
    from beam_tfrec.exporting.report import ExportReport
    from beam_tfrec.inspection.commands import inspect
    from beam_tfrec.inspection.profile import Profile
    from beam_tfrec.jobs.auditing import audit
    from beam_tfrec.jobs.exporting import export
    from beam_tfrec.jobs.rollback import rollback
    from beam_tfrec.jobs.validating import validate
    from beam_tfrec.launcher import build
    from beam_tfrec.records.files import read_records

__all__ = [
    "AuditReport",
    "BuildReport",
    "DataError",
    "Dataset",
    "Difference",
    "EraseReport",
    "Error",
    "ExportReport",
    "FindReport",
    "Finding",
    "PinReport",
    "Problem",
    "Profile",
    "RollbackReport",
    "RunError",
    "SkipRow",
    "Split",
    "UsageError",
    "ValidationReport",
    "VersionSummary",
    "audit",
    "build",
    "diff",
    "erase",
    "export",
    "find",
    "inspect",
    "mix",
    "open_dataset",
    "pin",
    "read_records",
    "rollback",
    "validate",
    "versions",
]

# Loaded on first use, so that --help is quick and reading needs no Beam. No submodule may have
# one of these names, since importing it would take the function's place.
_HOMES = {
    "AuditReport": "auditing.report",
    "ExportReport": "exporting.report",
    "Profile": "inspection.profile",
    "audit": "jobs.auditing",
    "export": "jobs.exporting",
    "inspect": "inspection.commands",
    "Dataset": "dataset.read.reader",
    "Split": "dataset.read.split",
    "mix": "dataset.read.split",
    "open_dataset": "dataset.read.reader",
    "build": "launcher",
    "validate": "jobs.validating",
    "Difference": "dataset.upkeep.diff",
    "diff": "dataset.upkeep.diff",
    "EraseReport": "dataset.upkeep.erase",
    "erase": "dataset.upkeep.erase",
    "FindReport": "exporting.found",
    "find": "exporting.found",
    "PinReport": "dataset.upkeep.versions",
    "pin": "dataset.upkeep.versions",
    "RollbackReport": "dataset.upkeep.versions",
    "VersionSummary": "dataset.upkeep.versions",
    "versions": "dataset.upkeep.versions",
    "rollback": "jobs.rollback",
    "read_records": "records.files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
