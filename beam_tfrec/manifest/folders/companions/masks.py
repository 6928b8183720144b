"""Pairs each photo with its mask."""

import glob
import re
from collections import defaultdict

from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest import names
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.folders.companions import detection
from beam_tfrec.manifest.folders.companions.detection import Mark, Relation
from beam_tfrec.manifest.folders.companions.looks import look_at
from beam_tfrec.manifest.folders.layout_match import MASK, PASSED_OVER, Ambiguity, ImageUsage
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.index import IndexedImage
from beam_tfrec.manifest.folders.listing.tree import Folder
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.storage import paths

# Cityscapes and its like come with the masks of classes, and the same again in other forms.
_OF_CLASSES = re.compile(r"label_?(train_?)?ids|semantic|class", re.IGNORECASE)
_OTHER_FORM = re.compile(r"colou?r|instance|object|vis|preview", re.IGNORECASE)
_FOLDERS_LOOKED_AT = 8
_NO_MASKS = Advice("To store no masks", ["--mask-column", "none"])


def masks_of(listing: FolderListing) -> "Masks":
    """The listing's masks, found once: several layouts ask, and it takes reading pictures."""
    if not isinstance(found := listing.memos.get(Masks), Masks):
        found = listing.memos[Masks] = Masks(listing)
    return found


class Masks:
    """The masks of a listing, by the paths of their photos."""

    def __init__(self, listing: FolderListing) -> None:
        self._listing = listing
        self.relations = detection.find_relations(listing)
        self.of: dict[str, IndexedImage] = {}
        self.files: dict[str, IndexedImage] = {}
        """Every mask, be it stored or not."""
        self.ambiguities: list[Ambiguity] = []
        self._orphans: list[str] = []
        self._unstored: dict[str, list[str]] = defaultdict(list)
        if relations := [
            relation for relation in self.relations if relation.kind == detection.MASKS
        ]:
            self._choose(self._pair(relations))
        self._note_unpaired_folders()

    def holds_photos(self, top: Folder) -> bool:
        if not self.files:
            return top.images_below > 0
        return any(
            folder.file(name) not in self.files for folder in top.walk() for name in folder.images
        )

    def companions(self) -> list[str]:
        """Files that are named as the stored masks are, such as Cityscapes' _gtFine_polygons."""
        starts = {path.rpartition("_")[0] for path in self.files if "_gt" in paths.name(path)}
        files = self._listing.files(".json") if starts and self.of else ()
        return [path for path in files if path.endswith("_polygons.json") and path[:-14] in starts]

    def account(self, usage: ImageUsage) -> ManifestNotes:
        for image in self.files.values():
            usage.take(image, PASSED_OVER)
        for image in self.of.values():
            usage.take(image, MASK)
        notes, root = ManifestNotes(unused_columns=set(self._unstored)), self._listing.root.path
        if self._listing.options.kinds.mask_column:
            self._unstored.clear()
        messages = {
            f"{root}: the masks called {quoted(name)} are ignored. Choose which masks to store "
            "with --mask-column.": files
            for name, files in self._unstored.items()
        }
        if self._orphans and self._listing.options.kinds.mask_column != "none":
            message = f"{root}: some masks are ignored, because no image has the same name."
            messages[message] = self._orphans
        for message, files in messages.items():
            examples = list(map(self._listing.relative, sorted(files)[:FINDING_EXAMPLES]))
            notes.findings.append(Finding("unused_data", message, len(files), examples))
        return notes

    def _pair(self, relations: list[Relation]) -> dict[str, list[tuple[Mark, IndexedImage]]]:
        """The masks of each photo, by its path. Each comes with the mark that it was known by."""
        index = self._listing.index
        marked: dict[IndexedImage, list[tuple[Relation, str]]] = defaultdict(list)
        for folder in index.folders:
            own = [covering for covering in relations if covering.companion.covers(folder)]
            if not own:
                continue
            for image in index.images_in(folder):
                for relation in own:
                    if (core := relation.companion.core_of(image.name)) is not None:
                        marked[image].append((relation, core))
        found: dict[str, list[tuple[Mark, IndexedImage]]] = defaultdict(list)
        for mask, ways in marked.items():
            for (photo, mirror, *_), core in ways:
                stem = photo.prefix + core + photo.suffix
                if photos := index.nearest(
                    stem, mask.folder, lambda candidate: candidate not in marked
                ):
                    if len({candidate.folder for candidate in photos}) > 1 and not self.ambiguities:
                        self.ambiguities.append(self._several_photos(mask, mirror, photos))
                    for paired in photos:
                        found[paired.path].append((mirror, mask))
                    self.files[mask.path] = mask
                    break
            else:
                # A file that only its extension marks, and that is no photo's companion, is a
                # photo.
                if any(relation.companion.text.strip() for relation, _ in ways):
                    self.files[mask.path] = mask
                    self._orphans.append(mask.path)
        return found

    def _choose(self, found: dict[str, list[tuple[Mark, IndexedImage]]]) -> None:
        wanted = self._listing.options.kinds.mask_column
        if wanted == "none":
            return
        is_known = any(wanted == mark.name for rivals in found.values() for mark, _ in rivals)
        for photo, rivals in found.items():
            chosen = (
                [rival for rival in rivals if rival[0].name == wanted]
                if is_known
                else _best(rivals)
            )
            if len(chosen) > 1:
                self.ambiguities.append(self._several_masks(photo, chosen))
                return
            if chosen and chosen[0][0].extension in (".jpg", ".jpeg") and not self.ambiguities:
                why = (
                    f"{self._listing.relative(chosen[0][1].path)} is a mask saved as JPEG, which "
                    "blurs class indices. To store such masks, round their values and save them "
                    "as PNG."
                )
                self.ambiguities.append(Ambiguity(why, [_NO_MASKS]))
            for mark, mask in rivals:
                if (mark, mask) in chosen:
                    self.of[photo] = mask
                else:
                    self._unstored[mark.name].append(mask.path)

    def _several_photos(
        self, mask: IndexedImage, mark: Mark, photos: list[IndexedImage]
    ) -> Ambiguity:
        relative = self._listing.relative
        folders = list(dict.fromkeys(relative(photo.folder.path) for photo in photos))
        advice = [
            Advice(
                f"For the photos in {quoted(kept)}",
                ignores=[
                    self._listing.glob_for(self._listing.root.file(folder))
                    for folder in folders
                    if folder != kept
                ],
            )
            for kept in folders[:3]
            if all(folders)
        ]
        why = (
            f"{relative(mask.path)} may be the mask of {relative(photos[0].path)} or of "
            f"{relative(photos[-1].path)}."
        )
        return Ambiguity(why, [*advice, Advice("To ignore the masks", ignores=[glob_of(mark)])])

    def _several_masks(self, photo: str, rivals: list[tuple[Mark, IndexedImage]]) -> Ambiguity:
        relative = self._listing.relative
        listed = " and ".join(relative(mask.path) for _, mask in rivals[:3])
        choices = [mark.name for mark, _ in rivals]
        advice = [
            Advice(f"To store the masks like {relative(mask.path)}", ["--mask-column", mark.name])
            for mark, mask in rivals[:3]
            if choices.count(mark.name) == 1
        ]
        advice.append(_NO_MASKS)
        return Ambiguity(f"{listed} may each be the mask of {relative(photo)}.", advice)

    def _note_unpaired_folders(self) -> None:
        """Notes an ambiguity for masks whose names do not tell their photos, so that they are not
        stored as photos.
        """
        holders = [holder for holder in self._listing.folders() if holder.images]
        named = [holder for holder in holders if any(map(names.mentions_masks, holder.parts[-2:]))]
        if len(named) == len(holders):
            return
        for folder in named[:: len(named) // _FOLDERS_LOOKED_AT + 1]:
            free = [path for path in map(folder.file, folder.images) if path not in self.files]
            looks = [look for path in free[:: len(free) // 3 + 1] if (look := look_at(path))]
            if looks and all(seen.is_flat and seen.is_grey for seen in looks):
                name = next(filter(names.mentions_masks, folder.parts[::-1]))
                why = (
                    f"{self._listing.relative(free[0])} looks like a mask, but its name does not "
                    "show which image it belongs to. To store such masks, list the pairs in a "
                    "table with the columns image and mask."
                )
                leave_out = Advice("To ignore these masks", ignores=[glob.escape(name)])
                self.ambiguities.append(Ambiguity(why, [leave_out]))
                return


def _best(rivals: list[tuple[Mark, IndexedImage]]) -> list[tuple[Mark, IndexedImage]]:
    plain = [rival for rival in rivals if not _OTHER_FORM.search(rival[0].text)]
    return plain if len(plain) == 1 and _OF_CLASSES.search(plain[0][0].text) else rivals


def glob_of(mark: Mark) -> str:
    """What --ignore-files needs to name all the files that have this mark."""
    if mark.folders and not (mark.prefix or mark.suffix):
        wildcard = "*" if len(mark.folders) > 1 else ""
        return wildcard + glob.escape("/".join(mark.folders))
    return f"{glob.escape(mark.prefix)}*{glob.escape(mark.suffix)}{mark.extension}"
