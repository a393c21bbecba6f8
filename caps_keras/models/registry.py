"""The models by name."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras

import baselines
from caps_keras import checks
from caps_keras.models.spec import BaselineSpec, ModelSpec, TrainingDefaults

_SPECS: dict[str, ModelSpec] = {}
# Each is that capsule model's front-end under a plain softmax.
SOFTMAX_VARIANTS = {
    "backbone_softmax": "backbone_capsnet",
    "lite_softmax": "lite_capsnet",
    "hand_softmax": "hand_capsnet",
}
# The head trains on features that are computed once, so images are not augmented, and may be large.
BASELINE_TRAINING = TrainingDefaults(
    small_data_augmentation="none",
    large_data_augmentation="none",
    max_large_batch_side=math.inf,
    epoch_range=(10, 20),
)


def register_model(spec: ModelSpec) -> None:
    _SPECS[spec.name] = spec


def list_models() -> list[str]:
    """The sorted names of the zoo's capsule models that take pixels. `hand_capsnet` takes landmarks.

    Examples:
        >>> "cfc_capsnet" in list_models()
        True
    """
    return sorted(name for name, spec in _SPECS.items() if spec.takes_pixels)


def list_names() -> list[str]:
    """Of the zoo's models, their softmax twins and the baselines."""
    return [*sorted(_SPECS), *SOFTMAX_VARIANTS, *baselines.list_baselines()]


def get_spec(name: str) -> ModelSpec:
    checks.validate_choice("model", name, list_names())
    if name in _SPECS:
        return _SPECS[name]
    if name in SOFTMAX_VARIANTS:
        spec = _SPECS[SOFTMAX_VARIANTS[name]]
        return dataclasses.replace(spec, name=name, options={**spec.options, "head": "softmax"})
    backbone, _ = baselines.parse_name(name)
    size, training = baselines.BACKBONES[backbone].size, BASELINE_TRAINING
    return BaselineSpec(name, baselines.create_baseline, {}, size, 1, backbone, training)


def create_model(name: str, input_shape: Sequence[int], num_classes: int, **options: Any) -> keras.Model:
    """Build an untrained model of the zoo, its softmax variant, or a baseline.

    Args:
        name: One of `list_models()`, `"hand_capsnet"`, a softmax twin such as `"lite_softmax"`, or a
            baseline's name.
        input_shape: The images' (height, width, channels).
        num_classes: The number of scores, at least 2.
        **options: Every model takes `multi_label`, and a baseline also `weights`. The zoo takes these too.

    | Models | Options |
    | --- | --- |
    | All with capsules | `capsule_dim`, `dropout`, `routing`, `routings`, `softmax_over`, `stop_gradients` |
    | Their decoders | `decoder`, `decoder_activation`, `reconstruction_weight` |
    | All of the zoo | `tuned`, and `scaling` except for `backbone_capsnet` |
    | `capsnet`, `cfc_*` | `filters`, `primary_filters`, `kernel_size`, `primary_dim`, `cfc_kernel_size` |
    | `dw_*`, `sc_*` | Those but the last; `primary_kernel_size`, `primary_strides`, `extra_conv`, `pool` |
    | `efficient_capsnet` | `filters`, `primary_dim` |
    | `deepcaps` | `filters`, `capsule_types` |
    | `lite_capsnet` | `filters`, `extra_convs`, `activation`, `max_side`, `skip_connections` |
    | `backbone_capsnet` | `backbone`, `weights`, `fine_tune`, `enlarged_size` |
    | Both of those | `head`, `primary_dim`, `cfc_kernel_size` |
    | `hand_capsnet` | `units`, `primary_dim`, `head`, `rotation`, `stretch`, `jitter` |

    Returns:
        A Keras model from pixels (n, *input_shape) of 0 to 255 to scores (n, num_classes). A hand model takes
        the landmarks (n, 21, 3) that its `preprocessor` finds in pictures of `input_shape`.

    Raises:
        ValueError: If the name or an option is unknown, the images are too small, or the weights do not load.

    Examples:
        >>> create_model("lite_capsnet", (28, 28, 1), 10, filters=4).output_shape
        (None, 10)
    """
    spec = get_spec(name)
    if len(input_shape) != 3:
        raise ValueError(f"`input_shape` must be (height, width, channels), not {input_shape}.")
    shape = tuple(checks.validate_integer("input_shape", size) for size in input_shape)
    return spec.create_model(shape, checks.validate_integer("num_classes", num_classes, minimum=2), **options)
