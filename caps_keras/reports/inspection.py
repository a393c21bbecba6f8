"""How a data set was read and split, as tables, text and a page."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
import pandas as pd

from caps_keras import datasets, files, spreadsheet
from caps_keras.datasets import ImageData, Partition
from caps_keras.datasets.decoding.lazy import Images
from caps_keras.datasets.duplicates.clusters import Duplicates
from caps_keras.datasets.record import PARTS
from caps_keras.datasets.splitting.splitter import LEFT_OUT
from caps_keras.errors import format_names
from caps_keras.reports import html
from caps_keras.tasks import Task

MAX_ROWS, MAX_NAMES, SAMPLES_PER_CLASS, MAX_SAMPLES = 40, 12, 8, 2000
RESIZE_RULES = {
    "pad": "padded to the model's shape",
    "crop": "cropped to the model's shape",
    "stretch": "stretched",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """The result of `inspect`. Printing it shows its summary and its tables.

    Attributes:
        name: The source's name.
        data: The images as thumbnails.
        partition: The split that `train` would make.

    Examples:
        `print(caps_keras.inspect("photos").conflicts)`
    """

    name: str
    data: ImageData
    task: Task
    partition: Partition
    duplicates: Duplicates | None

    @functools.cached_property
    def classes(self) -> pd.DataFrame:
        """Image counts by class (rows) and by part of the split (columns)."""
        present, parts = self.task.to_indicators(self.data.labels), self.partition.parts
        counts = {part: present[parts == part].sum(0) for part in (*PARTS, LEFT_OUT)}
        table = pd.DataFrame(counts, pd.Index(self.task.class_names, name="label"))
        return table.loc[:, table.any()]

    @functools.cached_property
    def sizes(self) -> pd.DataFrame:
        """Image counts by original size, channels and bit depth."""
        return datasets.describe_images(self.data)

    @functools.cached_property
    def images(self) -> pd.DataFrame:
        """A row for each image. Copies and frames of one sequence share a `cluster`."""
        columns = {"image": self.data.list_image_names(), "label": self.task.format_labels(self.data.labels)}
        table = pd.DataFrame(columns | {"part": self.partition.parts})
        table = table if self.data.groups is None else table.assign(group=self.data.groups)
        return table if self.duplicates is None else table.assign(cluster=self.duplicates.clusters)

    @property
    def conflicts(self) -> pd.DataFrame:
        """The rows of `images` that are copies with different labels. Each `set` is one picture."""
        sets = self.duplicates.conflicts if self.duplicates else ()
        rows = self.images.iloc[[index for indices in sets for index in indices]]
        return rows.assign(set=np.repeat(np.arange(len(sets)) + 1, list(map(len, sets))))[
            ["set", "image", "label"]
        ]

    def summarize(self) -> list[str]:
        """The short form, which needs nothing that training has not read."""
        data, totals = self.data, self.classes.sum(axis=1)
        extent = " to ".join(f"{count:,}" for count in sorted({totals.min(), totals.max()}))
        lines = [
            f"{self.name}: {len(data):,} images. {data.layout}".strip(),
            f"{data.num_classes:,} classes{' (multi-label)' * data.multi_label}, of {extent} images each: "
            f"{format_names(self.task.class_names)}.",
        ]
        if data.groups is not None:
            lines.append(
                f"{len(groups := tuple(dict.fromkeys(data.groups))):,} groups: {format_names(groups)}."
            )
        scale = (
            " Pixels from {:g} to {:g} become 0 to 255.".format(*data.pixel_range) if data.pixel_range else ""
        )
        lines.append(f"Images of other proportions are {RESIZE_RULES[data.resize]}.{scale}")
        if len(conflicts := self.conflicts):
            example = " and ".join(conflicts.drop_duplicates(["set", "label"]).image[:2])
            lines.append(
                f"{len(conflicts):,} images look like copies but differ in label, such as {example}."
            )
        return [*lines, *data.notes, *self.partition.method]

    def _list_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"Classes": self.classes.reset_index(), "Original sizes": self.sizes}
        if "group" in self.images:
            tables["Groups"] = pd.crosstab(self.images.group, self.images.part).reset_index()
        if self.duplicates is not None:
            sizes = pd.Series(np.bincount(self.duplicates.clusters)).groupby(self.duplicates.kinds)
            counts = sizes.agg(clusters="size", images="sum", largest="max")
            tables["Duplicates"] = counts.rename_axis("kind").reset_index()
        return tables | ({"Copies with different labels": self.conflicts} if len(self.conflicts) else {})

    def __repr__(self) -> str:
        sections = ["\n".join(self.summarize())]
        for title, table in self._list_tables().items():
            remainder = f"\nand {len(table) - MAX_ROWS:,} more" * (len(table) > MAX_ROWS)
            sections.append(f"{title}\n{table.head(MAX_ROWS).to_string(index=False)}{remainder}")
        return "\n\n".join(sections)

    def write_report(self, directory: Path, images: Images) -> None:
        """Write `images.csv` and `report.html`, which takes its samples from `images`."""
        count = min(SAMPLES_PER_CLASS, max(1, MAX_SAMPLES // self.data.num_classes))
        samples, present = {}, self.task.to_indicators(self.data.labels)
        for name, column in zip(self.task.class_names, present.T, strict=True):
            members = np.flatnonzero(column)
            samples[name] = members[np.unique(np.arange(count) * len(members) // count)[: len(members)]]
        if len(self.conflicts):
            samples = {"Copies with different labels": self.conflicts.index[:MAX_ROWS].to_numpy(), **samples}
        galleries = [
            (title, zip(images[indices], self.images.image[indices], strict=True))
            for title, indices in samples.items()
            if len(indices)
        ]
        values = {"summary": self.summarize(), "tables": self._list_tables(), "galleries": galleries}
        spreadsheet.write_csv(self.images, directory / "images.csv")
        files.write_text(
            directory / "report.html", html.render_page("inspection.html", title=self.name, **values)
        )
