"""What can be wrong with a row, and with a dataset."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec.model.secrets import without_secrets

MISSING = "missing"
SKIPPED = "skipped"
"""The reason of a row that a --transform left out on purpose. It counts as no reject."""
TRANSFORM = "transform"
NO_IMAGE = "no_image"
"""The note on a record whose image a model has replaced."""
NOT_FINITE = "model_nan"
"""The note on a record to which a model has added NaN or an infinity."""
ERASED = "erased"
"""Why a row is skipped whose key or image `erase` has removed."""
NO_DERIVED_RECORDS = "no_parts"
"""Why a row is skipped that gave no tile to keep, or whose --transform yielded nothing."""


AUDIT_CODES = (
    "leak",
    "near_leak",
    "label_conflict",
    "duplicate_image",
    "near_duplicate",
    "blank_image",
    "tiny_image",
)
"""The codes of findings about images, the worst first."""
CHANGE_CODES = ("class_drift", "split_moved", "options_changed")
"""The findings of a comparison with the last version."""
FINDING_CODES = (
    *CHANGE_CODES,
    *AUDIT_CODES,
    "unused_data",
    "suspect_labels",
    "suspect_splits",
    "class_missing",
    "ignored_option",
    "missing_annotations",
    "background_class",
    "not_jpeg",
    "not_finite",
)
"""What --fail-on accepts. docs/results.md explains each."""
FINDING_EXAMPLES = 5
_QUOTED = re.compile(r'"([^"]+)"')
_WITHHELD = "(an excluded key)"


class Rejection(NamedTuple):
    """Why a row gives no record. Row tables store it as an array in this order."""

    reason: str
    detail: str
    path: str = ""
    """The file at fault, if one is."""
    view: int = 0
    """Which of a set's rows named that file."""

    def __str__(self) -> str:
        return f"{self.path}: {self.detail}" if self.path else self.detail


@dataclass(frozen=True)
class Finding:
    """Something in a dataset that a person should look at.

    Attributes:
        code: The kind of finding, as `fail_on` names it.
        message: What was found, in words.
        count: How often it was found.
        examples: A few of the cases.

    Examples:
        >>> for finding in beam_tfrec.build("train.csv", "out").findings:
        ...     print(finding.code, finding.count, finding.message)
    """

    code: str
    message: str
    count: int = 1
    examples: list[str] = field(default_factory=list)
    """A few keys or names."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", without_secrets(self.message))
        object.__setattr__(self, "examples", list(map(without_secrets, self.examples)))

    @property
    def names(self) -> list[str]:
        """Its examples, and what its message quotes. Some may be keys."""
        return [*self.examples, *_QUOTED.findall(self.message)]

    def without(self, is_private: Callable[[str], bool]) -> "Finding":
        message = self.message
        for name in filter(is_private, self.names):
            message = message.replace(name, _WITHHELD)
        examples = [_WITHHELD if is_private(name) else name for name in self.examples]
        return Finding(self.code, message, self.count, examples)


def merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Findings that say the same become one, with their counts added. The order is fixed."""
    merged: dict[tuple[str, str], Finding] = {}
    for new in findings:
        old = merged.get((new.code, new.message), Finding(new.code, new.message, 0))
        examples = sorted({*old.examples, *new.examples})[:FINDING_EXAMPLES]
        merged[new.code, new.message] = Finding(
            new.code, new.message, old.count + new.count, examples
        )
    return [merged[key] for key in sorted(merged)]
