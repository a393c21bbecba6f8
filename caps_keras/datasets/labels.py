"""When two spellings name the same class, and labels as class indices."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

from caps_keras.datasets.readers.listing import natural_sort_key

# Full-width forms become ASCII, and invisible characters are removed.
CHARACTER_MAP = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | dict.fromkeys(
    [0, 0x200B, 0x2060, 0xFEFF]
)


def normalize_label(text: str) -> str:
    """The key by which class names are equal: NFC, single spaces, and integers without `.0`.

    Examples:
        >>> normalize_label(" 1.0\\N{NO-BREAK SPACE}"), normalize_label("007")
        ('1', '007')
    """
    text = " ".join(unicodedata.normalize("NFC", text.translate(CHARACTER_MAP)).split())
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+\d\d", text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def fold_label(text: str) -> str:
    """`normalize_label`, ignoring letter case."""
    return normalize_label(text).casefold()


def match_class_names(names: Sequence[str], known_names: Sequence[str]) -> list[int]:
    """The index in `known_names` of each of `names`, or -1.

    Case is ignored unless two names differ only in it.

    Examples:
        >>> match_class_names(["cat", "1.0", "bird"], ["1", "Cat"])
        [1, 0, -1]
    """
    ambiguous = find_case_variants(names) | find_case_variants(known_names)

    def get_key(name: str) -> str:
        return normalize_label(name) if fold_label(name) in ambiguous else fold_label(name)

    indices = {get_key(name): index for index, name in enumerate(known_names)}
    # A model from an earlier version can have both "1" and "1.0".
    exact = {name: index for index, name in enumerate(known_names)}
    return [exact.get(name, indices.get(get_key(name), -1)) for name in names]


def find_case_variants(names: Iterable[str]) -> set[str]:
    """The folded names that occur in more than one letter case."""
    spellings = defaultdict(set)
    for name in names:
        spellings[fold_label(name)].add(normalize_label(name))
    return {key for key, variants in spellings.items() if len(variants) > 1}


def unify_spellings(names_by_part: Sequence[set[str]]) -> dict[str, str]:
    """Map each spelling to its class name: the shortest spelling in the first part that has the class."""
    case_sensitive = set().union(*map(find_case_variants, names_by_part))
    class_names: dict[str, str] = {}
    mapping = {}
    for names in names_by_part:
        for name in sorted(names, key=lambda name: (len(name), name)):
            key = normalize_label(name) if fold_label(name) in case_sensitive else fold_label(name)
            mapping[name] = class_names.setdefault(key, name)
    return mapping


def encode_labels(
    labels: Sequence[tuple[str, ...]],
    parts: Sequence[str],
    declared_classes: Sequence[str],
    multi_label: bool,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Class indices, and the sorted class names.

    With `multi_label`, or if some image has not exactly one label, the result is multi-hot rows, and
    includes `declared_classes`.
    """
    distinct = set(zip(parts, labels, strict=True))
    multi_label = multi_label or any(len(names) != 1 for _, names in distinct)
    names_by_part = [
        {unicodedata.normalize("NFC", name) for part, names in distinct if part == key for name in names}
        for key in ("train", "validation", "test")
    ]
    if multi_label:
        names_by_part.append({unicodedata.normalize("NFC", name) for name in declared_classes})
    mapping = unify_spellings(names_by_part)
    class_names = tuple(sorted(set(mapping.values()), key=lambda name: (natural_sort_key(name), name)))
    class_indices = {name: index for index, name in enumerate(class_names)}
    indices = {
        names: [class_indices[mapping[unicodedata.normalize("NFC", name)]] for name in names]
        for _, names in distinct
    }
    if not multi_label:
        return np.array([indices[names][0] for names in labels]), class_names
    multi_hot = np.zeros((len(labels), len(class_names)), "uint8")
    for row, names in zip(multi_hot, labels, strict=True):
        row[indices[names]] = 1
    return multi_hot, class_names
