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
    """Makes `version` the published one of the dataset in `path`, once it has passed `validate`.

    A later build that would repeat a version that this abandons is refused, unless forced. Raises
    DataError if `version` is damaged, and RunError while a build is running.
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
