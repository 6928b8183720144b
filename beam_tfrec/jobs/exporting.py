"""`export`."""

import dataclasses
import uuid
from contextlib import suppress

from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.errors import Error, RunError, UsageError, quoted, suggest
from beam_tfrec.exporting import FORMATS
from beam_tfrec.exporting.folder import Export
from beam_tfrec.exporting.report import ExportReport
from beam_tfrec.jobs.running import warn
from beam_tfrec.options import Options
from beam_tfrec.runners import flags
from beam_tfrec.runners.engine import Engine
from beam_tfrec.storage import paths
from beam_tfrec.transforms.exporting import ExportVersion


def export(
    path: paths.PathLike,
    output: paths.PathLike | None = None,
    *,
    format: str | None = None,
    workers: int | None = None,
    pipeline_options: flags.GivenOptions = None,
) -> ExportReport:
    """Writes a version of a dataset in the format of another loader.

    Args:
        path: A dataset's folder, which stands for its published version, or one version's folder.
        output: A new or empty folder, or one with an earlier export. That export is replaced once
            all the new files have been written and read back.
        format: "array-record", "webdataset" or "parquet".
        workers: How many processes a local job uses. The default is one for each core.
        pipeline_options: Beam's options: a list of flags, a dict or a `PipelineOptions`.

    Returns:
        An `ExportReport` that lists the files.

    Raises:
        DataError: The dataset is damaged.
        UsageError: The format or the output is missing or wrong, or `path` is not a dataset.
        RunError: Storage or the runner failed.

    Examples:
        >>> report = beam_tfrec.export("out", "tars", format="webdataset")
        >>> print(report.records, report.path)
    """
    name = _format_name(format)
    if not output:
        raise UsageError("Say where the files go, with --output DIR.")
    workers = Options.parse({"workers": workers}).running.workers
    engine = Engine(flags.pipeline_options(pipeline_options), workers)
    warnings = warn(engine, [paths.absolute(path), folder := paths.absolute(output)])
    job = Export(open_version(path), name, folder, uuid.uuid4().hex[:12])
    job.check()
    try:
        job.begin()
        engine.run(lambda pipeline: pipeline | ExportVersion(job), "Finding shards")
    except BaseException:
        if not engine.may_be_running:
            with suppress(Error):
                job.tidy()
        raise
    if engine.only_prepares:
        job.tidy()
        raise UsageError("The job was prepared and not run, so nothing has been exported.")
    report = job.load_report()
    if not report or (report.format, report.version) != (name, job.version.metadata.version):
        raise RunError(
            f"The job ended, but its export cannot be seen in {folder}. "
            "Workers and launcher must see the same storage there."
        )
    return dataclasses.replace(report, path=folder, warnings=warnings + report.warnings)


def _format_name(given: str | None) -> str:
    if not given:
        raise UsageError(f"Say which format to write, with --format {'|'.join(FORMATS)}.")
    if (name := given.lower().replace("_", "-")) not in FORMATS:
        raise UsageError(
            f"--format is one of {', '.join(FORMATS)}, not {quoted(given)}.{suggest(name, FORMATS)}"
        )
    return name
