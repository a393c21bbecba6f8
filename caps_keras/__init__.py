"""Capsule networks for Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

from caps_keras import registration
from caps_keras.errors import InputError

if TYPE_CHECKING:
    from caps_keras import datasets, layers, losses, ops
    from caps_keras.inference.model_files import open_model
    from caps_keras.losses import MarginLoss, SpreadLoss
    from caps_keras.models import CapsuleNetwork, create_model, list_models
    from caps_keras.training.callbacks import HardTraining
    from caps_keras.training.muon import ConvolutionMuon
    from caps_keras.workflows.catalogue import describe_models
    from caps_keras.workflows.comparison import compare
    from caps_keras.workflows.evaluation import evaluate
    from caps_keras.workflows.export import export
    from caps_keras.workflows.inspection import inspect
    from caps_keras.workflows.prediction import predict
    from caps_keras.workflows.training import train
    from caps_keras.workflows.visualization import look_inside

__version__ = "0.3.0"
__all__ = [
    "CapsuleNetwork",
    "ConvolutionMuon",
    "HardTraining",
    "InputError",
    "MarginLoss",
    "SpreadLoss",
    "compare",
    "create_model",
    "datasets",
    "describe_models",
    "evaluate",
    "export",
    "inspect",
    "layers",
    "list_models",
    "look_inside",
    "losses",
    "open_model",
    "ops",
    "predict",
    "train",
]
# The module that defines each name. The other names are subpackages.
_MODULES = {
    **dict.fromkeys(("CapsuleNetwork", "create_model", "list_models"), "models"),
    "ConvolutionMuon": "training.muon",
    "HardTraining": "training.callbacks",
    **dict.fromkeys(("MarginLoss", "SpreadLoss"), "losses"),
    "compare": "workflows.comparison",
    "describe_models": "workflows.catalogue",
    "evaluate": "workflows.evaluation",
    "export": "workflows.export",
    "inspect": "workflows.inspection",
    "look_inside": "workflows.visualization",
    "open_model": "inference.model_files",
    "predict": "workflows.prediction",
    "train": "workflows.training",
}
registration.register_with_keras()


def __getattr__(name: str) -> Any:
    """Each name loads on first use, so importing the package loads no backend."""
    if name not in __all__:
        raise AttributeError(f"module 'caps_keras' has no attribute {name!r}")
    module = importlib.import_module(f"caps_keras.{_MODULES.get(name, name)}")
    return getattr(module, name) if name in _MODULES else module


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
