"""The feature map that Grad-CAM is computed on.

It is the last activation before the last downsampling. Each position of the coarsest map sees most of the
image, so that map tells little about where the class is.
"""

import contextlib
from collections.abc import Callable, Sequence

import keras

from caps_keras.backend.runtime import Tensor

type Split = tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]


def list_finer_activations(
    layers: Sequence[keras.Layer], outputs: Sequence[Tensor], last_map: Tensor
) -> list[int]:
    """The indices of the layers that activate a larger map than `last_map`, the last first."""
    linear = keras.activations.linear
    return [
        index
        for index, (layer, output) in enumerate(zip(layers, outputs, strict=True))
        if (isinstance(layer, keras.layers.ReLU) or getattr(layer, "activation", linear) is not linear)
        and len(getattr(output, "shape", ())) == 4
        and (output.shape[1] or 0) > (last_map.shape[1] or 0)
    ][::-1]


def split_model(model: keras.Layer) -> Split:
    """The parts of a functional or sequential model before and after the map.

    For any other layer, or if connections skip every map, they are the identity and `model`.
    """
    layers = [x for x in getattr(model, "layers", []) if hasattr(x, "output") and hasattr(model, "outputs")]
    if layers and (
        maps := [x for x in (*(x.input for x in layers), *model.outputs) if len(getattr(x, "shape", ())) == 4]
    ):
        outputs = [layer.output for layer in layers]
        for features in (
            *(outputs[n] for n in list_finer_activations(layers, outputs, maps[-1])),
            *maps[::-1],
        ):
            with contextlib.suppress(ValueError):
                return keras.Function(model.inputs[0], features), keras.Function(features, model.outputs[0])
    return lambda x: x, model
