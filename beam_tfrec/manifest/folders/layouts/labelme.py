"""A folder of LabelMe's files."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from beam_tfrec import storage
from beam_tfrec.manifest.folders import sidecar_files
from beam_tfrec.manifest.folders.evidence import Judge
from beam_tfrec.manifest.folders.reading import Ledger, Reading
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.objects import labelme, rules
from beam_tfrec.manifest.objects.sidecars import Sidecar, parts_of
from beam_tfrec.manifest.parts import Batch, Part
from beam_tfrec.storage import paths

_IMAGE_PATH = re.compile(rb'"imagePath"\s*:\s*("(?:[^"\\]|\\.)*")')


def read(listing: Survey, classifier: Judge) -> Reading | None:
    if not (pairing := sidecar_files.pair(listing, ".json", labelme.is_ours, _stated_image)):
        return None
    members = sidecar_files.Members(listing, pairing)
    manifest, options = members.manifest, listing.options

    def parts(ledger: Ledger) -> Iterator[Part]:
        rules.check_options(manifest, options, "LabelMe")
        sidecars = members.sidecars(ledger, bare_are_empty=False)
        # A LabelMe file that has no image beside it may have its image embedded.
        for path in pairing.orphans:
            folder = listing.folder_at(paths.parent(path)) or listing.root
            sidecars.append(Sidecar(path, None, rules.own_split(folder.split, manifest, options)))
        members.notes.detected = [f"{manifest.path}: LabelMe files"]
        yield Batch([], members.notes)
        yield from parts_of(manifest, labelme.LabelMeReader(manifest, []), sidecars)

    return Reading("LabelMe", members.claims, parts, has_objects=True)


def _stated_image(path: str) -> str | None:
    with suppress(ValueError, storage.TooLarge):
        if found := _IMAGE_PATH.search(storage.read_stamped(path, 16 << 20)[0]):
            return str(json.loads(found[1]))
    return None
