"""Finding the file that a table's cell names."""

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from caps_keras.datasets.labels import normalize_label
from caps_keras.datasets.readers.listing import list_entries
from caps_keras.datasets.readers.manifest import parse_part


class PathResolver:
    """Resolves a path with either slash, in any case or Unicode form, or by its longest unique suffix.

    Args:
        directory: What the paths are relative to.
        list_images: Returns the images to search if there is no file at a path.
    """

    def __init__(self, directory: Path, list_images: Callable[[], list[Path]]) -> None:
        self.directory, self._list_images = directory, list_images
        self._list_directory = functools.cache(_index_entries)

    def resolve_path(self, cell: str, part: str) -> Path:
        """Raises `ValueError` unless `cell` names one file."""
        if not (matches := self.find_matches(cell)):
            name = PurePosixPath(text := cell.replace("\\", "/")).name
            other = self._images_by_name.get(_fold_name(name), [None])[0]
            reason = f"{other} is in another directory" if other else "no image has that name"
            raise ValueError(f"there is no file {self.directory / text}, and {reason}.")
        if len(matches) > 1:  # ids often start again in each part
            matches = [match for match in matches if self.get_part(match) == part] or matches
        if len(matches) > 1:
            raise ValueError(f"{cell!r} matches both {matches[0]} and {matches[1]}. Give its relative path.")
        return matches[0]

    def find_matches(self, cell: str) -> list[Path]:
        """The file at the path `cell`, or else the images that share the longest suffix with it."""
        text = cell.replace("\\", "/")
        if (path := self._match_spelling(self.directory / text)).is_file():
            return [path]
        *directories, name = PurePosixPath(_fold_name(text)).parts or [""]
        images = self._images_by_name.get(name) or self._images_by_name.get(normalize_label(text), [])
        lengths = [self._count_shared_directories(image, directories) for image in images]
        longest = max([0, *lengths])
        return [image for image, length in zip(images, lengths, strict=True) if length == longest]

    def _count_shared_directories(self, image: Path, directories: list[str]) -> int:
        """-1 if the first directory that differs exists here too: the cell then names another file."""
        for count, (parent, name) in enumerate(zip(image.parents, reversed(directories), strict=False)):
            if _fold_name(parent.name) != name:
                return -1 if name in self._list_directory(parent.parent) else count
        return len(directories)

    def get_part(self, path: Path) -> str | None:
        """The part that the first directory of `path` below the table names."""
        names = path.relative_to(self.directory).parts[:-1] if path.is_relative_to(self.directory) else ()
        return parse_part(names[0]) if names else None

    def _match_spelling(self, path: Path) -> Path:
        if path == path.parent or path.exists():
            return path
        parent = self._match_spelling(path.parent)
        matches = self._list_directory(parent).get(_fold_name(path.name), [])
        return parent / (matches[0] if len(matches) == 1 else path.name)

    @functools.cached_property
    def _images_by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self._list_images():
            for name in {path.name, path.stem}:
                index[_fold_name(name)].append(path)
        return index


def _index_entries(directory: Path) -> dict[str, list[str]]:
    index = defaultdict(list)
    for entry in list_entries(directory) if directory.is_dir() else []:
        index[_fold_name(entry.name)].append(entry.name)
    return index


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
