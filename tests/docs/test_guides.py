"""The `sh` and `python` blocks of the tutorial and each guide run in order, on practice data."""

import functools
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.data import ROOT

GUIDES = ROOT / "docs/guides"
PRINTED = {
    "leaks": [
        "leak",
        "label_conflict",
        "blank_image",
        "4 rows by --exclude",
        "v000002: 29 records, no findings",
    ],
    "choosing": ["rows by --where", "rows by --max-per-class", r"^circle\npolygon$", "by --sample"],
    "clusters": ["120"],
    "depth": [r"\(48, 48, 3\) \(96, 96, 3\) uint16", r"\(4, 32, 32, 3\) \(4, 64, 64, 3\)"],
    "models": ["40 decoded, 80 reused"],
    "tiles": [r"png#y(\d+)_x(\d+) is from images/\d+.png at \1 \2", "flipped/v000001: 240 records"],
    "video": [r"\(8, 32, 48, 3\) (left|right) \1/\d.mp4 500000", "moments/v000001: 40 records"],
    "cross-validation": [r"^f0: trained on 9\d, tested on 2\d", "^f4: "],
    "detection": ["num_classes: 4", "{1: 'circle', 2: 'square', 3: 'triangle'}"],
    "keras": ["val_accuracy", r"\['circle', 'square', 'triangle'\]"],
    "nightly": ['"status": "unchanged"', r"added +40", "v000001 is published"],
    "pipelines": [r"\['square', 'triangle'\]", "240 valid records"],
    "pytorch": [
        "^epoch 0, after 64 records",
        "^epoch 3, after 0 records",
        r"ResNet's loss: \d",
        "Mask R-CNN's losses: .*loss_mask",
        "Accelerate is in epoch 0, after 64 records",
        "Lightning is in epoch 1",
    ],
    "requests": [r"v000002 +train", "pinned", "[Nn]o version holds"],
    "reshape": ["exit status 1", r"record 11: image_raw has 16384 bytes.* fits depth 4", "19 rec"],
    "archives": ["from-zip/v000001", "from-parquet/v000001", "from-urls/v000001"],
    "csv": ["^0 patients are in both"],
}


@pytest.fixture(scope="module")
def practice(tmp_path_factory):
    """With its links pointed at a free port, where the guide has 8000."""
    folder = tmp_path_factory.mktemp("practice")
    subprocess.run([sys.executable, ROOT / "pipelines/practice.py", folder], check=True)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(256)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        links = folder / "urls.csv"
        links.write_text(links.read_text().replace(":8000/", f":{server.server_port}/"))
        yield folder
        server.shutdown()


def blocks(languages, page):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.S | re.M)


def follow(steps, practice, tmp_path):
    """Runs the blocks in a copy of the practice folder, and returns what they printed."""
    folder, printed = shutil.copytree(practice, tmp_path / "practice"), ""
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in steps:
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | path, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, code + done.stdout + done.stderr
        printed += done.stdout
    return printed


def on_any_machine(output):
    """Without the folder, the time, and the size, which depends on the JPEG library."""
    return re.sub(r"\S*/practice/|[\d.]+ (KB|s)\b", "", output)


@pytest.mark.long
@pytest.mark.parametrize(
    "guide",
    [
        pytest.param(name, marks=[pytest.mark.readers] if name == "pytorch" else [])
        for name in sorted(path.stem for path in GUIDES.glob("*.md"))
    ],
)
def test_a_guide_can_be_followed(guide, practice, tmp_path):
    printed = follow(blocks("sh|python", GUIDES / f"{guide}.md"), practice, tmp_path)
    missing = [pattern for pattern in PRINTED[guide] if not re.search(pattern, printed, re.M)]
    assert missing == [], printed


@pytest.mark.long
def test_the_tutorial_prints_what_it_shows(practice, tmp_path):
    page = ROOT / "docs/tutorial.md"
    printed = on_any_machine(follow(blocks("sh|python", page), practice, tmp_path))
    shown = [on_any_machine(text) for _, text in blocks("text", page)]
    assert shown
    assert [text for text in shown if text not in printed] == [], printed
    assert "exit status 1" in printed
    assert re.search(r"Test accuracy: \d+%", printed)


@pytest.mark.long
def test_the_readme_shows_what_a_build_prints(practice, tmp_path):
    page = ROOT / "README.md"
    ((_, session),) = blocks("console", page)
    command, _, shown = session.removeprefix("$ ").partition("\n")
    printed = follow([("sh", command), *blocks("python", page)], practice, tmp_path)
    assert on_any_machine(printed) == on_any_machine(shown)
