"""The HTML report: one file with no script, in which everything from the data is escaped."""

from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import resources

from beam_tfrec import storage
from beam_tfrec.inspection.evidence import FindingExamples
from beam_tfrec.inspection.markup import figure, table, text
from beam_tfrec.inspection.page_findings import findings_list, findings_section
from beam_tfrec.inspection.profile import NO_CLASS, Profile, describe_extent
from beam_tfrec.model.text import counted
from beam_tfrec.reports import spell_bytes
from beam_tfrec.storage import paths

_MOST_TOTALS = 6
_MOST_BARS = 40
_RAREST_BARS = 10
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
PAGE_MARKS = (b'<!doctype html><html lang="en"><meta charset="utf-8">', _POLICY.encode())


def write_page(
    profile: Profile, path: str, evidence: Mapping[str, FindingExamples] | None = None
) -> None:
    style = resources.files(__package__).joinpath("page.css").read_text()
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{text(profile.path)}</title><style>{style}</style>",
        f"<h1>{text(profile.path)}</h1><p>{text(profile.storage)}</p>",
        *_totals(profile),
        *findings_list(profile),
        *_balance(
            "Classes by split", {name: split.classes for name, split in profile.splits.items()}
        ),
        *_balance(
            "Objects by split", {name: split.objects for name, split in profile.splits.items()}
        ),
        *findings_section(profile, evidence or {}),
        *_sizes(profile),
        *_samples(profile),
        *_details(profile),
        *_troubles(profile),
        f"<h2>Read it with TensorFlow alone</h2><pre>{text(profile.snippet)}</pre></html>",
    ]
    storage.write(paths.absolute(path), "\n".join(parts).encode(errors="replace"))


def _totals(profile: Profile) -> Iterator[str]:
    splits = sorted(profile.splits.items(), key=lambda item: -item[1].records)
    classes = {name for _, split in splits for name in split.classes or split.objects}
    totals = [(split.records, f"in {name}") for name, split in splits[:_MOST_TOTALS]]
    if others := splits[_MOST_TOTALS:]:
        totals += [(sum(split.records for _, split in others), "in other splits")]
    if classes:
        totals += [(len(classes), "class" if len(classes) == 1 else "classes")]
    yield '<div class="totals">'
    yield from (f"<div><b>{count:,}</b>{text(what)}</div>" for count, what in totals)
    if profile.version:
        yield f'<a href="#rejects"><b>{sum(profile.reject_reasons.values()):,}</b>rejected</a>'
    yield "</div>"


def _details(profile: Profile) -> Iterator[str]:
    rows = [
        (
            name,
            f"{split.records:,}",
            f"{split.shards:,}",
            spell_bytes(split.bytes),
            "; ".join(
                f"{array} {describe_extent(array, extent)}"
                for array, extent in split.arrays.items()
            ),
            *(
                ", ".join(f"{value:.4g}" for value in figures)
                for figures in (split.mean, split.std)
            ),
        )
        for name, split in profile.splits.items()
    ]
    yield "<h2>Splits</h2>" + table(
        ("split", "records", "shards", "size", "shapes", "mean", "std"), rows
    )
    if profile.features:
        yield "<h2>Features</h2>" + table(("name", "type"), profile.features.items())


def _samples(profile: Profile) -> Iterator[str]:
    if not (strips := profile.strips()):
        return
    yield '<h2>Samples</h2><div class="strips">'
    for name, strip in strips.items():
        title = "" if list(strips) == [NO_CLASS] else f"<h3>{text(name or 'no label')}</h3>"
        yield f'<section>{title}<div class="samples">'
        for split, sample in strip:
            heading = split if sample.label in (name, "") else f"{split} · {sample.label}"
            yield figure(sample.picture, heading, sample.key, sample.caption)
        yield "</div></section>"
    yield "</div>"


def _balance(title: str, splits: dict[str, dict[str, int]]) -> Iterator[str]:
    """A row for each class and a column for each split, so that a gap shows."""
    totals = sum(map(Counter, splits.values()), Counter())
    if not totals:
        return
    yield f"<h2>{title}</h2>"
    shown = [name for name, _ in totals.most_common()]
    if len(shown) > _MOST_BARS + _RAREST_BARS:
        yield (
            f"<p>The {_MOST_BARS} largest and {_RAREST_BARS} rarest of {len(shown):,} classes are "
            "shown.</p>"
        )
        shown = shown[:_MOST_BARS] + shown[-_RAREST_BARS:]
    most = {name: max(counts.values(), default=1) for name, counts in splits.items()}
    order = sorted(splits, key=lambda name: -sum(splits[name].values()))
    yield '<div class="wide"><table class="bars"><tr><th>class</th>'
    yield (
        "".join(f'<th style="width:{1 / len(order):.0%}">{text(name)}</th>' for name in order)
        + "</tr>"
    )
    for label in shown:
        yield f'<tr><td title="{text(label)}">{text(label)}</td>'
        for name in order:
            count = splits[name].get(label, 0)
            gap = "" if count else ' class="gap"'
            yield f'<td{gap}>{count:,}<i style="width:{count / most[name]:.1%}"></i></td>'
        yield "</tr>"
    yield "</table></div>"


def _sizes(profile: Profile) -> Iterator[str]:
    sizes = Counter(size for split in profile.splits.values() for size in split.sizes)
    if not sizes:
        return
    heights, widths = (sorted(sides) for sides in zip(*sizes.elements(), strict=True))
    spans = [
        f"{sides[0]} to {sides[-1]}, median {sides[len(sides) // 2]}" for sides in (heights, widths)
    ]
    images = counted(len(heights), "image")
    yield f"<h2>Sizes</h2><p>Sizes in pixels of {images}: height {spans[0]}; width {spans[1]}.</p>"
    if len(sizes) == 1:
        return
    yield '<svg viewBox="0 0 460 300" role="img" aria-label="height against width">'
    yield '<path d="M50 10V260H450"/><text x="44" y="274" text-anchor="end">0</text>'
    yield f'<text x="44" y="24" text-anchor="end">{heights[-1]}</text><text y="140">height</text>'
    yield f'<text x="440" y="276" text-anchor="middle">{widths[-1]}</text>'
    yield '<text x="230" y="290">width</text>'
    for (height, width), count in sizes.items():
        across, down = 50 + 390 * width / widths[-1], 260 - 240 * height / heights[-1]
        yield (
            f'<circle cx="{across:.1f}" cy="{down:.1f}" r="{min(10, 2 + count**0.5):.1f}">'
            f"<title>{height} x {width}: {count}</title></circle>"
        )
    yield "</svg>"


def _troubles(profile: Profile) -> Iterator[str]:
    if profile.version:
        total = sum(profile.reject_reasons.values())
        reasons = ", ".join(
            f"{count:,} {reason}" for reason, count in profile.reject_reasons.items()
        )
        partly = (
            f" The first {len(profile.rejects)} are listed." if total > len(profile.rejects) else ""
        )
        yield f'<h2 id="rejects">Rejects</h2><p>{text(reasons or "None")}.{partly}</p>'
    if profile.rejects:
        names = ("key", "line", "reason", "detail")
        yield table(names, ([reject[name] or "" for name in names] for reject in profile.rejects))
    if profile.problems or profile.notes:
        yield "<h2>Checks</h2>"
        yield from (f"<p>{text(line)}</p>" for line in [*profile.problems, *profile.notes])
