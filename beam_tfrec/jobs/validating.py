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
    """Reads datasets, versions or anyone's TFRecord files back, and checks every record.

    `deep` also decodes every encoded image. `compare_sources` makes that many records again from
    their files, and compares them. Problems with the data are in the report, and raise nothing.
    """
    targets = [paths.absolute(it) for it in paths.listed(path)]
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
