import numpy as np
import pandas as pd
import pytest

from caps_keras.reports import comparison
from caps_keras.reports.inside import Inside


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
def render_comparison():
    def render_page(inside):
        counts = dict.fromkeys(["test_images", "weights", "file_bytes", "training_seconds"], 10)
        fractions = dict.fromkeys(["test_accuracy", "test_balanced_accuracy", "latency_seconds"], 0.5)
        results = pd.DataFrame([{"model": "capsnet", **counts, **fractions}])
        robustness = pd.DataFrame({"change": ["rotation", "shift"]})
        robustness = robustness.assign(model="capsnet", amount=0, accuracy=0.5, images=10)
        return comparison.render_page(
            results, robustness, ["Yes."], {"capsnet": inside}, {}, inside.caption, [], []
        )

    return render_page
