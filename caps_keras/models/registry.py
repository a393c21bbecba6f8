"""The models by name."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras

import baselines
from caps_keras import checks
from caps_keras.models.spec import BaselineSpec, ModelSpec, TrainingDefaults

_SPECS: dict[str, ModelSpec] = {}
# Each is that capsule model's front-end under a plain softmax.
TWINS = {"backbone_softmax": "backbone_capsnet", "lite_softmax": "lite_capsnet"}


def register_model(spec: ModelSpec) -> None:
    _SPECS[spec.name] = spec


def list_models() -> list[str]:
    return sorted(_SPECS)


def list_names() -> list[str]:
    """Of the zoo's models, their softmax twins and the baselines."""
    return [*list_models(), *TWINS, *baselines.list_baselines()]


def get_spec(name: str) -> ModelSpec:
    checks.validate_choice("model", name, list_names())
    if name in _SPECS:
        return _SPECS[name]
    if name in TWINS:
        spec = _SPECS[TWINS[name]]
        return dataclasses.replace(spec, name=name, options={**spec.options, "head": "softmax"})
    backbone, _ = baselines.parse_name(name)
    size, training = baselines.BACKBONES[backbone].size, TrainingDefaults(epoch_range=(10, 20))
    return BaselineSpec(name, baselines.create_baseline, {}, size, 1, backbone, training)


def create_model(name: str, input_shape: Sequence[int], num_classes: int, **options: Any) -> keras.Model:
    """Build a model of the zoo, or a baseline, for images of `input_shape`: (height, width, channels)."""
    spec = get_spec(name)
    if len(input_shape) != 3:
        raise ValueError(f"`input_shape` must be (height, width, channels), not {input_shape}.")
    shape = tuple(checks.validate_integer("input_shape", size) for size in input_shape)
    return spec.create_model(shape, checks.validate_integer("num_classes", num_classes, minimum=2), **options)
