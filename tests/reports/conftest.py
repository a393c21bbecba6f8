import numpy as np
import pandas as pd
import pytest

from caps_keras.reports import comparison
from caps_keras.reports.evaluation import Evaluation
from caps_keras.reports.inside import Inside
from caps_keras.reports.study import VALIDATION, Study
from caps_keras.tasks import SingleLabelTask


@pytest.fixture
def create_inside():
    def create_instance(image, class_names=("cat", "dog"), caption=""):
        images = np.stack([image] * len(class_names))
        return Inside(
            caption=caption,
            class_names=class_names,
            images=images,
            labels=class_names,
            reconstructions=images.astype("float32"),
            offsets=np.linspace(-1, 1, len(images)),
            tweaks={0: images, 1: images},
            couplings=np.eye(5, len(class_names)),
        )

    return create_instance


@pytest.fixture
def create_study():
    def create_instance(runs, class_names=("cat", "dog"), reference=None):
        """`runs` maps (model, seed, fold) to a validation accuracy and a mask of the correct test images."""
        rows, evaluations = [], []
        for (model, seed, fold), (validation, is_correct) in runs.items():
            labels, count = np.arange(len(is_correct)) % 2, len(is_correct)
            scores = 0.1 + 0.8 * np.eye(len(class_names))[np.where(is_correct, labels, 1 - labels)]
            images = np.zeros((count, 4, 4, 1), "uint8")
            evaluations.append(
                Evaluation(scores, labels, SingleLabelTask(class_names), np.arange(count), images)
            )
            rows.append(
                {"model": model, "seed": seed, "fold": fold, VALIDATION: validation, "test_images": count}
                | {f"test_{name}": value for name, value in evaluations[-1].metrics.items()}
                | dict.fromkeys(
                    ["weights", "file_bytes", "training_seconds", "latency_seconds", "has_capsules"], 1
                )
            )
        robustness = pd.DataFrame({"change": ["rotation", "shift"]}).assign(
            model=model, amount=0, accuracy=0.5, images=10
        )
        return Study(pd.DataFrame(rows), evaluations, robustness, reference or rows[0]["model"])

    return create_instance


@pytest.fixture
def render_comparison(create_study, tmp_path):
    def render_page(inside):
        study = create_study({(name, 0, 1): (1, [True] * 4) for name in "ab"})
        report = comparison.write_report(tmp_path, study, ["Yes."], {"a": inside}, {}, inside.caption, [], [])
        return report.read_text(encoding="utf-8")

    return render_page
