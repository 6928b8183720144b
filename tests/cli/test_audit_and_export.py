"""The commands `audit` and `export`, and the findings in `inspect`."""

import io
import json

import pytest

from beam_tfrec.cli.main import main
from tests.support.data import IN_PROCESS, build
from tests.support.planted import COUNTS, planted


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    build(planted(folder), folder / "out", image_encoding="original", audit=True)
    return folder / "out"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(list(map(str, arguments)), stdout := io.StringIO())
        return status, stdout.getvalue()

    return run


def counts(result):
    return {it["code"]: it["count"] for it in json.loads(result)["findings"]}


def test_audit_fails_only_when_asked_to_and_still_tells_all(run, faulty, tmp_path):
    status, text = run("audit", faulty, "--html", "page.html", *IN_PROCESS)
    assert status == 0 and all(f"{code}: " in text for code in COUNTS)
    assert str(tmp_path / "audit-groups.jsonl") in text and (tmp_path / "page.html").exists()
    status, result = run("audit", faulty, "--fail-on=leak", "--json", *IN_PROCESS)
    assert (status, json.loads(result)["ok"], counts(result)) == (1, False, COUNTS)


def test_inspect_shows_what_the_build_found(run, faulty, tmp_path):
    assert counts(run("inspect", faulty, "--json")[1]) == COUNTS
    status, text = run("inspect", faulty, "--split=test", "--label=dog", "--count=2", "--html=p")
    assert status == 0 and all(f"{code}: " in text for code in COUNTS)
    assert "  page       p\n" in text
    assert (tmp_path / "p").read_text().count('class="group"') == 8


def test_export(run, faulty, tmp_path):
    status, result = run("export", faulty, "--format=parquet", "--output=x", "--json", *IN_PROCESS)
    names = [it["name"] for it in json.loads(result)["files"]]
    assert (status, names) == (0, sorted(it.name for it in tmp_path.glob("x/*.parquet")))
    assert run("export", faulty, "--output=y")[0] == run("export", "--format=parquet")[0] == 2
