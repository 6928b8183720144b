"""The samples that a layout match of a folder would lose."""

import glob
import itertools
from collections.abc import Iterator

from beam_tfrec import storage
from beam_tfrec.errors import Advice
from beam_tfrec.manifest.cells import is_image_name
from beam_tfrec.manifest.chunks import CHUNK_ROWS, Batch
from beam_tfrec.manifest.folders.layout_match import ImageUsage
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.tree import Folder
from beam_tfrec.manifest.paths import key_of
from beam_tfrec.model import Inputs, Origin, Ref, Rejection, Row
from beam_tfrec.model.text import counted
from beam_tfrec.storage import paths

_MOST_REASONS = 4
_LAST_CHUNK = 1 << 30


class Losses:
    """The images that a layout match leaves unused, and the archive members that are hidden."""

    def __init__(self, listing: FolderListing, usage: ImageUsage) -> None:
        self._listing, self._usage = listing, usage
        counts = {
            folder: usage.roles_in(folder)[None] for folder in listing.folders() if folder.images
        }
        self.folders = list(self._untouched(listing.root))
        """The folders below which no image is read. They are left out by name, never as rejects."""
        whole = {inner for top in self.folders for inner in top.walk()}
        self._partly = {
            folder: count for folder, count in counts.items() if count and folder not in whole
        }
        tops = (
            folder.path
            for folder in listing.folders()
            if storage.ARCHIVE_SUFFIX.search(folder.path)
        )
        archives = {storage.archive_of(path) for path in tops} - {None}
        self.hidden = [
            member
            for archive in sorted(map(str, archives))
            for member in storage.hidden_members(archive)
            if listing.folder_at(paths.parent(member.path)) and not listing.is_ignored(member.path)
        ]
        """Members of archives that a later one of the same name hides."""
        self._replaced = [member.path for member in self.hidden if member.differs]
        self.unlisted = sum(self._partly.values())
        self.replaced_images = sum(map(is_image_name, self._replaced))
        self.count = self.unlisted + len(self._replaced)

    def _untouched(self, folder: Folder) -> Iterator[Folder]:
        for inner in folder.folders:
            below = [nested for nested in inner.walk() if nested.images]
            if below and all(map(self._usage.is_untouched, below)):
                yield from [inner] if not any(nested.others for nested in inner.walk()) else below
            else:
                yield from self._untouched(inner)

    def reasons(self) -> Iterator[str]:
        relative = self._listing.relative
        for folder in self.folders[:_MOST_REASONS]:
            yield f"No file lists or annotates the images in {relative(folder.path)}/."
        if self._partly:
            first = relative(next(self._unlisted()))
            yield f"No file lists or annotates {counted(self.unlisted, 'image')}, such as {first}."
        if self._replaced:
            some = counted(len(self._replaced), "member[s] of an archive [is|are]")
            yield (
                f"{some} hidden by a later member with the same name and different content, such "
                f"as {relative(self._replaced[0])}. If both are samples, pack them again with "
                "different names."
            )

    def advice(self) -> Advice:
        ignores = [self._listing.glob_for(folder.path) for folder in self.folders]
        if len(ignores) > 20:
            ignores = _by_shared_name(self._listing, self.folders, self._usage) or ignores
        if self.count == self.unlisted <= _MOST_REASONS:
            return Advice("", (), [*ignores, *map(self._listing.glob_for, self._unlisted())])
        is_allowed = self._listing.options.guards.max_rejects.amount or not self.count
        return Advice("", [] if is_allowed else ["--max-rejects", str(self.count)], ignores)

    def _unlisted(self) -> Iterator[str]:
        return (image.path for folder in self._partly for image in self._usage.left_in(folder))

    def as_rejects(self) -> Iterator[Batch]:
        """Yields the lost images as rejects, so that --max-rejects bounds them and each has its
        line in rejects.jsonl.
        """
        manifest = self._listing.manifest
        unlisted = Rejection("not_listed", "nothing in its folder lists or annotates it.")
        replaced = Rejection("hidden_member", "a later member of the archive has the same name.")
        lost = itertools.chain(
            ((path, "", unlisted) for path in self._unlisted()),
            (
                (path, f"#{number}", replaced)
                for number, path in enumerate(filter(is_image_name, self._replaced), 1)
            ),
        )
        rows = (
            Row(
                key_of(path, manifest) + suffix,
                manifest.split,
                None,
                Inputs((Ref(path),)),
                Origin(manifest.path, None, (manifest.number, _LAST_CHUNK, place)),
                rejection=rejection._replace(path=path),
            )
            for place, (path, suffix, rejection) in enumerate(lost)
        )
        while some := list(itertools.islice(rows, CHUNK_ROWS)):
            yield Batch(some)


def _by_shared_name(listing: FolderListing, folders: list[Folder], usage: ImageUsage) -> list[str]:
    """Patterns that name the folders by a shared name, such as "depth" in each of many scenes."""
    found = {folder.name for folder in folders}
    namesakes = (folder for folder in listing.folders() if folder.name in found and folder.images)
    is_safe = len(found) <= 20 and all(map(usage.is_untouched, namesakes))
    return sorted(map(glob.escape, found)) if is_safe else []
