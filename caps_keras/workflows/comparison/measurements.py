"""What `compare` measures on each finished run."""

import functools
import timeit
from typing import Any

import pandas as pd

from caps_keras.inference.robustness import measure_robustness
from caps_keras.models import cost
from caps_keras.reports.evaluation import Evaluation
from caps_keras.reports.inside import Inside
from caps_keras.reports.study import Study
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.storage.run_directory import BALANCED_ACCURACY, find_saved_epoch
from caps_keras.workflows.comparison.variants import Variant
from caps_keras.workflows.job import TrainedRun
from caps_keras.workflows.visualization import compute_inside


class Measurements:
    """`results`, `evaluations` and `robustness` are as in `Study`. `insides` has a variant of each model."""

    def __init__(self) -> None:
        self.results: list[dict[str, Any]] = []
        self.evaluations: list[Evaluation] = []
        self.robustness: list[dict[str, Any]] = []
        self.insides: dict[str, Inside] = {}
        self._latency: dict[str, float] = {}
        self._drawn_models: set[str] = set()

    def add_run(
        self, variant: Variant, fold: int, config: RunConfig, run: TrainedRun, extraction_seconds: float
    ) -> None:
        name, test = variant.name, run.evaluation
        tags = {"model": name, "seed": config.seed, "fold": fold}
        if name not in self._latency:
            convert_image = functools.partial(run.model.preprocessor.convert_image, test.images[:1][0])
            # Which includes a hand model's search for the hand.
            self._latency[name] = cost.measure_latency(run.model) + min(
                timeit.repeat(convert_image, number=1)
            )
        if getattr(run.model, "decoder", None) and variant.base_name not in self._drawn_models:
            self._drawn_models.add(variant.base_name)
            self.insides[name] = compute_inside(run.model, test.images, test.labels, test.task)
        self.evaluations.append(test)
        self.robustness += [tags | row for row in measure_robustness(run.model, test.images, test.labels)]
        self.results.append(
            {
                **tags,
                **{f"test_{metric}": value for metric, value in test.metrics.items()},
                "test_chance_accuracy": test.chance_accuracy,
                "test_images": len(test.labels),
                BALANCED_ACCURACY: find_saved_epoch(config.directory.read_history())[BALANCED_ACCURACY],
                "has_capsules": config.setup.has_capsules,
                **config.setup.sizes._asdict(),
                "file_bytes": config.directory.model_file.stat().st_size,
                "latency_seconds": self._latency[name],
                "training_seconds": run.history.seconds.sum() + extraction_seconds,
            }
        )

    def create_study(self, reference: str) -> Study:
        return Study(pd.DataFrame(self.results), self.evaluations, pd.DataFrame(self.robustness), reference)
