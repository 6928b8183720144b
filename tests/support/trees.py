"""Folders drawn from a few lines, and what a build makes of them. Images are 40 by 20."""

import io
import itertools
import json
import re
import shlex
import zlib
from collections import Counter

import numpy as np
import pytest

import beam_tfrec
from beam_tfrec import UsageError
from beam_tfrec.cli.main import main
from beam_tfrec.options import Options
from beam_tfrec.options.command import with_flags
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


def commands_in(message):
    """Each command's description, and its words after `build`."""
    lines = message.splitlines()
    return [
        (above, shlex.split(line)[2:])
        for above, line in itertools.pairwise(lines)
        if line.strip().startswith("beam-tfrec build ")
    ]


def way_without_labels(message):
    """Where no command is printed: the words that the last line says to give."""
    assert not commands_in(message) and "write a CSV file" in message, message
    return shlex.split(message.splitlines()[-1].rpartition("), give: ")[2])


def read_as(words):
    """The rows of a command, with no pipeline."""
    inputs = list(itertools.takewhile(lambda word: not word.startswith("--"), words))
    flags = words[len(inputs) :]
    flags = flags[2:] if flags[:1] == ["--output"] else flags
    return read(*inputs, **with_flags(Options.parse({}), flags).given)[0]


def rows_at_once_or_by_the_first_command(root, **options):
    try:
        return read(root, **options)[0]
    except UsageError as error:
        assert commands_in(str(error)), str(error)
        return read_as(commands_in(str(error))[0][1])


def run_each_command(message, folder):
    """The result of every command that a refusal suggests, each into an output of its own.

    Each must do what its description says, and the first must keep the most.
    """
    results, kept = [], []
    for description, words in commands_in(message):
        words[words.index("--output") + 1] = output = str(folder / str(len(results)))
        status = main(["build", *words, "--json", *IN_PROCESS], printed := io.StringIO())
        results.append(result := json.loads(printed.getvalue()))
        assert status == 0, f"{words}\n{result['error']}"
        if "(stores the images of " not in description:
            kept.append(assert_as_described(description, result, output))
    assert 0 < len(results) <= 3, message
    assert kept == sorted(kept, reverse=True), message
    return results


def assert_as_described(description, result, output):
    """Returns how many records have a label, a box, a mask, another image or a kept column."""
    stores, loses = re.fullmatch(r".* \(stores (.*?); loses (.*)\):", description).groups()
    sizes, *rest = stores.split("; ")
    stated = {split: int(count) for count, split in re.findall(r"(\d+) in (\w+)", sizes)}
    assert stated == result["splits"] or (sizes.endswith("more") and len(result["splits"]) > 3)
    rejects = re.search(r"(\d+) rejects?$", loses)
    assert sum(result["reject_reasons"].values()) == (int(rejects[1]) if rejects else 0)
    dataset = beam_tfrec.open_dataset(output)
    found = [kinds_in(record) for split in dataset.splits for record in dataset.split(split)]
    if "all of the one class" in stores:
        assert len(dataset.classes) == 1
        found = [kinds - {"labels"} for kinds in found]
    having = {
        kind: int(n) for n, kind in re.findall(r"(\d+) with (other images|\w+)", "; ".join(rest))
    }
    assert having == Counter(kind for kinds in found for kind in kinds), description
    return sum(map(bool, found))


def kinds_in(record):
    pictures = [name for name, value in record.items() if np.ndim(value) == 3]
    signs = {
        "labels": np.any(np.asarray(record.get("label", -1)) != -1),
        "boxes": len(record.get("boxes", ())),
        "masks": np.ndim(record.get("mask")) == 3 and np.any(record["mask"] != 255),
        "other images": set(pictures) - {"image", "mask", "box_masks"},
        "columns": any(name.startswith("meta/") for name in record),
    }
    return {kind for kind, sign in signs.items() if sign}
