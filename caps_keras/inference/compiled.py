"""A model's compiled LiteRT form, which scores images without Keras or a backend.

It is a zip file with the graph and the model's attributes, named by the SHA-256 of the `.keras` file.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import queue
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from caps_keras import __version__, files
from caps_keras.datasets.decoding import cache, lazy
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.datasets.hands.preprocessor import HandPreprocessor
from caps_keras.inference.calibration import Calibration, read_calibration
from caps_keras.inference.model_files import TRAINED_DIRECTORY
from caps_keras.progress import suppress_stderr

SUFFIX = ".litert.zip"
# Increment whenever the graphs or the members change within a version of the package.
VERSION = 1
# The cache keeps this many of the most recently compiled forms.
MAX_CACHED_FORMS = 32
ATTRIBUTES = ("name", "class_names", "num_classes", "multi_label", "score_activation", "has_hand_stage")
BATCH_SIZE = 256


class CompiledModel:
    """Has the attributes of `Classifier` that prediction needs.

    Attributes:
        graph: The flatbuffer. It is empty if the model cannot be compiled.
        multiply_adds: For one image. `wide_multiply_adds` are those that Keras's tuned convolutions shorten.
    """

    name: str
    class_names: list[str] | None
    num_classes: int
    multi_label: bool
    score_activation: str
    has_hand_stage: bool
    multiply_adds: int
    wide_multiply_adds: int

    def __init__(self, archive: zipfile.ZipFile) -> None:
        attributes = json.loads(archive.read("attributes.json"))
        fields: dict[str, Any] = {
            k: tuple(x) if isinstance(x, list) else x for k, x in attributes.pop("preprocessor").items()
        }
        calibration = attributes.pop("calibration")
        vars(self).update(attributes)
        self.preprocessor = (HandPreprocessor if self.has_hand_stage else Preprocessor)(**fields)
        self.calibration = calibration and Calibration.from_config(calibration)
        self.graph, self._lineage = archive.read("model.tflite"), archive.read("lineage.json")
        self._idle_runners, self._pool = queue.SimpleQueue[Any](), ThreadPoolExecutor(lazy.WORKER_COUNT)
        if self.graph:
            with suppress_stderr():  # a process's first interpreter announces its delegate
                self._idle_runners.put(self._create_runner())

    @functools.cached_property
    def lineage(self) -> dict[str, str] | None:
        return json.loads(self._lineage)  # type: ignore[no-any-return]

    def run_graph(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Each output for a batch. A core takes one input at a time, whose tensors stay in its cache."""
        rows = list(self._pool.map(self._run_input, inputs))
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def iterate_outputs(self, inputs: lazy.Images) -> Iterator[list[np.ndarray]]:
        """The scores and the features of each batch, while the next one is read."""
        batches = (inputs[start : start + BATCH_SIZE] for start in range(0, len(inputs), BATCH_SIZE))
        for batch in lazy.prefetch_items(batches) if len(inputs) > BATCH_SIZE else batches:
            yield np.hsplit(self.run_graph(batch)["outputs"], [self.num_classes])

    def _run_input(self, x: np.ndarray) -> dict[str, np.ndarray]:
        try:
            run = self._idle_runners.get_nowait()
        except queue.Empty:
            run = self._create_runner()
        outputs = run(images=np.asarray(x[None], "float32" if self.has_hand_stage else "uint8"))
        self._idle_runners.put(run)
        return dict(outputs)

    def _create_runner(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        (interpreter := Interpreter(model_content=self.graph, num_threads=1)).allocate_tensors()
        return interpreter.get_signature_runner()


def compute_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def get_cache_file(digest: str, has_views: bool) -> Path:
    """`has_views` selects the form whose graph also has the outputs of `compute_capsule_views`."""
    name = f"{digest}-{__version__}-{VERSION}{'-views' * has_views}{SUFFIX}"
    return cache.get_cache_directory() / "compiled" / name


def find_compiled_model(digest: str, needs_views: bool) -> CompiledModel | None:
    """The package's or the cache's form of the `.keras` file with this digest, unless it is damaged."""
    cached = [get_cache_file(digest, has_views) for has_views in sorted({needs_views, True})]
    for file in (TRAINED_DIRECTORY / f"{digest}{SUFFIX}", *cached):
        with (
            contextlib.suppress(*cache.READ_ERRORS, KeyError, zipfile.BadZipFile),
            zipfile.ZipFile(file) as archive,
        ):
            return CompiledModel(archive)
    return None


def write_form(archive: zipfile.ZipFile, model: Any, graph: bytes, costs: dict[str, int]) -> None:
    """For the Keras `model`. `costs` has `multiply_adds` and `wide_multiply_adds`."""
    attributes = {name: getattr(model, name) for name in ATTRIBUTES} | costs
    attributes["preprocessor"] = dataclasses.asdict(model.preprocessor)
    attributes["calibration"] = (calibration := read_calibration(model)) and calibration.get_config()
    archive.writestr("attributes.json", json.dumps(attributes))
    archive.writestr("lineage.json", json.dumps(model.lineage and dict(model.lineage)))
    archive.writestr("model.tflite", graph)


def store_form(content: bytes, file: Path) -> None:
    """Write a cache file, and delete the oldest ones. If that fails, the next run compiles again."""
    with contextlib.suppress(OSError):
        with files.write_atomically(file) as temporary:
            temporary.write_bytes(content)
        for old in sorted(file.parent.glob(f"*{SUFFIX}"), key=lambda x: x.stat().st_mtime)[
            :-MAX_CACHED_FORMS
        ]:
            old.unlink()
