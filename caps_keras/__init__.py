"""Capsule networks for Keras 3. Each name in `__init__.pyi` loads on first use, so this loads no backend."""

import lazy_loader

from caps_keras import registration

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
registration.register_with_keras()
