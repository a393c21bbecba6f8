"""Record timm's own features of two photos, which the test of the converted weights compares with.

pip install timm && python scripts/record_timm_features.py
"""

from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.datasets import load_sample_image

from baselines import hub

if __name__ == "__main__":
    images = np.stack([load_sample_image(name)[100:324, 200:424] for name in ("china.jpg", "flower.jpg")])
    inputs = torch.tensor((images / 255 - hub.IMAGENET_MEAN) / hub.IMAGENET_STD).float().permute(0, 3, 1, 2)
    # Keras's MobileNetV2 pads a strided convolution at its end only, as timm's does with pad_type="same".
    for name, source, padding in [
        ("mobilenet_v2", hub.MOBILENET_V2, "same"),
        ("efficientnet_b0", hub.EFFICIENTNET_B0, ""),
    ]:
        model = timm.create_model(
            "hf-hub:" + "@".join(source), pretrained=True, num_classes=0, pad_type=padding
        )
        np.save(
            Path(__file__).parents[1] / f"tests/baselines/timm_{name}.npy",
            model.eval()(inputs).detach().numpy(),
        )
