"""Train the shipped model `asl_alphabet` on the four sets whose licences allow it.

    python scripts/train_asl_alphabet.py DIRECTORY

docs/signs.md says what DIRECTORY holds. A first model, without four of the signers, gives the calibration.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from caps_keras.cli.process import prepare_process

CALIBRATION_SIGNERS = ["P9", "P10", "User3", "User4"]


def main(directory):
    prepare_process()
    from caps_keras.experiments.signers import data, study
    from caps_keras.inference.calibration import Calibration
    from caps_keras.inference.model_files import find_model_file
    from caps_keras.models import get_spec
    from caps_keras.progress import create_console
    from caps_keras.training.config.model_setup import ModelSetup
    from caps_keras.training.config.run_config import RunConfig, Split
    from caps_keras.training.runner import RunContext, execute_run
    from caps_keras.training.storage.run_directory import RunDirectory

    signs = data.load_signs(Path(directory), data.TRAINING_SETS).select_letters(data.STATIC_LETTERS)
    setup = ModelSetup(get_spec("hand_capsnet"), signs.to_data(), landmarks=signs.landmarks)
    recipe, calibrations = study.HAND_RECIPE, []
    for held_out in (CALIBRATION_SIGNERS, []):
        is_held = signs.rows.signer.isin(held_out)
        train = np.tile(signs.sample_training_rows(~is_held), study.HAND_REPEATS)
        with tempfile.TemporaryDirectory() as temporary:
            split, run = Split(train, np.flatnonzero(is_held), "validation"), RunDirectory(Path(temporary))
            config = RunConfig(setup, split, recipe, 0, run, "asl_alphabet", save_model=False)
            model = execute_run(config, RunContext(create_console()), calibrations).model
        calibrations = [Calibration.from_config(model.calibration)]
    model.save(find_model_file("asl_alphabet"))


if __name__ == "__main__":
    main(*sys.argv[1:])
