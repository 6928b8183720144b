"""What a build was asked to do, and where it leaves its report."""

import dataclasses
import json
from dataclasses import dataclass
from typing import NoReturn

from beam_tfrec import storage
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock
from beam_tfrec.dataset_format import layout, provenance
from beam_tfrec.errors import DataError
from beam_tfrec.model import Finding
from beam_tfrec.options import Options
from beam_tfrec.reports import BuildReport
from beam_tfrec.storage import paths, staging


@dataclass(frozen=True)
class BuildSpec:
    """The settings of a build, which the job's graph holds. They do not grow with the rows."""

    root: str
    options: Options
    launcher: LauncherProcess
    report_path: str
    local_workers: int | None = None
    is_on_other_machines: bool = False
    scratch: str | None = None
    """Where a dry run stages, since it writes nothing to `root`."""
    findings: tuple[Finding, ...] = ()
    """The findings that the launcher made."""
    is_decoded: bool = False
    """The rows come from DecodeImages, which may have made several of one. See `plan.sources`."""

    @property
    def area(self) -> staging.Area:
        recipe, folder = provenance.recipe(self.options, {}), self.path(layout.WORK)
        is_eager, is_full = not self.scratch, self.options.running.full
        encoding = self.options.columns.zip_encoding
        return staging.Area(
            self.scratch or folder, self.launcher.id, recipe, is_eager, is_full, encoding
        )

    @property
    def folds_sources(self) -> bool:
        """Whether rules that count or choose rows must first find the rows that were decoded."""
        options = self.options
        return self.is_decoded and (options.order.stratify or options.choices.are_given)

    @property
    def may_have_small_tasks(self) -> bool:
        """Whether the graph has the steps that make costly records in small tasks.

        Without a transform, a resize or a new encoding, no record costs much beside writing it.
        """
        options, pixels = self.options, self.options.pixels
        is_encoded = options.storage.image_encoding in ("jpeg", "png")
        is_made_elsewhere = self.is_decoded or options.makes_records_early
        if is_made_elsewhere or options.running.dry_run or self.local_workers == 1:
            return False
        return bool(pixels.transform or pixels.resize or is_encoded)

    def path(self, name: str) -> str:
        return paths.join(self.root, name)

    def save_report(self, report: BuildReport) -> None:
        values = {"launch": self.launcher.id, **report.to_dict()}
        storage.write(self.report_path, json.dumps(values, indent=1).encode())

    def load_report(self) -> BuildReport | None:
        """Returns this launch's report, if its job got as far as writing one."""
        try:
            values = json.loads(storage.read(self.report_path))
        except (FileNotFoundError, ValueError):
            return None
        return (
            BuildReport.from_dict(values)
            if values.pop("launch", None) == self.launcher.id
            else None
        )

    def refuse(self, report: BuildReport, why: str, lock: Lock | None = None) -> NoReturn:
        """Raises DataError. It saves the report first, to tell a refusal from a broken runner."""
        error = DataError(why)
        error.report = dataclasses.replace(report, status="refused", error=why)
        if lock:
            lock.confirm()
        self.save_report(error.report)
        if lock:
            lock.release()
        raise error
