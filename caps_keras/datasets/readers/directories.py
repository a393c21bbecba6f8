"""The reader of class directories, and the recognition of train, validation and test directories."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection

from caps_keras.datasets.labels import fold_label
from caps_keras.datasets.readers.listing import DirectoryTree
from caps_keras.datasets.readers.manifest import Manifest, ManifestRow, parse_part, split_words
from caps_keras.datasets.record import PARTS
from caps_keras.errors import InputError

# Words in the names of directories that only hold files, and of those that are beside the parts.
CONTAINER_WORDS = r"images?|imgs?|photos?|data|files|part|batch|fold|folder|shard|set"
AUXILIARY_WORDS = r"unlabell?ed|unknown|extra|pred|predict|predictions?|samples?|masks|annotations|labels"
UNLABELLED_NAME = r"(nolabels?|(un|not)labell?ed)(images|data)?"
DATE_PATTERN = r"(19|20)\d\d[-_. ]?[01]\d([-_. ]?[0-3]\d)?|\d\d?[-_.]\d\d?[-_.](19|20)\d\d"
LABEL_PATTERN_HINT = (
    r"If the file names hold them, pass `label_pattern`, such as '^([a-z]+)\.' for cat.1.jpg."
)


class MissingLabelsError(InputError):
    """A directory has images, but nothing that labels them."""


def has_word(tree: DirectoryTree, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in split_words(tree.name))


def are_numbered(names: Collection[str], pattern: str) -> bool:
    """Whether `names` differ only in a number or a letter, and contain a word that matches `pattern`."""
    stems = {tuple(word for word in split_words(name) if len(word) > 1) for name in names}
    return len(stems) == 1 and any(re.fullmatch(pattern, word) for word in stems.pop())


def is_unlabelled_name(name: str) -> bool:
    return bool(re.fullmatch(UNLABELLED_NAME, "".join(split_words(name))))


def are_containers(names: Collection[str]) -> bool:
    """Whether directories of these names only hold files, as `images_1` or `2024-05-01` does."""
    return are_numbered(names, CONTAINER_WORDS) or all(re.fullmatch(DATE_PATTERN, name) for name in names)


def list_wrappers(tree: DirectoryTree) -> list[DirectoryTree]:
    """`tree` and its descendants, for as long as each is the only subdirectory of the one before."""
    return [tree, *list_wrappers(tree.children[0])] if len(tree.children) == 1 else [tree]


def find_parts(tree: DirectoryTree) -> list[tuple[str, DirectoryTree]]:
    """The part directories under the wrappers of `tree`, in the order of `PARTS`; empty if there are none."""
    children = list_wrappers(tree)[-1].children
    named = [(part, child) for part in PARTS for child in children if parse_part(child.name) == part]
    unnamed = [child for child in children if not parse_part(child.name)]
    if not _holds_only_parts(children):
        return named if _are_parts(named, unnamed) else []
    # class/part/ is read as part/class/.
    inner = [dataclasses.replace(sub, name=child.name) for child in children for sub in child.children]
    classes = {part: [sub for sub in inner if parse_part(sub.path.name) == part] for part in PARTS}
    return [(part, DirectoryTree(part, tree.path, subs, [], [])) for part, subs in classes.items() if subs]


def _are_parts(named: list[tuple[str, DirectoryTree]], unnamed: list[DirectoryTree]) -> bool:
    """Whether the directories in `named` are parts, and not classes such as "train" beside "bus"."""
    has_several = len({part for part, _ in named}) > 1
    others = [tree for tree in unnamed if not has_word(tree, AUXILIARY_WORDS) and tree.collect_images()]
    for part, tree in named:
        if part == "train" and len(list_wrappers(tree)[-1].children) > 1:
            other_count = sum(len(other.collect_images()) for other in others)
            if not has_several and len(others) > 1 and other_count > len(tree.collect_images()):
                raise InputError(
                    f"{tree.path} could be the training part, or a class like {others[0].name}. Pass it as "
                    "the source, or pass `label_pattern` '^([^/]+)/' to make the outer directories classes."
                )
            return True
    return has_several and not others


def _holds_only_parts(trees: list[DirectoryTree]) -> bool:
    parts = [{parse_part(child.name) for child in tree.children} for tree in trees]
    has_images = any(tree.images for tree in trees)
    return not has_images and all(p and None not in p for p in parts) and any(len(p) > 1 for p in parts)


def read_class_directories(tree: DirectoryTree, part: str, known_classes: Collection[str] | None) -> Manifest:
    """A row for each image under a class directory.

    Args:
        known_classes: The folded class names of earlier parts, or None if `tree` is not a part directory.
    """
    classes = find_class_directories(tree, known_classes)
    if not classes:
        if not tree.collect_images():
            raise MissingLabelsError(f"{tree.path} has no images.")
        raise MissingLabelsError(
            f"The labels of the images in {tree.path} are missing: it has no class directories and no "
            f"table. {LABEL_PATTERN_HINT}"
        )
    # Their images are counted as unlabelled.
    classes = [x for x in classes if not is_unlabelled_name(x.name)]
    if not classes:
        raise MissingLabelsError(f"The images in {tree.path} are all in a directory of unlabelled ones.")
    _validate_class_directories(classes)
    rows = []
    for directory in classes:
        if not (paths := directory.collect_images()):
            raise InputError(f"The class directory {directory.path} has no images.")
        labels = (directory.name,)
        rows += [ManifestRow(path, labels, part) for path in paths]
    return Manifest(rows, "class directories")


def find_class_directories(tree: DirectoryTree, known_classes: Collection[str] | None) -> list[DirectoryTree]:
    _, *wrappers = chain = list_wrappers(tree)
    if known := [wrapper for wrapper in wrappers if fold_label(wrapper.name) in (known_classes or ())]:
        inner_names = {fold_label(child.name) for child in chain[-1].children}
        if inner_names.isdisjoint(known_classes or ()):
            return known[-1:]
    if chain[-1].children:
        return chain[-1].children
    # A single class: the innermost directory whose name is not generic.
    generic = CONTAINER_WORDS if known_classes is None else f"{CONTAINER_WORDS}|{AUXILIARY_WORDS}"
    named = [wrapper for wrapper in wrappers if not re.fullmatch(generic, wrapper.name.lower())]
    if known_classes is None:
        return (named or wrappers)[-1:]
    return [wrapper for wrapper in named if wrapper.name != tree.name and not parse_part(wrapper.name)][-1:]


def _validate_class_directories(classes: list[DirectoryTree]) -> None:
    names = ", ".join(tree.name for tree in classes[:3])
    inner_names = [{fold_label(child.name) for child in list_wrappers(tree)[-1].children} for tree in classes]
    counts = Counter(name for inner in inner_names for name in inner)
    shared = sorted(name for name, count in counts.items() if count > max(1, len(classes) / 2))
    if len(shared) > 1:
        raise InputError(
            f"The directories {names} in {classes[0].path.parent} hold the same directories "
            f"({', '.join(shared[:3])}), so the classes are ambiguous. Name the outer ones train, val and "
            "test, or pass `label_pattern`: '([^/]+)/[^/]+$' for the inner ones, '^([^/]+)/' for the outer."
        )
    folded = {tree.name.lower() for tree in classes}
    is_segmentation = folded & {"images", "imgs"} and folded & {"masks", "annotations", "labels"}
    if is_segmentation or (len(folded) > 1 and are_numbered(folded, "images|imgs|fold|shard")):
        raise MissingLabelsError(
            f"The labels are missing: the directories {names} in {classes[0].path.parent} are not classes. "
            f"{LABEL_PATTERN_HINT}"
        )
