"""What a capsule head and its routing add to a modern front-end."""

import lazy_loader

# The reports import pandas and matplotlib, which listing the experiments does not need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
