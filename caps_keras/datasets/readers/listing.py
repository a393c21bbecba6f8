"""Finding image files, without the hidden and system files among them."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

from natsort import natsort_keygen

from caps_keras.datasets.decoding.images import open_image
from caps_keras.datasets.decoding.video import VIDEO_SUFFIXES
from caps_keras.errors import InputError

SUPPORTED_SUFFIX = re.compile(r"\.(avif|bmp|gif|hei[cf]|hif|j2k|jfif|jp2|jpe|jpe?g|p[bfgnp]m|png|tiff?|webp)")
# Formats that have no decoder here. They count as images, so that they raise an error and are not skipped.
UNSUPPORTED_SUFFIX = re.compile(
    r"\.(arw|cr[23]|czi|dcm|dds|dicom|dng|eps|exr|fits|jx[lr]|nd2|nef|nii|orf|pcx|psd|qoi|"
    r"ra[fw]|rw2|sv[gs]|tga|xcf)"
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx")
TEXT_SUFFIXES = frozenset({*TABLE_SUFFIXES, ".json", ".md", ".xml", ".yaml"})
SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"})
# Compares digits as numbers, so frame 9 sorts before frame 10.
natural_sort_key = natsort_keygen()


@dataclasses.dataclass(frozen=True, eq=False)
class DirectoryTree:
    """A directory's visible entries, each list in natural order. Videos count among its `images`."""

    name: str
    path: Path
    children: list["DirectoryTree"]
    images: list[Path]
    other_files: list[Path]

    @property
    def has_images(self) -> bool:
        return any(tree.images for tree in self.walk())

    def walk(self) -> Iterator["DirectoryTree"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def collect_images(self) -> list[Path]:
        return [path for tree in self.walk() for path in tree.images]

    def collect_other_files(self) -> list[Path]:
        return [path for tree in self.walk() for path in tree.other_files]


def list_entries(directory: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        visible = [
            e for e in entries if not e.name.startswith((".", "~$")) and e.name.lower() not in SYSTEM_NAMES
        ]
    return sorted(visible, key=lambda entry: (natural_sort_key(entry.name), entry.name))


def scan_directory(directory: Path) -> DirectoryTree:
    tree = DirectoryTree(directory.name, directory, [], [], [])
    for entry in list_entries(directory):
        path = directory / entry.name
        if entry.is_dir():
            tree.children.append(scan_directory(path))
        elif (
            has_image_suffix(entry.name)
            or get_suffix(entry.name) in VIDEO_SUFFIXES
            or (entry.is_file() and _has_image_header(path))
        ):
            tree.images.append(path)
        else:
            tree.other_files.append(path)
    return tree


def get_suffix(name: str) -> str:
    """The lower-case extension. It is several times faster than `Path.suffix`."""
    return name[name.rfind(".") :].lower()


def has_image_suffix(name: str) -> bool:
    return bool(
        SUPPORTED_SUFFIX.fullmatch(suffix := get_suffix(name)) or UNSUPPORTED_SUFFIX.fullmatch(suffix)
    )


def _has_image_header(path: Path) -> bool:
    if get_suffix(path.name) in TEXT_SUFFIXES:
        return False
    try:
        with open_image(path):
            return True
    except InputError:
        return False


def describe_left_out(paths: list[Path], description: str, root: Path) -> list[str]:
    """A note that counts `paths`, if there are any."""
    if not paths:
        return []
    return [f"Left out {len(paths):,} {description}, such as {paths[0].relative_to(root).as_posix()}."]


def find_images(directory: Path, display_name: str) -> tuple[list[Path], list[str]]:
    """The images anywhere under `directory`, and a note on its other files if it has any."""
    tree = scan_directory(directory)
    notes = describe_left_out(tree.collect_other_files(), f"other files in {display_name}", directory)
    return tree.collect_images(), notes
