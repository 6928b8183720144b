"""Annotations in formats that nobody has seen are never lost by a build that succeeds."""

import gzip
import json
import pickle
import random
import string

import pytest

from beam_tfrec import UsageError
from tests.support.archives import files_in, pack
from tests.support.data import encoded, noise, put
from tests.support.objects import read
from tests.support.trees import commands_in, read_as, way_without_labels

PICTURE = encoded(noise(0))
LABELS = ["heron", "otter", "stoat"]


def word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 8)))


def image_paths(rng):
    form = rng.choice(["{n}", "{n:06}", "IMG_{n:04}", "{word}", "{word}-{n}", "my {word}"])
    folders = rng.choice(
        [[""], ["images/"], [f"{word(rng)}/"], ["train/", "val/"], ["cat/", "dog/"]]
    )
    start, extension = rng.choice([0, 1, 500]), rng.choice([".jpg", ".png", ".JPG"])
    return [
        folders[n % len(folders)] + form.format(n=start + n, word=word(rng)) + extension
        for n in range(rng.choice([2, 3, 6, 30]))
    ]


def writer(rng):
    """A made-up format: from (name, label, box) triples to bytes. A name may be None."""
    keys, mark = (
        [word(rng) for _ in range(8)],
        rng.choice([" ", ",", ";", "\t", "|", " : ", " => "]),
    )
    order = rng.choice([(0, 1, 2), (0, 2, 1), (1, 0, 2), (2, 1, 0)])

    def cells(name, label, box):
        return [it for i in order for it in ([name] * bool(name), [label], list(map(str, box)))[i]]

    def objects(triples):
        return [{keys[0]: name, keys[1]: label, keys[2]: box} for name, label, box in triples]

    def with_header(triples):
        header = cells(triples[0][0] and keys[0], rng.choice([keys[1], "label"]), keys[4:])
        return "\n".join(mark.join(it) for it in [header, *(cells(*it) for it in triples)])

    def xml(triples):
        inner = (
            f'<{keys[0]} {keys[1]}="{n}"><{label}>{box}</{label}></{keys[0]}>'
            for n, label, box in triples
        )
        return f"<{keys[2]}>{''.join(inner)}</{keys[2]}>"

    form = rng.choice(
        [
            lambda triples: "\n".join(mark.join(cells(*it)) for it in triples),
            lambda triples: "\n".join(
                f"# {n}\n{label}\n{' '.join(map(str, box))}" for n, label, box in triples
            ),
            lambda triples: "\n".join(f"{n}:\n  {label}: {box}" for n, label, box in triples),
            lambda triples: json.dumps(objects(triples), indent=rng.choice([None, 1])),
            lambda triples: "\n".join(map(json.dumps, objects(triples))),
            lambda triples: json.dumps(
                {keys[3]: {n or "": [label, box] for n, label, box in triples}}
            ),
            lambda triples: pickle.dumps(objects(triples)),
            with_header,
            xml,
        ]
    )
    encoding, wrap = (
        rng.choice(["utf-8"] * 4 + ["utf-16"]),
        rng.choice([bytes] * 5 + [gzip.compress]),
    )
    return lambda triples: wrap(it.encode(encoding) if isinstance(it := form(triples), str) else it)


def draw_a_tree(rng, root):
    """Returns the paths of the images."""
    images, write = image_paths(rng), writer(rng)
    extension = rng.choice([".txt", ".csv", ".json", ".xml", ".dat", f".{word(rng)}"])
    home = rng.choice(["", f"{word(rng)}/", f"{word(rng)}/{word(rng)}/"])
    spelling = rng.choice(["path", "name", "stem", "sidecar", "sidecar"])
    triples = []
    for path in images:
        put(root / path, PICTURE)
        box = [rng.randint(2, 4), rng.randint(2, 3), rng.randint(6, 9), rng.randint(5, 7)]
        name, label = path.rpartition("/")[2], rng.choice(LABELS)
        triples.append(({"path": path, "name": name}.get(spelling, name[:-4]), label, box))
        if spelling == "sidecar":
            put(
                root / (home + (path if len(images) == 3 else path[:-4]) + extension),
                write([(None, label, box)]),
            )
    if spelling != "sidecar":
        put(root / (home + word(rng) + extension), write(triples))
    return images


@pytest.mark.parametrize("block", range(8))
def test_annotations_are_read_or_refused(tmp_path, block):
    for seed in range(block * 100, block * 100 + 100):
        rng = random.Random(seed)
        images = draw_a_tree(rng, source := tmp_path / str(seed) / "set")
        if seed % 5 == 0:
            source = pack(source.with_suffix(rng.choice([".zip", ".tar"])), files_in(source))
        try:
            rows, _ = read(source)
        except UsageError as error:
            assert_the_last_advice_keeps_every_image(source, str(error), len(images), seed)
            continue
        is_read = all(it.inputs.annotations and it.inputs.annotations.objects for it in rows)
        assert is_read or any(row.rejection for row in rows), f"seed {seed}"


def assert_the_last_advice_keeps_every_image(source, message, count, seed):
    if commands := commands_in(message):
        words = commands[-1][1]
        assert all(read_as(words) for _, words in commands), f"seed {seed}: {message}"
    else:
        words = [str(source), *way_without_labels(message)]
    # Where two commands keep labels, the last may be the lesser of those.
    assert len(read_as(words)) == count or len(commands) > 1, f"seed {seed}: {message}"
