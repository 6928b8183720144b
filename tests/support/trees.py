"""Folders drawn from a few lines, and what a build makes of them. Images are 40 by 20."""

import io
import json
import shlex
import zlib

import numpy as np
import pytest

from beam_tfrec import UsageError
from beam_tfrec.cli.main import main
from tests.support.data import IN_PROCESS, put
from tests.support.objects import read

MASK = np.zeros((20, 40, 1), np.uint8)
MASK[5:15, 10:30] = 1
WHITE = MASK * 255
COLORS = np.dstack([MASK * 128, MASK * 0 + 64, MASK * 200])


def scene(name, scale=1):
    """Another for each name, and smooth enough to be known again when it is blurred or shrunk."""
    from PIL import Image

    coarse = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (4, 8, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((40 * scale, 20 * scale), Image.BICUBIC))


def draw(root, *photos, **more):
    """Each argument is names of photos with spaces between them, or a dict of other files."""
    for listed in photos:
        files = dict.fromkeys(listed.split()) if isinstance(listed, str) else listed
        for names, content in files.items():
            for name in names.split():
                if isinstance(content, dict | list):
                    put(root / name, json.dumps(content))
                else:
                    put(root / name, scene(name) if content is None else content)
    return root


def described(*manifests, **options):
    """By key: the split, the label, and any mask's name or boxes, with no blanks."""
    rows, notes = read(*manifests, **options)
    found = {}
    for row in rows:
        assert not row.rejection, row.rejection
        boxes = row.inputs.annotations and row.inputs.annotations.objects
        parts = [row.split, row.label, row.inputs.mask and row.inputs.mask.path.rpartition("/")[2]]
        parts += [
            f"{it.name}:{it.left:g},{it.top:g},{it.width:g},{it.height:g}" for it in boxes or ()
        ]
        found[row.key] = " ".join(str(it) for it in parts if it is not None)
    assert len(found) == len(rows)
    return found, notes


def refusal(*manifests, **options):
    with pytest.raises(UsageError) as caught:
        read(*manifests, **options)
    return str(caught.value)


def run_each_command(message, folder):
    """The result of every command that a refusal suggests, each into an output of its own."""
    results = []
    for line in message.splitlines():
        if line.strip().startswith("beam-tfrec "):
            words = shlex.split(line)[1:]
            words[words.index("--output") + 1] = str(folder / str(len(results)))
            status = main([*words, "--json", *IN_PROCESS], printed := io.StringIO())
            results.append(json.loads(printed.getvalue()))
            assert status == 0, f"{line}\n{results[-1]['error']}"
    assert results, message
    return results
