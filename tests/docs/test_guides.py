"""Each guide's `sh` and `python` blocks run in order, in a practice folder of its own."""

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
    "auditing": [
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
    "sources": ["from-zip/v000001", "from-parquet/v000001", "from-urls/v000001"],
    "tables": ["^0 patients are in both"],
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


@pytest.mark.long
@pytest.mark.parametrize(
    "guide",
    [
        pytest.param(name, marks=[pytest.mark.readers] if name == "pytorch" else [])
        for name in sorted(path.stem for path in GUIDES.glob("*.md"))
    ],
)
def test_a_guide_can_be_followed(guide, practice, tmp_path):
    folder, printed = shutil.copytree(practice, tmp_path / "practice"), ""
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    text = (GUIDES / f"{guide}.md").read_text()
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.S | re.M):
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | path, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, code + done.stdout + done.stderr
        printed += done.stdout
    assert [it for it in PRINTED[guide] if not re.search(it, printed, re.M)] == [], printed
