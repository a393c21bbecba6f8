"""Selecting the readers for a directory or a table. A layout that no reader understands is an error."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from caps_keras.datasets.labels import fold_label
from caps_keras.datasets.options import TABLE_OPTIONS, ReadOptions
from caps_keras.datasets.readers import directories
from caps_keras.datasets.readers.array_files import list_array_files, load_array_files
from caps_keras.datasets.readers.directories import MissingLabelsError
from caps_keras.datasets.readers.listing import (
    DirectoryTree,
    describe_left_out,
    scan_directory,
)
from caps_keras.datasets.readers.manifest import (
    Manifest,
    ManifestRow,
    create_rows,
    merge_manifests,
    parse_part,
)
from caps_keras.datasets.readers.pruning import prune_tree
from caps_keras.datasets.readers.tables.columns import UnlabelledTableError
from caps_keras.datasets.readers.tables.paths import PathResolver
from caps_keras.datasets.readers.tables.pixel_tables import load_pixel_tables
from caps_keras.datasets.readers.tables.side_tables import ADVICE, apply_side_tables, list_table_files
from caps_keras.datasets.readers.tables.table import Table, create_manifest, read_table
from caps_keras.datasets.record import PARTS, Rows
from caps_keras.errors import InputError


def scan_table(file: Path, per_class: int | None, options: ReadOptions, frame: Any = None) -> Rows:
    """The table in `file`, or a DataFrame whose paths are relative to the directory of `file`."""
    table = read_table(file, options, frame)
    if table.columns.pixels:
        return load_pixel_tables([(table, "train")], options).sample_per_class(per_class).resize_images

    def list_images() -> list[Path]:
        trees = (prune_tree(scan_directory(x), options)[0] for x in file.parents[: 2 if frame is None else 1])
        return next(filter(None, (tree.collect_images() for tree in trees)), [])

    manifest = create_manifest(table, "train", PathResolver(file.parent, list_images), options)
    return create_rows(file, manifest, per_class, options)


def scan_tree(root: Path, per_class: int | None, options: ReadOptions) -> Rows:
    tree, notes = prune_tree(scan_directory(root), options)
    if not any(child.has_images for child in tree.children):
        if tables := [pair for pair in _find_tables(tree, None, options)[0] if pair[0].columns.pixels]:
            data, used = load_pixel_tables(tables, options), [table.file for table, _ in tables]
        elif used := [] if tree.images else list_array_files(tree.collect_other_files()):
            data = load_array_files(used, options)
        if tables or used:
            notes += _list_unused(tree, set(), set(used))
            return (
                dataclasses.replace(data, notes=(*notes, *data.notes))
                .sample_per_class(per_class)
                .resize_images
            )
    if options.label_pattern and not any(getattr(options, name) for name in ("path_column", "label_column")):
        parts = []
        with contextlib.suppress(InputError):  # "train" could be a class, and the pattern decides
            parts = directories.find_parts(tree)
        parts = parts or [("train", tree)]
        rows = [ManifestRow(path, (), part) for part, subtree in parts for path in subtree.collect_images()]
        if not rows:
            raise InputError(f"{root} has no images.")
        manifest = Manifest(rows, "image files")
    else:
        manifest = _read_tree(tree, None, set(), options)
    manifest = apply_side_tables(manifest, tree, options)
    if len({row.part for row in manifest.rows}) == 1 and manifest.rows[0].part != "train":
        manifest = dataclasses.replace(manifest, rows=[row._replace(part="train") for row in manifest.rows])
    if not manifest.tables:
        options.reject_options(
            tuple(x for x in TABLE_OPTIONS if getattr(options, x) != "none"), f"{root} has no table of labels"
        )
    notes += _list_unused(tree, {str(row.path) for row in manifest.rows}, set(manifest.tables))
    return create_rows(
        root, dataclasses.replace(manifest, notes=(*notes, *manifest.notes)), per_class, options
    )


def _list_unused(tree: DirectoryTree, used_images: set[str], used_tables: set[Path]) -> list[str]:
    images = [path for path in tree.collect_images() if str(path) not in used_images]
    other_files = [path for path in tree.collect_other_files() if path not in used_tables]
    return [
        *describe_left_out(images, "unlabelled or unlisted images", tree.path),
        *describe_left_out(other_files, "other files", tree.path),
    ]


def _read_tree(
    tree: DirectoryTree, part: str | None, known_classes: set[str], options: ReadOptions
) -> Manifest:
    """The rows of the whole source, or of its directory for `part`, from its directories and its tables."""
    tables, table_error = _find_tables(tree, part, options)
    tables = [(table, default_part) for table, default_part in tables if not table.columns.pixels]

    def read_tables() -> Manifest:
        if not tables:
            raise table_error or InputError(f"{tree.path} has no table of labels.")
        resolvers = {
            table: PathResolver(_get_base_directory(table.file, tree), tree.collect_images)
            for table, _ in tables
        }
        return merge_manifests([create_manifest(x, default, resolvers[x], options) for x, default in tables])

    try:
        if part is None and (parts := directories.find_parts(tree)):
            by_directory = _read_parts(parts, options)
        else:
            by_directory = directories.read_class_directories(
                tree, part or "train", known_classes if part else None
            )
    except InputError as error:
        if tables or (table_error and not isinstance(table_error, UnlabelledTableError)):
            return read_tables()
        if table_error and isinstance(error, MissingLabelsError):
            raise MissingLabelsError(f"{error} {table_error}") from None
        raise
    if not tables and not table_error:
        return by_directory
    class_names = {name for row in by_directory.rows for name in row.labels}
    has_options = any(getattr(options, name) for name in ("path_column", "label_column", "label_separator"))
    # Hugging Face's convention, in which directories are no classes.
    is_metadata = any(
        x.file.stem == "metadata" and "file_name" in x.frame and not x.columns.is_label_inferred
        for x, _ in tables
    )
    if not by_directory.tables and (
        directories.are_containers(class_names)
        or has_options
        or is_metadata
        or (tables and len(class_names) == 1)
    ):
        return read_tables()
    # A table without a label heading may hold other facts. `apply_side_tables` takes its parts and groups.
    is_optional = all(table.columns.is_label_inferred for table, _ in tables)
    try:
        return _reconcile(by_directory, read_tables())
    except InputError as error:
        if not (isinstance(error, UnlabelledTableError) or (tables and is_optional)):
            raise InputError(f"{error} {ADVICE}") from None
        return by_directory


def _get_base_directory(file: Path, tree: DirectoryTree) -> Path:
    """The directory of `file` or, if that has no images, the one that it lies in."""
    return next(node.path for node in directories.list_wrappers(tree) if file in node.other_files)


def _read_parts(parts: list[tuple[str, DirectoryTree]], options: ReadOptions) -> Manifest:
    """The rows of all parts. A part after the first is left out if it has no labels."""
    manifests: list[Manifest] = []
    known_classes: set[str] = set()
    for part, tree in parts:
        try:
            manifests.append(_read_tree(tree, part, known_classes, options))
        except MissingLabelsError:
            if not manifests:
                raise
        known_classes |= set(map(fold_label, {name for row in manifests[-1].rows for name in row.labels}))
    manifest = merge_manifests(manifests)
    names = ", ".join(dict.fromkeys(row.part for row in manifest.rows))
    return dataclasses.replace(manifest, layout=f"parts ({names}) with {manifest.layout}")


def _reconcile(by_directory: Manifest, by_table: Manifest) -> Manifest:
    """Class directories, with the further images of a table whose labels agree with them."""
    directory_rows = {row.path: row for row in by_directory.rows}
    pairs = {(row.labels, match.labels) for row in by_table.rows if (match := directory_rows.get(row.path))}
    class_of = dict(pairs)
    further = [
        row._replace(labels=class_of.get(row.labels, row.labels))
        for row in by_table.rows
        if row.path not in directory_rows
    ]
    has_other_classes = further and {x.labels for x in by_directory.rows}.isdisjoint(
        x.labels for x in further
    )
    if not len(pairs) == len(class_of) == len(set(class_of.values())) or has_other_classes:
        raise InputError(
            f"The labels in {by_table.tables[0]} differ from the names of the directories beside it. "
            "Pass the table as the source to use its labels."
        )
    # The table stays unused so far, so that `apply_side_tables` gives its parts and groups to all rows.
    merged = merge_manifests([by_directory, dataclasses.replace(by_table, rows=further, tables=())])
    return merged if further else by_directory


def _find_tables(
    tree: DirectoryTree, part: str | None, options: ReadOptions
) -> tuple[list[tuple[Table, str | None]], InputError | None]:
    """The label tables of `tree` or its wrappers, with their default parts, or the reason for none."""
    reason = None
    for wrapper in directories.list_wrappers(tree):
        results: dict[Path, Table | InputError] = {}
        for file in list_table_files(wrapper.other_files):
            try:
                results[file] = read_table(file, options)
            except InputError as error:
                is_text = file.suffix.lower() == ".txt" and not parse_part(file.stem)
                if not isinstance(error, UnlabelledTableError) and not is_text:
                    results[file] = error
                elif not is_text:
                    reason = reason or error
        named = [file for name in PARTS for file in results if parse_part(file.stem) == name]
        selected = [results[file] for file in named or results]
        tables = [result for result in selected if isinstance(result, Table)]
        # Beside a table with a label heading, one without it has only metadata.
        tables = [table for table in tables if not table.columns.is_label_inferred] or tables
        errors = [result for result in selected if isinstance(result, InputError)]
        if errors and (named or not tables):
            return [], errors[0]
        if len({parse_part(table.file.stem) for table in tables}) < len(tables):
            names = " and ".join(table.file.name for table in tables)
            return [], InputError(
                f"{wrapper.path} has several tables of labels: {names}. Pass one as the source."
            )
        if tables:
            return [(table, part or parse_part(table.file.stem)) for table in tables], None
    return [], reason
