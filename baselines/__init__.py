"""Transfer-learning baselines: a frozen ImageNet backbone under an MLP or an LSTM head."""

import lazy_loader

import caps_keras  # noqa: F401  # which registers the classes of both packages with Keras

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
