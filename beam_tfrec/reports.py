"""What a build or a validation tells its caller."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace

from beam_tfrec.model import Finding
from beam_tfrec.model.plain import Plain
from beam_tfrec.model.text import one_line


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One thing that validation found wrong with a shard, or with one record of it.

    Attributes:
        shard: The shard.
        message: What is wrong.
        record: The record's number in the shard, from 0, if the problem is with one record.
        key: That record's key, if it is known.

    Examples:
        >>> for problem in beam_tfrec.validate("out").problems:
        ...     print(problem.shard, problem.record, problem.message)
    """

    shard: str
    message: str
    record: int | None = None
    key: str | None = None

    def __str__(self) -> str:
        record = "" if self.record is None else f", record {self.record}"
        key = "" if self.key is None else f" (key {self.key})"
        return one_line(f"{self.shard}{record}{key}: {self.message}")


@dataclass(frozen=True, kw_only=True)
class ValidationReport:
    """The outcome of `validate`. It is `ok` if there is no problem.

    `problems` lists the first few of each shard, and `problem_count` counts them all. `to_dict()`
    gives what `--json` prints.

    Examples:
        >>> report = beam_tfrec.validate("out")
        >>> print(report.ok, report.records, report.problem_count)
    """

    records: int = 0
    shards: int = 0
    problems: list[Problem] = field(default_factory=list)
    problem_count: int = 0
    compared: int = 0
    """The records that were compared with their sources."""
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_dict(self) -> Plain:
        return {"ok": self.ok, **asdict(self)}


@dataclass(frozen=True, kw_only=True)
class BuildReport:
    """The outcome of a build, which `build` returns and `WriteDataset` emits.

    `status` is published, unchanged, refused, failed or dry-run. Once a build has got through its
    rows, rows = written + rejected + duplicates + skipped, and written = decoded + reused. Those
    count rows of the manifests; `records` counts Examples. `to_dict()` gives what `--json` prints.

    Examples:
        >>> report = beam_tfrec.build("train.csv", "out")
        >>> print(report.status, report.version, report.written, report.rejected)
    """

    status: str
    version: str | None = None
    path: str | None = None
    rows: int = 0
    written: int = 0
    rejected: int = 0
    duplicates: int = 0
    skipped: int = 0
    records: int = 0
    decoded: int = 0
    reused: int = 0
    added: int = 0
    """This and the next four count records, against the version that was published before."""
    removed: int = 0
    changed: int = 0
    relabelled: int = 0
    moved: int = 0
    unlabelled: int = 0
    passed_over: int = 0
    files: dict[str, int] = field(default_factory=dict)
    """Every file of the folders that were given, by what it was taken for."""
    shards: int = 0
    bytes: int = 0
    core_hours: float | None = None
    """In a dry run: an estimate of the build's work, without any model's."""
    splits: dict[str, int] = field(default_factory=dict)
    classes: dict[str, int] = field(default_factory=dict)
    reject_reasons: dict[str, int] = field(default_factory=dict)
    skip_reasons: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)
    """The tiles, clips and objects of written rows that are not stored, by reason."""
    rejects_path: str | None = None
    conversions: dict[str, int] = field(default_factory=dict)
    detected: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Among them are the messages of the `findings`."""
    findings: list[Finding] = field(default_factory=list)
    stored_columns: dict[str, str] = field(default_factory=dict)
    """What each column of the manifests became, such as "label" or "meta/age"."""
    unused_columns: list[str] = field(default_factory=list)
    split_classes: dict[str, dict[str, int]] = field(default_factory=dict)
    """The counts of `classes` within each split."""
    groups_path: str | None = None
    """With --audit, the file that lists every group of images that was found."""
    objects: dict[str, dict[str, int]] = field(default_factory=dict)
    """By split, and then by the name of their class."""
    annotation_files: dict[str, int] = field(default_factory=dict)
    """Where each image has its own: how many were read, empty, missing or damaged."""
    error: str | None = None

    @classmethod
    def from_dict(cls, values: Plain) -> "BuildReport":
        return replace(cls(**values), findings=[Finding(**stored) for stored in values["findings"]])

    def with_findings(self, findings: Iterable[Finding]) -> "BuildReport":
        added = [finding for finding in findings if finding not in self.findings]
        messages = [finding.message for finding in added if finding.message not in self.warnings]
        return replace(self, findings=self.findings + added, warnings=self.warnings + messages)

    def to_dict(self) -> Plain:
        return asdict(self)


def spell_bytes(size: float) -> str:
    for unit in ("bytes", "KB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.{int(size < 9.95 and unit != 'bytes')}f} {unit}"
