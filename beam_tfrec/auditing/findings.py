"""An audit's groups of images, as findings and as a file."""

import itertools
from collections.abc import Iterable, Iterator

from beam_tfrec import storage
from beam_tfrec.auditing.items import AuditedImage, Group
from beam_tfrec.errors import quoted
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import AUDIT_CODES, FINDING_EXAMPLES
from beam_tfrec.model.text import counted

_MEANINGS = {
    "leak": "identical image[s] [is|are] in two splits",
    "near_leak": "image[s] [is a near copy|are near copies] of one in another split",
    "label_conflict": "identical image[s] [has|have] two labels",
    "duplicate_image": "image[s] [repeats|repeat] another image in the same split",
    "near_duplicate": "image[s] [is a near copy|are near copies] of one in the same split",
    "blank_image": "image[s] [has|have] only one colour",
    "tiny_image": "image[s] [has|have] less than a sixteenth of the median image's pixels",
}
_DESCRIBED = 2


def in_order(groups: Iterable[Group]) -> list[Group]:
    return sorted(
        groups, key=lambda group: (AUDIT_CODES.index(group.code), group.members[0].rank())
    )


def findings_of(ordered: list[Group]) -> list[Finding]:
    by_code = itertools.groupby(ordered, lambda group: group.code)
    findings = []
    for code, groups in by_code:
        same = list(groups)
        findings.append(finding(code, sum(group.count for group in same), same))
    return findings


def finding(code: str, count: int, first_groups: list[Group]) -> Finding:
    pairs = [telling_pair(group) for group in first_groups[:FINDING_EXAMPLES]]
    described = (
        " and ".join(_named(member, code) for member in pair) for pair in pairs[:_DESCRIBED]
    )
    more = "; and more" if pairs[_DESCRIBED:] else ""
    keys = dict.fromkeys(member.key for pair in pairs for member in pair)
    return Finding(
        code,
        f"{meaning(code, count)}: {'; '.join(described)}{more}.",
        count,
        list(keys)[:FINDING_EXAMPLES],
    )


def meaning(code: str, count: int) -> str:
    return counted(count, _MEANINGS[code])


def telling_pair(group: Group) -> list[AuditedImage]:
    """The first member, and the next that shows what is wrong."""
    first, *others = group.members
    if group.code == "label_conflict":
        first, *others = (member for member in group.members if member.label is not None)
        others = [member for member in others if member.label != first.label]
    elif group.code in ("leak", "near_leak"):
        others = [member for member in others if member.split != first.split]
    return [first, *others[:1]]


def _named(member: AuditedImage, code: str) -> str:
    name = quoted(member.key) + ("" if member.view is None else f" (view {member.view})")
    if code == "label_conflict":
        return f"{name} as {quoted(label_text(member.label))}"
    return f"{name} in {member.split}"


def label_text(label: object) -> str:
    parts = label if isinstance(label, list) else [] if label is None else [label]
    return ", ".join(f"{part:.4g}" if isinstance(part, float) else str(part) for part in parts)


def write_groups(path: str, ordered: Iterable[Group]) -> None:
    with storage.create(path) as file:
        file.writelines(group.to_json() for group in ordered)


def read_groups(path: str) -> Iterator[Group]:
    with storage.open_read(path) as file:
        yield from map(Group.from_json, file)
