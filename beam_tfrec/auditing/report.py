"""What `audit` tells its caller."""

from dataclasses import asdict, dataclass, field, replace

from beam_tfrec.model import Finding
from beam_tfrec.model.plain import Plain


@dataclass(frozen=True, kw_only=True)
class AuditReport:
    """The outcome of `audit`. It is `ok` unless there is an `error`, whatever its `findings`.

    `groups_path` is the file that lists every group of images. `to_dict()` gives what `--json`
    prints.

    Examples:
        >>> report = beam_tfrec.audit("out")
        >>> print(report.groups, [finding.code for finding in report.findings])
    """

    path: str = ""
    records: int = 0
    splits: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    groups: int = 0
    groups_path: str | None = None
    """The file that lists every group, if there are any."""
    warnings: list[str] = field(default_factory=list)
    """Among them are the messages of the `findings`."""
    problems: list[str] = field(default_factory=list)
    """The first few of the records and files that could not be read."""
    problem_count: int = 0
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is None

    @classmethod
    def from_dict(cls, values: Plain) -> "AuditReport":
        return replace(
            cls(**values), findings=[Finding(**finding) for finding in values["findings"]]
        )

    def to_dict(self) -> Plain:
        return {"ok": self.ok, **asdict(self)}
