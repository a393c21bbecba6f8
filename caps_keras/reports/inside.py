"""Figures of a capsule network's reconstructions and coupling coefficients."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from caps_keras.reports import figures
from caps_keras.reports.data_urls import select_display_channels
from caps_keras.reports.fonts import get_text_properties, replace_missing_glyphs


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inside:
    """A capsule network's reconstructions and couplings for a few images.

    Attributes:
        labels: Each image's class.
        tweaks: For each dimension of the first image's longest capsule, the reconstruction after adding
            each of `offsets` times its standard deviation in that class. Those that change the image most
            come first.
        couplings: The first image's: (primary capsules, classes).
    """

    caption: str
    class_names: Sequence[str]
    images: np.ndarray
    labels: Sequence[str]
    reconstructions: np.ndarray
    offsets: Sequence[float]
    tweaks: dict[int, np.ndarray]
    couplings: np.ndarray

    def reconstruction_figure(self) -> Figure:
        figure = figures.create_figure("Images, and what the longest capsule draws", self.caption, (9, 3.2))
        rows = {"Image": self.images, "Drawn": self.reconstructions}
        grid = figure.subplots(2, len(self.images), squeeze=False)
        for row, (name, images) in zip(grid, rows.items(), strict=True):
            for axes, image in zip(row, images, strict=True):
                _draw_image(axes, image)
            row[0].set_ylabel(name)
        for axes, label in zip(grid[0], self.labels, strict=True):
            figures.set_title(axes, self._format_label(label), fontsize=9)
        return figure

    def tweak_figure(self) -> Figure:
        figure = figures.create_figure("One capsule, moved along each dimension", self.caption, (10, 4.8))
        axes = figure.subplots()
        _draw_image(axes, np.hstack([np.vstack(list(images)) for images in self.tweaks.values()]))
        height, width, _ = self.images.shape[1:]
        axes.set_xticks((np.arange(len(self.tweaks)) + 0.5) * width, map(str, self.tweaks))
        axes.set_yticks((np.arange(len(self.offsets)) + 0.5) * height, map("{:+g}".format, self.offsets))
        axes.set(xlabel="Dimension, the strongest first", ylabel="Offset (standard deviations)")
        return figure

    def coupling_figure(self) -> Figure:
        title = f"Where the primary capsules send an image of class {self._format_label(self.labels[0])}"
        figure = figures.create_figure(title, self.caption, (8, 4.2))
        axes = figure.subplots()
        heatmap = axes.imshow(self.couplings.T, aspect="auto", vmin=0, interpolation="nearest")
        labels = list(map(self._format_label, self.class_names))
        axes.set_yticks(range(len(labels)), labels, **get_text_properties("".join(labels)))
        axes.set(xlabel="Primary capsule, row by row of the feature map", ylabel="Class capsule")
        axes.locator_params("x", integer=True)
        figure.colorbar(heatmap, label="Coupling coefficient")
        return figure

    def _format_label(self, name: str) -> str:
        """`name`, or its index in `class_names`, as in "#3", if no installed font covers it."""
        index = f"#{list(self.class_names).index(name)}" if name in self.class_names else ""
        return replace_missing_glyphs(name, substitute=index)


def _draw_image(axes: Axes, image: np.ndarray) -> None:
    axes.imshow(select_display_channels(image) / 255, cmap="gray", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[])
