"""Finds the images that a table or an annotation file names, among those of the listing."""

import re
from collections.abc import Callable

from beam_tfrec import storage
from beam_tfrec.manifest.cells import is_media_name, normal
from beam_tfrec.manifest.folders.index import Image, stem_of
from beam_tfrec.manifest.folders.split_folders import is_for_testing
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder, extension_of
from beam_tfrec.manifest.parts import Located
from beam_tfrec.manifest.uploads import served_path
from beam_tfrec.model.splits import usual_name, words_in
from beam_tfrec.storage import paths

# A line of an unknown format may end in a path, and what stands before that is no folder.
_OTHER_CELLS = re.compile(r"(?:^|\s)-?[\d.]+\s.*\s|[|,;=\t]")


class SurveyLocator:
    """Finds the images that one file names. A path that is right as it is written always wins.

    Otherwise the name may lack its extension or its folder, be another machine's, or be spelled
    in another way that the matcher knows. It then stands for the one image of that name that fits
    the folders which it does give, and the file's own folder and split.
    """

    def __init__(
        self, listing: Survey, file: str, split: str | None, is_photo: Callable[[Image], bool]
    ) -> None:
        self._listing, self._split, self._is_photo = listing, split, is_photo
        home = listing.folder_at(paths.parent(file)) or listing.root
        self._home = home
        below = (image for folder in home.walk() for image in listing.index.images_in(folder))
        self._scope = home.file("") if home.parts and any(map(is_photo, below)) else ""
        self._shuns_test_images = bool(split) and not is_for_testing(split)
        self._folders: dict[tuple[str, ...], Folder] = {}
        self.ambiguous: list[Image] = []
        """The first images that one name could equally stand for."""

    def find(self, written: str, resolved: str, is_main: bool = True) -> str:
        index, root = self._listing.index, self._listing.root
        served = served_path(written)
        if (paths.is_url(resolved) and not served) or index.at(resolved):
            return resolved
        *folders, name = normal((served or written).replace("\\", "/")).split("/")
        if not self._listing.matcher.knows(stem := stem_of(name)):
            return resolved
        if self._listing.is_ignored(resolved):
            return resolved
        if not resolved.startswith(root.file("")) and storage.stat(resolved):
            return resolved
        if any(map(_OTHER_CELLS.search, folders)):
            return resolved
        folders = [step for step in folders if step not in ("", ".", "..")]
        found = self._candidates(stem, name, tuple(folders), is_main)
        if len(found) > 1:
            self.ambiguous = self.ambiguous or found
        return found[0].path if len(found) == 1 else resolved

    def locate(self, path: str) -> Located:
        image = self._listing.index.at(path)
        split = image.split if image else None
        return Located(bool(image), split, not image and self._listing.is_ignored(path))

    def _candidates(
        self, stem: str, name: str, folders: tuple[str, ...], is_main: bool
    ) -> list[Image]:
        def fits(image: Image) -> bool:
            if is_media_name(name) and extension_of(image.name) != extension_of(name):
                return False
            if not is_main:
                # Of another machine's path, only the last folders are here.
                shared = min(len(folders), len(image.folder.parts))
                return shared > 0 and image.folder.parts[-shared:] == folders[-shared:]
            return image.path.startswith(self._scope) and self._is_photo(image)

        found = self._listing.matcher.nearest(stem, self._as_folder(folders), fits)
        found = [image for image in found if normal(image.name) == name] or found
        trained = [image for image in found if not is_for_testing(image.folder.split)]
        if 0 < len(trained) < len(found) and not is_for_testing(self._split):
            # The splits are numbered alike, so a name that only the test split has is a mistake.
            self._shuns_test_images = True
        found = trained if self._shuns_test_images and not self._says_test(folders) else found
        own = [
            image for image in found if usual_name(image.folder.split) == usual_name(self._split)
        ]
        return own or found

    def _says_test(self, folders: tuple[str, ...]) -> bool:
        return any(is_for_testing(word.lower()) for name in folders for word in words_in(name))

    def _as_folder(self, folders: tuple[str, ...]) -> Folder:
        """A place to measure nearness from: the file's own folder, then those that a name gives."""
        if folders not in self._folders:
            if len(self._folders) > 10_000:
                self._folders.clear()
            above = self._home.parts if self._scope or not folders else ()
            self._folders[folders] = Folder("", (*above, *folders))
        return self._folders[folders]
