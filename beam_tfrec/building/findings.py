"""What a person should look at in a dataset, as far as its counts show it."""

from collections.abc import Iterator, Mapping

from beam_tfrec.building.choose.exclusions import Unmatched
from beam_tfrec.building.plan.leaks import Leaks
from beam_tfrec.errors import quoted
from beam_tfrec.fields.kinds.mask_colors import ONLY_WHITE, WHAT_IS_WHITE
from beam_tfrec.model import GARDEN, Finding, Schema
from beam_tfrec.model.problems import FINDING_EXAMPLES, NOT_FINITE
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.reports import BuildReport

_SAME_SPLIT = ({"train", "training"}, {"test", "testing"}, {"val", "valid", "validation"})


def of_splits(
    report: BuildReport, options: Options, has_assigned_splits: bool
) -> Iterator[Finding]:
    """Yields findings about empty, misspelled or incomplete splits."""
    order, classes = options.order, list(report.classes)
    advice = ""
    if has_assigned_splits and not order.stratify:
        advice = " Add --stratify to give each split its share of every class."
    asked = [name for name, share in order.splits if share and has_assigned_splits]
    if empty := [name for name in asked if name not in report.splits]:
        why = "--split-by leaves too few groups" if order.split_by else "there are too few rows"
        message = (
            f"--splits asks for {', '.join(empty)}, but no row was assigned there: {why}.{advice}"
        )
        yield Finding("class_missing", message, len(classes) or len(empty), empty)
    for words in _SAME_SPLIT:
        if len(twins := sorted(words & report.splits.keys())) > 1:
            message = (
                f"The splits {' and '.join(twins)} seem to be the same split. Give them the same "
                "name."
            )
            yield Finding("suspect_splits", message, len(twins), twins)
    labelled = {split: found for split, found in report.split_classes.items() if found}
    if len(labelled) < 2:
        return
    if sum(map(len, labelled.values())) == len(classes):
        message = (
            f"The splits {', '.join(labelled)} share no class. Are the labels spelled in the same "
            "way in each split?"
        )
        yield Finding("suspect_labels", message, len(classes), _examples(classes))
    for split, found in labelled.items():
        if missing := [name for name in classes if name not in found]:
            some_classes = counted(len(missing), "class[es]")
            lack = f"{split} has no row of {some_classes}, such as {quoted(missing[0])}."
            yield Finding("class_missing", lack + advice, len(missing), _examples(missing))


def _examples(names: list[str]) -> list[str]:
    return [name[:200] for name in names[:FINDING_EXAMPLES]]


def of_collapsed_rows(count: int, keys: list[str], report: BuildReport) -> Iterator[Finding]:
    if count:
        unused = ", ".join(map(quoted, report.unused_columns[:FINDING_EXAMPLES]))
        some_rows = counted(count, "row[s] [counts as a duplicate|count as duplicates]")
        yield Finding(
            "unused_data",
            f"{some_rows}, such as {quoted(keys[0])}, but the duplicates differ in ignored "
            f"columns (among {unused}). Store those columns with --keep-columns and --duplicates "
            "merge, or confirm that they are not needed with --ignore-columns.",
            count,
            keys,
        )


def of_exclusions(unmatched: Unmatched) -> Iterator[Finding]:
    if unmatched.keys:
        yield Finding("ignored_option", about_unmatched(unmatched), unmatched.keys, ["--exclude"])


def about_unmatched(unmatched: Unmatched) -> str:
    how_many = counted(unmatched.keys, "key[s] of --exclude [names|name] no record")
    return (
        f"{'No key of --exclude names a row' if unmatched.are_all else how_many}, such as "
        f"{quoted(unmatched.examples[0])}. A key is a path from the input's folder, as in "
        "cat/1.jpg, unless the table has a key column. The key of a tile or a clip also has # and "
        "its position."
    )


def of_parted_sources(leaks: Leaks) -> Iterator[Finding]:
    if leaks.parted_sources:
        some_sources = counted(leaks.parted_sources, "video[s] or image[s]")
        yield Finding(
            "leak",
            f"--split-by puts parts of {some_sources} in different splits, such as "
            f"{quoted(leaks.parted_keys[0])}. A model may be tested on frames that it was trained "
            "on. To keep each one whole, remove --split-by, or give it a coarser column.",
            leaks.parted_sources,
            leaks.parted_keys,
        )


def refusal(report: BuildReport, options: Options) -> str | None:
    """Returns why --fail-on refuses the build, or None if it does not."""
    fatal = [finding for finding in report.findings if finding.code in options.guards.fail_on]
    listed = "".join(f"\n  {finding.code}: {finding.message}" for finding in fatal)
    return f"--fail-on matches {counted(len(fatal), 'finding')}:{listed}" if fatal else None


def of_model_garden(schema: Schema, notes: Mapping[str, int]) -> Iterator[Finding]:
    """Yields a finding about PNGs, which Model Garden's classifier alone cannot parse."""
    count = notes.get("png", 0)
    if count and schema.name == GARDEN and schema.label_type:
        some_images = counted(count, "image[s] [is|are]")
        yield Finding(
            "not_jpeg",
            f"{some_images} stored as PNG, on which Model Garden's classifier fails with "
            '"Invalid JPEG data". Build with --image-encoding jpeg, or set decode_jpeg_only: '
            "false in its data config.",
            count,
        )


def of_model(notes: Mapping[str, int]) -> Iterator[Finding]:
    if count := notes.get(NOT_FINITE, 0):
        yield Finding(
            "not_finite",
            f"--batch-transform gave NaN or an infinity for {counted(count, 'record')}. One "
            "common cause is overflow in a model that uses 16-bit floats.",
            count,
        )


def of_masks(notes: Mapping[str, int]) -> Iterator[Finding]:
    if count := notes.get(ONLY_WHITE, 0):
        some_masks = counted(count, "mask[s] [holds|hold]")
        message = f"{some_masks} only 0 and 255, among masks of class indices. {WHAT_IS_WHITE}"
        yield Finding("suspect_labels", message, count)
