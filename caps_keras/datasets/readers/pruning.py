"""Removing what is no sample from a directory tree: excluded files, masks and directories without images."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from caps_keras.datasets.decoding.images import open_image
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.directories import CONTAINER_WORDS, has_word
from caps_keras.datasets.readers.listing import TEXT_SUFFIXES, DirectoryTree, describe_left_out, get_suffix
from caps_keras.datasets.readers.manifest import parse_part, split_words
from caps_keras.errors import InputError

MASK_WORDS = r"masks?|trimaps?|annotations?|segmentations?|seg|labels?|gt|groundtruth|truth"
IMAGE_WORDS = r"(jpe?g)?(images?|imgs?)|photos?|frames|rgb"
MASK_STEM = re.compile(rf"(.+?)[-_. ]({MASK_WORDS})([-_ ]?\d+)?", re.IGNORECASE)
# A mask has this fraction of its pixels at so few values.
MIN_FLAT_FRACTION, MAX_MASK_VALUES = 0.85, 12


def prune_tree(tree: DirectoryTree, options: ReadOptions) -> tuple[DirectoryTree, list[str]]:
    """`tree` with only the images that may be samples, and notes that count what was left out."""
    excluded = {
        x
        for x in tree.collect_images() + tree.collect_other_files()
        if options.exclude and options.is_excluded(x.relative_to(tree.path))
    }
    masks = _find_masks(tree := _remove_files(tree, excluded), options)
    notes = describe_left_out(sorted(excluded), "excluded files", tree.path)
    return _hoist_other_files(_remove_files(tree, set(masks)), False), notes + describe_left_out(
        masks, "masks", tree.path
    )


def _remove_files(tree: DirectoryTree, removed: set[Path]) -> DirectoryTree:
    """Also removes the directories that this leaves without images."""
    if not removed:
        return tree
    images, other_files = (
        [x for x in paths if x not in removed] for paths in (tree.images, tree.other_files)
    )
    children = []
    for child in tree.children:
        if (pruned := _remove_files(child, removed)).has_images or (
            not child.has_images and pruned.collect_other_files() == child.collect_other_files()
        ):
            children.append(pruned)
        else:
            other_files += pruned.collect_other_files()
    return DirectoryTree(tree.name, tree.path, children, images, other_files)


def _hoist_other_files(tree: DirectoryTree, is_held_out: bool) -> DirectoryTree:
    """Merge each directory without images into its parent, unless it is an empty training class."""
    children, other_files = [], list(tree.other_files)
    names = [child for child in tree.children if child.has_images]
    holds_classes = not is_held_out and not all(
        has_word(x, CONTAINER_WORDS) or parse_part(x.name) for x in names
    )
    for child in tree.children:
        files = [] if child.has_images else child.collect_other_files()
        if child.has_images:
            children.append(
                _hoist_other_files(child, is_held_out or parse_part(child.name) in ("validation", "test"))
            )
        elif holds_classes and not any(get_suffix(x.name) in TEXT_SUFFIXES for x in files):
            children.append(child)
        else:
            other_files += files
    return dataclasses.replace(tree, children=children, other_files=other_files)


def _find_masks(tree: DirectoryTree, options: ReadOptions) -> list[Path]:
    """Those in a directory of masks beside one of images, and those that are named after an image."""
    masks, by_suffix, by_directory = [], [], []
    for node in tree.walk():
        has_image_directory = any(_ends_with(child, IMAGE_WORDS) for child in node.children)
        for child in filter(lambda child: _ends_with(child, MASK_WORDS), node.children):
            if has_image_directory:
                masks += child.collect_images()
            elif _has_counterparts(child, node):
                by_directory += child.collect_images()
        by_suffix += _list_suffixed(node.images)
    # "mask" can also be a class of photos, whose numbers are those of another class.
    masks += by_directory * _look_like_masks(by_directory)
    if by_suffix and _look_like_masks(by_suffix):
        masks += by_suffix
    elif by_suffix and not (options.exclude or options.label_pattern):
        raise InputError(
            f"{by_suffix[0]} is named like a mask, but looks like a photo. Pass their pattern as "
            '`exclude` to leave such files out, or `exclude="none"` to use them.'
        )
    return list(dict.fromkeys(masks))


def _ends_with(tree: DirectoryTree, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in split_words(tree.name)[-1:])


def _has_counterparts(child: DirectoryTree, parent: DirectoryTree) -> bool:
    """Whether most images in `child` are named after another image in `parent`."""
    others = parent.images + [
        x for tree in parent.children if tree is not child for x in tree.collect_images()
    ]
    stems, paths = {path.stem for path in others}, child.collect_images()
    return 2 * sum(
        (x[1] if (x := MASK_STEM.fullmatch(path.stem)) else path.stem) in stems for path in paths
    ) > len(paths)


def _list_suffixed(paths: list[Path]) -> list[Path]:
    """`x_mask.png` beside `x.png` or `x_image.png`."""
    matches = {path: x[1] for path in paths if (x := MASK_STEM.fullmatch(path.name.rpartition(".")[0]))}
    stems = {path.stem for path in paths if path not in matches} if matches else set()
    stems |= {re.sub(r"[-_. ][a-zA-Z]+$", "", stem) for stem in stems}
    return [path for path, stem in matches.items() if stem in stems]


def _look_like_masks(paths: list[Path]) -> bool:
    fractions = []
    for path in paths[:: len(paths) // 5 + 1]:
        with open_image(path) as image:
            counts = np.unique(np.asarray(image.convert("F")), return_counts=True)[1]
        fractions.append(np.sort(counts)[-MAX_MASK_VALUES:].sum() / counts.sum())
    return bool(paths) and bool(np.median(fractions) >= MIN_FLAT_FRACTION)
