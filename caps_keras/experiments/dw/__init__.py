"""Phong and Ribeiro, "An Improvement for Capsule Networks Using Depthwise Separable Convolution"."""

import lazy_loader

# The reports import pandas and matplotlib, which listing the experiments does not need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
