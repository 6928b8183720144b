"""The reference names what the code has, and its links lead somewhere."""

import dataclasses
import inspect
import re

import pytest

import beam_tfrec
from beam_tfrec import transforms
from beam_tfrec.model.problems import FINDING_CODES
from tests.docs import options_page
from tests.support.data import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def named_in(page):
    return set(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text()))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


@pytest.mark.parametrize(
    "report",
    ["BuildReport", "ValidationReport", "AuditReport", "ExportReport", "VersionSummary"],
)
def test_every_field_of_a_result_is_explained(report):
    fields = {it.name for it in dataclasses.fields(getattr(beam_tfrec, report))}
    assert fields <= named_in("results.md")


def test_every_finding_is_explained():
    assert set(FINDING_CODES) <= named_in("results.md")


@pytest.mark.parametrize("name", transforms.__all__)
def test_a_transform_has_the_signature_that_is_given(name):
    signature = inspect.signature(getattr(transforms, name).__init__)
    bare = [it.replace(annotation=it.empty) for it in signature.parameters.values()][1:]
    assert f"{name}{inspect.Signature(bare)}" in named_in("beam.md")


def test_the_page_of_options_is_current():
    advice = "Run: python -m tests.docs.options_page"
    assert options_page.PAGE.read_text() == options_page.current_text(), advice


def test_every_page_is_in_the_contents_and_in_the_sites_menu():
    contents, menu = (ROOT / "docs/README.md").read_text(), (ROOT / "mkdocs.yml").read_text()
    names = {str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md")}
    assert names - set(re.findall(r"\]\(([^)#]*)", contents)) == {"README.md"}
    assert names == set(re.findall(r" docs/(\S+)", menu))
