"""Training on all of a project's examples, quickly. The user tests the result on the camera."""

import dataclasses
import math
import tempfile
from typing import NamedTuple

import keras
import numpy as np

from caps_keras.app.project import Project
from caps_keras.datasets import Partition
from caps_keras.errors import InputError
from caps_keras.inference.calibration import Calibration
from caps_keras.progress import create_console
from caps_keras.training import planning
from caps_keras.training.runner import RunContext, execute_run
from caps_keras.training.storage.run_directory import RunDirectory


class Kind(NamedTuple):
    """Nothing is held out to calibrate on, so the temperature and the limit of `is_known` are fixed."""

    model: str
    image_budget: int
    temperature: float
    max_distance: float


KINDS = {"hand": Kind("hand_capsnet", 5_000, 0.5, 0.03), "image": Kind("mobilenet_v2_mlp", 3_000, 1, 0.35)}


def teach_model(project: Project, kind_name: str) -> tuple[keras.Model, str]:
    """The model, which is also saved in the project, and a sentence on any examples without a hand."""
    kind, examples = KINDS[kind_name], project.list_examples()
    if len(examples) < 2 or not all(examples.values()):
        raise InputError("Training needs at least two classes, and an example of each.")
    project.write_groups()
    with tempfile.TemporaryDirectory() as temporary:
        request = planning.parse_request(
            project.directory, temporary, {"epochs": 1, "batch_size": 32, "resize": "pad"}
        )
        setup = planning.create_setup(request, kind.model, request.directory)
        partition = Partition(np.full(len(setup.data), "train"), ())
        config = planning.create_run_config(request, setup, partition, request.directory, kind.model)
        # One long epoch saves the checkpoints and the calls of `fit`.
        train = np.tile(config.split.train, math.ceil(kind.image_budget / len(config.split.train)))
        config = dataclasses.replace(config, split=config.split._replace(train=train), save_model=False)
        calibration = Calibration(kind.temperature, kind.max_distance, np.empty(0), 0)
        result = execute_run(config, RunContext(create_console(quiet=True)), [calibration])
    assert result
    RunDirectory(project.directory).save_model(result.model, project.model_file)
    return result.model, setup.describe_missing_hands().partition(". They")[0].strip()
