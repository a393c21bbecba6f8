"""Selecting the readers for a directory or a table. A layout that no reader understands is an error."""

import contextlib
import dataclasses
from pathlib import Path

from caps_keras.datasets.labels import fold_label
from caps_keras.datasets.options import TABLE_OPTIONS, ReadOptions
from caps_keras.datasets.readers import directories
from caps_keras.datasets.readers.columns import UnlabelledTableError
from caps_keras.datasets.readers.directories import MissingLabelsError
from caps_keras.datasets.readers.listing import (
    TABLE_SUFFIXES,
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
from caps_keras.datasets.readers.pixel_tables import load_pixel_tables
from caps_keras.datasets.readers.tables import Table, create_manifest, read_table
from caps_keras.datasets.record import PARTS, Rows
from caps_keras.errors import InputError

# More tables than this in one directory are annotations of single images.
MAX_TABLE_COUNT = 20


def scan_table(file: Path, per_class: int | None, options: ReadOptions) -> Rows:
    table = read_table(file, options)
    if table.columns.pixels:
        return load_pixel_tables([(table, "train")], options).sample_per_class(per_class).resize_images
    return create_rows(file, create_manifest(table, "train", options), per_class, options)


def scan_tree(root: Path, per_class: int | None, options: ReadOptions) -> Rows:
    tree = scan_directory(root)
    if not any(child.collect_images() for child in tree.children):
        tables = [pair for pair in _find_tables(tree, None, options)[0] if pair[0].columns.pixels]
        if tables:
            data = load_pixel_tables(tables, options).sample_per_class(per_class)
            notes = _list_unused(tree, set(), {table.file for table, _ in tables})
            return dataclasses.replace(data, notes=(*notes, *data.notes)).resize_images
    if options.label_pattern and not any(getattr(options, name) for name in TABLE_OPTIONS):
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
    if len({row.part for row in manifest.rows}) == 1 and manifest.rows[0].part != "train":
        manifest = dataclasses.replace(manifest, rows=[row._replace(part="train") for row in manifest.rows])
    if not manifest.tables:
        options.reject_options(TABLE_OPTIONS, f"{root} has no table of labels")
    notes = _list_unused(tree, {str(row.path) for row in manifest.rows}, set(manifest.tables))
    manifest = dataclasses.replace(manifest, notes=(*notes, *manifest.notes))
    return create_rows(root, manifest, per_class, options)


def _list_unused(tree: DirectoryTree, used_images: set[str], used_tables: set[Path]) -> list[str]:
    images = [path for path in tree.collect_images() if str(path) not in used_images]
    other_files = [path for path in tree.collect_other_files() if path not in used_tables]
    return [
        *describe_left_out(images, "unlabelled images", tree.path),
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
        return merge_manifests([create_manifest(table, default, options) for table, default in tables])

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
    are_containers = directories.are_numbered(class_names, directories.CONTAINER_WORDS)
    has_options = any(getattr(options, name) for name in TABLE_OPTIONS)
    if not by_directory.tables and (are_containers or has_options or (tables and len(class_names) == 1)):
        return read_tables()
    try:
        by_table = read_tables()
    except InputError as error:
        if (
            isinstance(error, UnlabelledTableError)
            or len(class_names) == 1
            or not tables
            or _prefers_directories(tables, class_names)
        ):
            return dataclasses.replace(
                by_directory, notes=(*by_directory.notes, f"Did not use a table. {error}")
            )
        raise
    return _reconcile(by_directory, by_table, _prefers_directories(tables, class_names))


def _prefers_directories(tables: list[tuple[Table, str | None]], class_names: set[str]) -> bool:
    """Whether the directories take precedence: the table has their names, or has no label heading."""
    table = tables[0][0]
    cells = {*table.label_headings, *table.frame.iloc[:, table.columns.labels].to_numpy().ravel()}
    return table.columns.is_label_inferred or not set(map(fold_label, cells)).isdisjoint(
        map(fold_label, class_names)
    )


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


def _reconcile(by_directory: Manifest, by_table: Manifest, prefer_directories: bool) -> Manifest:
    """Class directories, with the groups and the further images of a table that agrees with them."""
    table_rows = {row.path: row for row in by_table.rows}
    pairs = {(match.labels, row.labels) for row in by_directory.rows if (match := table_rows.get(row.path))}
    class_of = dict(pairs)
    known_labels = {row.labels for row in by_directory.rows}
    listed = {row.path for row in by_directory.rows}
    further = [
        row._replace(labels=class_of.get(row.labels, row.labels))
        for row in by_table.rows
        if row.path not in listed
    ]
    is_nested = len(class_of) == len(pairs)
    agrees = is_nested and len(set(class_of.values())) == len(pairs)
    if not agrees or (
        further and not prefer_directories and known_labels.isdisjoint(r.labels for r in further)
    ):
        if not prefer_directories and not (is_nested and not agrees):
            raise InputError(
                f"The labels in {by_table.tables[0]} differ from the names of the directories beside it. "
                "Pass the table as the source to use its labels, or move it away to use the directories."
            )
        further = []
        note = f"The labels in {by_table.tables[0].name} differ from the class directories, and are not used."
        by_directory = dataclasses.replace(by_directory, notes=(*by_directory.notes, note))
    rows = [row._replace(group=row.group or table_rows.get(row.path, row).group) for row in by_directory.rows]
    if not further and rows == by_directory.rows:
        return by_directory
    return merge_manifests(
        [dataclasses.replace(by_directory, rows=rows), dataclasses.replace(by_table, rows=further)]
    )


def _find_tables(
    tree: DirectoryTree, part: str | None, options: ReadOptions
) -> tuple[list[tuple[Table, str | None]], InputError | None]:
    """The label tables of `tree` or its wrappers, with their default parts, or the reason for none."""
    reason = None
    for wrapper in directories.list_wrappers(tree):
        files = [path for path in wrapper.other_files if path.suffix.lower() in TABLE_SUFFIXES]
        if len(files) > MAX_TABLE_COUNT:
            files = [path for path in files if path.suffix.lower() != ".txt"][:MAX_TABLE_COUNT]
        results: dict[Path, Table | InputError] = {}
        for file in files:
            if "submission" in file.name.lower():  # Kaggle's has placeholder labels
                continue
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
