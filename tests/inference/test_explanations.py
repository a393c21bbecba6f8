"""Grad-CAM and the coupling map, for each kind of model."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import create_narrow_model, draw_pixels
from PIL import Image

import caps_keras
from caps_keras.inference.model_files import list_examples


def test_grad_cam_finds_the_region_of_a_users_models_class():
    """Class n responds to channel n."""
    convolution = keras.layers.Conv2D(
        2, 1, kernel_initializer=keras.initializers.Constant(np.eye(3, 2).tolist())
    )
    layers = [convolution, keras.layers.AveragePooling2D(4), keras.layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((8, 12, 3)), *layers, keras.layers.Softmax()])
    images = np.zeros((2, 8, 12, 3), "uint8")
    images[:, :4, :4, 0], images[:, 4:, 8:, 1] = np.array([[255, 9], [9, 255]])[..., None, None]
    first, second = caps_keras.explain(model, images)
    assert (first.label, second.label, first.couplings) == ("0", "1", None)
    np.testing.assert_allclose(
        [first.grad_cam, second.grad_cam], np.eye(6)[[0, 5]].reshape(2, 2, 3), atol=1e-6
    )


@pytest.mark.parametrize("name", ["cfc_capsnet", "backbone_capsnet", "mobilenet_v2_mlp"])
def test_each_kind_of_model_has_maps(name, tiny_backbone):
    if name == "mobilenet_v2_mlp":
        model = caps_keras.create_model(name, (28, 28, 1), 3, weights=tiny_backbone)
    else:
        model = create_narrow_model(name, classes=3, decoder=None)
    explanations = caps_keras.explain(model, draw_pixels(4, 28, 28))
    assert max(x.grad_cam.max() for x in explanations) == 1 and min(explanations[0].grad_cam.shape) > 1
    assert explanations[0].draw().size == (224 * (3 if model.has_capsules else 2), 224)


@pytest.mark.one_backend
@pytest.mark.parametrize("name", ["sign_digits", "asl_alphabet"])
def test_the_command_draws_a_picture_for_each_photo(name, run_command, hand_networks):
    photos = list_examples(name)[:2]
    Path("list.csv").write_text(run_command("explain", name, *photos, "--out=maps").stdout)
    table = pd.read_csv("list.csv", dtype=str)
    assert table.label.tolist() == [photo.stem[-1] for photo in photos]
    for file in table.picture:
        assert len({panel.tobytes() for panel in np.hsplit(np.asarray(Image.open(file)), 3)}) == 3
