"""The samples that a reading of a folder would lose."""

import glob
import itertools
from collections.abc import Iterator

from beam_tfrec import storage
from beam_tfrec.errors import Advice
from beam_tfrec.manifest.cells import is_image_name
from beam_tfrec.manifest.folders.reading import Ledger
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.manifest.parts import PART_ROWS, Batch
from beam_tfrec.manifest.paths import key_of
from beam_tfrec.model import Inputs, Origin, Ref, Rejection, Row
from beam_tfrec.model.text import counted
from beam_tfrec.storage import paths

_MOST_REASONS = 4
_LAST_PART = 1 << 30


class Losses:
    def __init__(self, survey: Survey, ledger: Ledger) -> None:
        self._survey, self._ledger = survey, ledger
        counts = {it: ledger.roles_in(it)[None] for it in survey.folders() if it.images}
        self.folders = list(self._untouched(survey.root))
        """Those below which no image is read. They are left out by name, and never as rejects."""
        whole = {inner for top in self.folders for inner in top.walk()}
        self._partly = {it: count for it, count in counts.items() if count and it not in whole}
        tops = (it.path for it in survey.folders() if storage.ARCHIVE_SUFFIX.search(it.path))
        archives = {storage.archive_of(path) for path in tops} - {None}
        self.hidden = [
            it
            for archive in sorted(map(str, archives))
            for it in storage.hidden_members(archive)
            if survey.folder_at(paths.parent(it.path)) and not survey.is_ignored(it.path)
        ]
        """Members of archives that a later one of the same name hides."""
        self._replaced = [it.path for it in self.hidden if it.differs]
        self.unlisted = sum(self._partly.values())
        self.replaced_images = sum(map(is_image_name, self._replaced))
        self.count = self.unlisted + len(self._replaced)

    def _untouched(self, folder: Folder) -> Iterator[Folder]:
        for inner in folder.folders:
            below = [it for it in inner.walk() if it.images]
            if below and all(map(self._ledger.is_untouched, below)):
                yield from [inner] if not any(it.others for it in inner.walk()) else below
            else:
                yield from self._untouched(inner)

    def reasons(self) -> Iterator[str]:
        relative = self._survey.relative
        for folder in self.folders[:_MOST_REASONS]:
            yield f"Nothing lists or annotates the images in {relative(folder.path)}/."
        if self._partly:
            first = relative(next(self._unlisted()))
            yield f"Nothing lists or annotates {counted(self.unlisted, 'image')}, such as {first}."
        if self._replaced:
            some = counted(len(self._replaced), "member[s] of an archive [is|are]")
            yield (
                f"{some} hidden by a later one of the same name that differs, such as "
                f"{relative(self._replaced[0])}. If both are samples, pack them under names of "
                "their own."
            )

    def advice(self) -> Advice:
        ignores = [self._survey.glob_for(it.path) for it in self.folders]
        if len(ignores) > 20:
            ignores = _by_shared_name(self._survey, self.folders, self._ledger) or ignores
        if self.count == self.unlisted <= _MOST_REASONS:
            return Advice("", (), [*ignores, *map(self._survey.glob_for, self._unlisted())])
        is_allowed = self._survey.options.guards.max_rejects.amount or not self.count
        return Advice("", [] if is_allowed else ["--max-rejects", str(self.count)], ignores)

    def _unlisted(self) -> Iterator[str]:
        return (image.path for it in self._partly for image in self._ledger.left_in(it))

    def as_rejects(self) -> Iterator[Batch]:
        """So that --max-rejects bounds them, and each has its line in rejects.jsonl."""
        manifest = self._survey.manifest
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
                Origin(manifest.path, None, (manifest.number, _LAST_PART, place)),
                rejection=rejection._replace(path=path),
            )
            for place, (path, suffix, rejection) in enumerate(lost)
        )
        while some := list(itertools.islice(rows, PART_ROWS)):
            yield Batch(some)


def _by_shared_name(survey: Survey, folders: list[Folder], ledger: Ledger) -> list[str]:
    """Such as "depth", for a folder of that name in each of a thousand scenes."""
    found = {it.name for it in folders}
    namesakes = (it for it in survey.folders() if it.name in found and it.images)
    is_safe = len(found) <= 20 and all(map(ledger.is_untouched, namesakes))
    return sorted(map(glob.escape, found)) if is_safe else []
