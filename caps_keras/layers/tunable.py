"""The switch that the `Fast` layers share."""

from typing import Any

import keras


class TunableMixin(keras.layers.Layer):
    """A mixin for a stock layer with a faster path, which `tuned=False` turns off."""

    def __init__(self, *args: Any, tuned: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.tuned = tuned

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "tuned": self.tuned}
