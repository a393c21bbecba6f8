"""Labelled images from any source, as one kind of record."""

from caps_keras.datasets.headers import describe_images
from caps_keras.datasets.labels import match_class_names, normalize_label
from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.partitions import Partition, partition
from caps_keras.datasets.record import ImageData
from caps_keras.datasets.sources import load, stream
from caps_keras.datasets.splits import block_split, random_split

__all__ = [
    "ImageData",
    "Partition",
    "ReadOptions",
    "block_split",
    "describe_images",
    "load",
    "match_class_names",
    "normalize_label",
    "partition",
    "random_split",
    "stream",
]
