"""`build`: check the options, submit the job, and report how it ended."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, release_launch
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import DataError, Error, RunError, UsageError
from beam_tfrec.jobs.running import warn
from beam_tfrec.manifest.arguments import ManifestArgument, parse_argument
from beam_tfrec.model import Finding
from beam_tfrec.options import Options
from beam_tfrec.options.config import Config, read_config
from beam_tfrec.reports import BuildReport
from beam_tfrec.runners import flags, preflight
from beam_tfrec.runners.engine import Engine
from beam_tfrec.runners.scratch import scratch_folder
from beam_tfrec.runners.watch import watching
from beam_tfrec.storage import paths
from beam_tfrec.transforms.job import BuildDataset
from beam_tfrec.transforms.manifests import ReadBatches

Paths = paths.PathLike | Sequence[paths.PathLike]

# What people mean by some of Dataflow's flags.
_MEANT = {
    "--labels": " To add a file of labels, give it as the manifest, or with --join.",
    "--update": " Every build updates the dataset that is in --output.",
    "--num_workers": " For a local build, give --workers.",
}


def build(
    manifests: Paths = (),
    output: paths.PathLike | None = None,
    *,
    config: paths.PathLike | None = None,
    pipeline_options: flags.GivenOptions = None,
    **options: object,
) -> BuildReport:
    """Builds, validates and publishes a new version of a dataset.

    Records that have not changed since the last version are reused. If the build does not publish,
    the last version stays as it was.

    Args:
        manifests: One or more files, globs or folders. Write `SPLIT=path` to give all the rows of
            one a split.
        output: The dataset's folder, on a disk or in a bucket.
        config: A TOML file of settings. The other arguments override it.
        pipeline_options: Beam's options: a list of flags, a dict or a `PipelineOptions`.
        **options: The flags of `beam-tfrec build`, with underscores, such as `resize` or
            `max_rejects`. `transform` and `batch_transform` also take a function itself.

    Returns:
        A `BuildReport` whose status is published, unchanged or dry-run.

    Raises:
        DataError: The data failed a check, so the build was refused. Like the other two errors, it
            has a `report` that says how far the build got.
        UsageError: An option is wrong, or a manifest cannot be understood.
        RunError: Storage or the runner failed.

    Examples:
        >>> report = beam_tfrec.build("train.csv", "out", resize="shorter:256", max_rejects="1%")
        >>> print(report.status, report.path, report.written)
    """
    try:
        settings = read_config(config) if config else Config("", [], None, {}, [])
        arguments = [parse_argument(given) for given in paths.listed(manifests)]
        arguments = arguments or [
            parse_argument(given, settings.folder) for given in settings.manifests
        ]
        if not (output := output or settings.output):
            raise UsageError("Say where the dataset goes, with --output DIR.")
        parsed = Options.parse(settings.options | options)
        beam_options = flags.pipeline_options(pipeline_options, settings.beam_flags)
        engine = Engine(beam_options, parsed.running.workers, local=parsed.running.dry_run)
        return _build(arguments, paths.absolute(output), parsed, engine)
    except Error as error:
        status = "refused" if isinstance(error, DataError) else "failed"
        error.report = error.report or BuildReport(status=status, error=str(error))
        raise


def _build(
    arguments: list[ManifestArgument], root: str, options: Options, engine: Engine
) -> BuildReport:
    warnings = warn(engine, [root, *(argument.pattern for argument in arguments), *options.paths()])
    if not paths.scheme(root) and os.path.isfile(root):
        raise UsageError(f"--output {root} is a file. Give a folder.")
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder()) if options.running.dry_run else None
        report_path = paths.join(scratch, "report") if scratch else paths.join(root, layout.REPORT)
        local_workers = engine.workers if engine.kind == "local" else None
        spec = BuildSpec(
            root,
            options,
            LauncherProcess.here(),
            report_path,
            local_workers,
            engine.is_on_other_machines,
            scratch,
            tuple(_ignored_flags(engine, options)),
        )
        read = ReadBatches(arguments, options, spec.area, root)
        if engine.only_prepares:
            engine.run(lambda pipeline: pipeline | read | BuildDataset(spec), "Preparing the job")
            return BuildReport(
                status="dry-run", warnings=[*warnings, "The job was prepared, and not run."]
            )
        if engine.kind != "local":
            preflight.check(engine, root, (argument.pattern for argument in arguments), options)
            stack.enter_context(watching(spec))
        report = _run(spec, read, engine)
    return dataclasses.replace(report, warnings=warnings + report.warnings)


def _ignored_flags(engine: Engine, options: Options) -> Iterator[Finding]:
    """A dry run is local whatever the runner, so it speaks for the one that is named."""
    kind = flags.runner_kind(engine.options) if options.running.dry_run else engine.kind
    for name in flags.ignored_flags(engine.options, kind):
        message = f"{name} is an option of Beam's that has no effect on this runner."
        yield Finding("ignored_option", message + _MEANT.get(name, ""), 1, [name])


def _run(spec: BuildSpec, read: ReadBatches, engine: Engine) -> BuildReport:
    is_dry = spec.options.running.dry_run
    try:
        # A transform's imports may have started threads, which a fork would not copy.
        fork = not spec.options.pixels.transform
        engine.run(
            lambda pipeline: pipeline | read | BuildDataset(spec),
            "Reading manifests",
            fork,
            spec.options.has_users_code,
        )
    except Error as error:
        report = None if isinstance(error, UsageError) else _report_if_any(spec)
        if report is None or report.status != "refused":
            raise
        refusal = DataError(report.error)
        refusal.report = report
        raise refusal from error.__cause__
    finally:
        # A job on a cluster may outlive its launcher, and still needs its lock.
        if not is_dry and not engine.may_be_running:
            release_launch(spec.root, spec.launcher)
    report = spec.load_report()
    if report is None or not (is_dry or layout.is_finished(spec.root, report.version or "")):
        raise RunError(
            f"The job ended, but no version that it published can be seen in {spec.root}. "
            "Workers and launcher must see the same storage there."
        )
    return report


def _report_if_any(spec: BuildSpec) -> BuildReport | None:
    try:
        return spec.load_report()
    except RunError:
        return None
