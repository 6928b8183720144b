"""A folder of LabelMe's files."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from beam_tfrec import storage
from beam_tfrec.manifest.chunks import Batch, Chunk
from beam_tfrec.manifest.folders import sidecar_files
from beam_tfrec.manifest.folders.evidence import FileClassifier
from beam_tfrec.manifest.folders.layout_match import ImageUsage, LayoutMatch
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.objects import labelme, rules
from beam_tfrec.manifest.objects.sidecars import Sidecar, chunks_of
from beam_tfrec.storage import paths

_IMAGE_PATH = re.compile(rb'"imagePath"\s*:\s*("(?:[^"\\]|\\.)*")')


def read(listing: FolderListing, classifier: FileClassifier) -> LayoutMatch | None:
    if not (pairing := sidecar_files.pair(listing, ".json", labelme.is_ours, _stated_image)):
        return None
    members = sidecar_files.RowSelection(listing, pairing)
    manifest, options = members.manifest, listing.options

    def chunks(usage: ImageUsage) -> Iterator[Chunk]:
        rules.check_options(manifest, options, "LabelMe")
        sidecars = members.sidecars(usage, bare_are_empty=False)
        # A LabelMe file that has no image beside it may have its image embedded.
        for path in pairing.orphans:
            folder = listing.folder_at(paths.parent(path)) or listing.root
            sidecars.append(Sidecar(path, None, rules.own_split(folder.split, manifest, options)))
        members.notes.detected = [f"{manifest.path}: LabelMe files"]
        yield Batch([], members.notes)
        yield from chunks_of(manifest, labelme.LabelMeReader(manifest, []), sidecars)

    return LayoutMatch("LabelMe", members.claims, chunks, has_objects=True)


def _stated_image(path: str) -> str | None:
    with suppress(ValueError, storage.TooLarge):
        if found := _IMAGE_PATH.search(storage.read_stamped(path, 16 << 20)[0]):
            return str(json.loads(found[1]))
    return None
