"""`rollback`: validate an earlier version, then make it the published one."""

from beam_tfrec.dataset.check import validation
from beam_tfrec.dataset.upkeep import versions
from beam_tfrec.dataset.upkeep.versions import RollbackReport
from beam_tfrec.errors import DataError
from beam_tfrec.jobs.validating import validate
from beam_tfrec.runners import flags
from beam_tfrec.storage import paths


def rollback(
    path: paths.PathLike,
    version: str | int,
    *,
    workers: int | None = None,
    pipeline_options: flags.GivenOptions = None,
) -> RollbackReport:
    """Validates an earlier version of a dataset, and makes it the published one.

    A later build that would repeat an abandoned version is refused, unless it is forced.

    Args:
        path: The dataset's folder.
        version: A version's name, such as "v000012", or its number.
        workers: How many processes a local job uses. The default is one for each core.
        pipeline_options: Beam's options: a list of flags, a dict or a `PipelineOptions`.

    Returns:
        A `RollbackReport` that names the version, and the one that it replaced.

    Raises:
        DataError: The version is damaged. Nothing is changed.
        UsageError: The dataset has no such version.
        RunError: A build is running, or storage or the runner failed.

    Examples:
        >>> report = beam_tfrec.rollback("out", "v000001")
        >>> print(report.previous, "->", report.version)
    """
    root = versions.dataset_folder(path)
    target = versions.find_finished(root, version)
    report = validate(target.folder, workers=workers, pipeline_options=pipeline_options)
    if not report.ok:
        raise DataError(
            f"{target.folder} is damaged, so nothing was changed. "
            + validation.describe_failure(report)
        )
    return versions.make_current(root, target)
