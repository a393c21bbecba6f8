"""EfficientNet-B0 (Tan and Le 2019) for timm's weights.

Keras's own pads its strided convolutions differently. The layers have timm's names, with hyphens
for the dots, which PyTorch does not allow.
"""

from collections.abc import Sequence

import keras
from keras import layers

from baselines import hub
from caps_keras.backend.runtime import Tensor

# Each stage's block count, kernel size, first stride and filters.
STAGES = (
    (1, 3, 1, 16),
    (2, 3, 2, 24),
    (2, 5, 2, 40),
    (3, 3, 2, 80),
    (3, 5, 1, 112),
    (4, 5, 2, 192),
    (1, 3, 1, 320),
)
EXPANSION, SQUEEZE_RATIO = 6, 4


def build_network(
    input_shape: Sequence[int], weights: str | None, pooling: str | None, include_top: bool = False
) -> keras.Model:
    """Takes the arguments of `keras.applications`. It never has a top, and `weights` is a file."""
    x = _convolve(images := keras.Input(input_shape), "conv_stem", "bn1", 32, 3, 2)
    for stage, (count, size, stride, filters) in enumerate(STAGES):
        for block in range(count):
            y = _apply_block(x, f"blocks-{stage}-{block}", stage > 0, size, 1 if block else stride, filters)
            x = layers.Add()([x, y]) if block else y
    x = _convolve(x, "conv_head", "bn2", 1280)
    model = keras.Model(images, layers.GlobalAveragePooling2D()(x) if pooling else x, name="efficientnet_b0")
    if weights:
        model.load_weights(weights)
    return model


def _apply_block(x: Tensor, name: str, expands: bool, size: int, stride: int, filters: int) -> Tensor:
    """An inverted bottleneck with squeeze-and-excitation."""
    channels = x.shape[-1]
    if expands:
        x = _convolve(x, f"{name}-conv_pw", f"{name}-bn1", EXPANSION * channels)
    x = _convolve(x, f"{name}-conv_dw", f"{name}-bn{1 + expands}", None, size, stride)
    gates = layers.GlobalAveragePooling2D(keepdims=True)(x)
    gates = layers.Dense(channels // SQUEEZE_RATIO, "silu", name=f"{name}-se-conv_reduce")(gates)
    x = layers.Multiply()([x, layers.Dense(x.shape[-1], "sigmoid", name=f"{name}-se-conv_expand")(gates)])
    projection = "conv_pwl" if expands else "conv_pw"
    return _convolve(x, f"{name}-{projection}", f"{name}-bn{2 + expands}", filters, is_linear=True)


def _convolve(
    x: Tensor,
    name: str,
    norm_name: str,
    filters: int | None,
    size: int = 1,
    stride: int = 1,
    is_linear: bool = False,
) -> Tensor:
    """A convolution, which is depthwise without `filters`, its normalisation and its activation."""
    x = layers.ZeroPadding2D(size // 2)(x) if stride > 1 else x
    options = {
        "strides": stride,
        "padding": "valid" if stride > 1 else "same",
        "use_bias": False,
        "name": name,
    }
    x = (layers.Conv2D(filters, size, **options) if filters else layers.DepthwiseConv2D(size, **options))(x)
    x = layers.BatchNormalization(epsilon=hub.TORCH_EPSILON, name=norm_name)(x)
    return x if is_linear else layers.Activation("silu")(x)
