"""What `export` tells its caller. export.json holds the same."""

from dataclasses import asdict, dataclass, field

from beam_tfrec.model.plain import Plain


@dataclass(frozen=True, kw_only=True)
class ExportedFile:
    """One file of an export, which holds the records of one shard."""

    name: str
    split: str
    records: int
    size: int
    digest: str


@dataclass(frozen=True, kw_only=True)
class ExportReport:
    """The outcome of `export`: the `files` that hold `version`, in the folder `path`.

    `to_dict()` gives what `--json` prints.

    Examples:
        >>> report = beam_tfrec.export("out", "tars", format="webdataset")
        >>> print([file.name for file in report.files])
    """

    format: str
    version: str
    path: str = ""
    records: int = 0
    bytes: int = 0
    splits: dict[str, int] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    """The names of text labels, by id."""
    files: list[ExportedFile] = field(default_factory=list)
    """One for each shard."""
    side_files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> Plain:
        return {"ok": True, **asdict(self)}
