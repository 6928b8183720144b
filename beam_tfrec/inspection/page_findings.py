"""Findings on the page: a line for each at the top, and below, its images side by side."""

from collections.abc import Iterator, Mapping

from beam_tfrec.auditing.findings import label_text, meaning
from beam_tfrec.inspection.evidence import FindingExamples, ShownGroup
from beam_tfrec.inspection.markup import figure, text
from beam_tfrec.inspection.profile import Profile
from beam_tfrec.model import Finding

_ADVICE = {
    "leak": (
        "A model will be tested on images that it was trained on, so its test scores will be too "
        "high. Keep each image in one split."
    ),
    "near_leak": (
        "A model will be tested on near copies of its training images, so its test scores will be "
        "too high. Keep each group of copies in one split."
    ),
    "label_conflict": "At most one label in each group is right. Correct the other labels.",
    "duplicate_image": (
        "A repeated image counts several times in training. If you do not want that, keep one "
        "image of each group."
    ),
    "near_duplicate": (
        "A near copy is usually a resized, re-encoded or retouched image, or a photo taken a "
        "moment later. If you do not want the copies, keep one image of each group."
    ),
    "blank_image": (
        "A blank image is often a failed download or capture. Replace such images, or skip them "
        "with --exclude."
    ),
    "tiny_image": (
        "A tiny image is often a thumbnail or a placeholder. Replace such images, or skip them "
        "with --exclude."
    ),
}
_WEIGHTS = ("serious", "check", "minor")
# A serious finding makes scores or labels wrong. One to check does so unless it was meant.
_TITLES = {
    "leak": ("serious", "The same image is in two splits"),
    "near_leak": ("serious", "Near copies are in two splits"),
    "split_moved": ("serious", "Records have moved to another split"),
    "label_conflict": ("serious", "The same image has two labels"),
    "suspect_labels": ("serious", "The labels may be wrong"),
    "not_finite": ("serious", "A model gave NaN or an infinity"),
    "suspect_splits": ("check", "The splits may be wrong"),
    "class_drift": ("check", "Many labels have changed"),
    "class_missing": ("check", "A split lacks a class"),
    "unused_data": ("check", "Some of the input is ignored or left out"),
    "missing_annotations": ("check", "Annotations are missing"),
    "background_class": ("check", "A class has the same id as the background"),
    "not_jpeg": ("check", "Model Garden cannot read some images"),
    "blank_image": ("check", "Some images are blank"),
    "tiny_image": ("check", "Some images are tiny"),
    "duplicate_image": ("minor", "Images repeat within a split"),
    "near_duplicate": ("minor", "Near copies are in the same split"),
    "options_changed": ("minor", "The options have changed"),
    "ignored_option": ("minor", "An option had no effect"),
}


def _in_order(profile: Profile) -> list[tuple[str, str, Finding]]:
    """Each finding with its weight and title, the gravest first.

    A later release may have written a code that is new to us.
    """
    titled = [
        (*_TITLES.get(finding.code, ("check", finding.code)), finding)
        for finding in profile.findings
    ]
    return sorted(titled, key=lambda entry: _WEIGHTS.index(entry[0]))


def findings_list(profile: Profile) -> Iterator[str]:
    yield "<h2>Findings</h2>"
    for number, (weight, title, finding) in enumerate(_in_order(profile)):
        yield (
            f'<a class="brief" href="#finding-{number}"><b class="{weight}">{weight}</b>'
            f"<span>{text(title)}</span><small>{finding.count:,}</small></a>"
        )
    if not profile.findings:
        yield "<p>None.</p>"
    if not profile.audited:
        yield (
            "<p>The images have not been audited. <code>beam-tfrec audit</code> also looks for "
            "duplicates, near copies, label conflicts, and blank and tiny images.</p>"
        )


def findings_section(profile: Profile, evidence: Mapping[str, FindingExamples]) -> Iterator[str]:
    if profile.findings:
        yield "<h2>What was found</h2>"
    if profile.findings and profile.groups_path:
        yield f"<p>Every group of images is listed in {text(profile.groups_path)}</p>"
    for number, (weight, title, finding) in enumerate(_in_order(profile)):
        yield f'<section class="finding" id="finding-{number}">'
        yield f'<h3 class="{weight}">{text(title)} <small>{text(finding.code)}</small></h3>'
        yield from _finding(finding, evidence.get(finding.code))
        yield "</section>"
    if profile.unused_columns:
        yield f"<p>Ignored columns: {text(', '.join(profile.unused_columns))}</p>"


def _finding(finding: Finding, evidence: FindingExamples | None) -> Iterator[str]:
    if evidence is None:
        yield f"<p>{text(finding.message)}</p>"
        if others := [example for example in finding.examples if example not in finding.message]:
            yield f"<p>For example: {text(', '.join(others))}</p>"
        return
    yield f"<p>{text(meaning(finding.code, finding.count))}. {_ADVICE.get(finding.code, '')}</p>"
    yield '<div class="groups">'
    yield from map(_group, evidence.shown)
    yield "</div>"
    if evidence.groups > len(evidence.shown):
        yield f"<p>These are the first {len(evidence.shown)} of {evidence.groups:,} groups.</p>"


def _group(group: ShownGroup) -> str:
    figures = "".join(
        figure(
            picture,
            " · ".join(filter(None, [member.split, label_text(member.label)])),
            member.key,
            size if member.view is None else f"{size}, view {member.view}",
        )
        for member, picture, size in group.exhibits
    )
    hidden = group.members - len(group.exhibits)
    more = f"<p>and {hidden:,} more</p>" if hidden else ""
    return f'<div class="group">{figures}{more}</div>'
