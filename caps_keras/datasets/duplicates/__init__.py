"""Finding copies and frame sequences by their content."""

from caps_keras.datasets.duplicates.clusters import Duplicates, find_duplicates

__all__ = ["Duplicates", "find_duplicates"]
