"""`validate`: submit the job that reads shards back, and report what it found."""

from collections.abc import Sequence

from beam_tfrec.errors import UsageError
from beam_tfrec.jobs.running import result_folder, result_of, warn
from beam_tfrec.reports import Problem, ValidationReport
from beam_tfrec.runners import flags
from beam_tfrec.runners.engine import Engine
from beam_tfrec.storage import paths
from beam_tfrec.transforms.validation import ValidateInto, ValidateShards


def validate(
    path: paths.PathLike | Sequence[paths.PathLike],
    *,
    deep: bool = False,
    compare_sources: int = 0,
    workers: int | None = None,
    pipeline_options: flags.GivenOptions = None,
) -> ValidationReport:
    """Reads datasets or TFRecord files back, and checks every record.

    Args:
        path: One or more datasets, versions, or TFRecord files from any tool.
        deep: Whether to decode every encoded image too.
        compare_sources: How many records to make again from their source files, and compare.
        workers: How many processes a local job uses. The default is one for each core.
        pipeline_options: Beam's options: a list of flags, a dict or a `PipelineOptions`.

    Returns:
        A `ValidationReport`. Look at its `ok`: problems with the data raise nothing.

    Raises:
        UsageError: An argument is wrong.
        RunError: Storage or the runner failed.

    Examples:
        >>> report = beam_tfrec.validate("out", deep=True)
        >>> print(report.ok, report.records, report.problems)
    """
    targets = [paths.absolute(target) for target in paths.listed(path)]
    if not targets:
        raise UsageError("Give a dataset or TFRecord files to validate.")
    engine = Engine(flags.pipeline_options(pipeline_options), workers)
    warnings = warn(engine, targets)
    with result_folder(engine) as folder:
        result = paths.join(folder, "validation.json")
        check = ValidateShards(deep=deep, compare_sources=compare_sources, must_pass=False)
        values = result_of(engine, ValidateInto(targets, check, result), result, "validated")
    values["problems"] = [Problem(**problem) for problem in values["problems"]]
    return ValidationReport(**values | {"notes": warnings + values["notes"]})
