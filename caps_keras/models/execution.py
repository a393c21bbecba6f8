"""How a model's graph is scheduled: whether XLA compiles it, and how many images run at a time."""

from collections.abc import Callable, Sequence

import keras

from caps_keras.backend import runtime
from caps_keras.backend.runtime import Tensor
from caps_keras.layers import BackboneFeatures, CapsuleLayer, FastSeparableConv2D
from caps_keras.layers.scaling import PixelRange, PixelScaling
from caps_keras.models.cost import count_multiply_adds
from caps_keras.ops import loops
from caps_keras.ops.dispatch import select_implementation

_CONVOLUTIONS = (
    keras.layers.Conv2D,
    keras.layers.Conv2DTranspose,
    keras.layers.DepthwiseConv2D,
    keras.layers.SeparableConv2D,
)
# Routing that is worth compiling has this many weights, and this share of the model's arithmetic.
HEAVY_ROUTING_WEIGHTS, HEAVY_ROUTING_SHARE = 1_000_000, 0.008
IMAGES_IN_CACHE = 16


def should_jit_compile(model: keras.Model) -> bool:
    """Whether to compile `model` with XLA, which Keras by itself leaves off for TensorFlow on a CPU."""
    if not runtime.can_jit_compile(model):
        return False
    on_cpu = select_implementation() != "gpu" and runtime.get_device_type() == "cpu"
    if keras.backend.backend() != "tensorflow" or not on_cpu:
        return True
    return not any(map(_has_stock_convolution, model.layers)) and _has_heavy_routing(model)


def _has_heavy_routing(model: keras.Model) -> bool:
    """XLA fuses routing's elementwise work. The rest is as fast without it, in less memory."""
    routing = [layer for layer in model.layers if isinstance(layer, CapsuleLayer)]
    large = sum(layer.count_params() for layer in routing) >= HEAVY_ROUTING_WEIGHTS
    return large and sum(map(count_multiply_adds, routing)) >= HEAVY_ROUTING_SHARE * count_multiply_adds(
        model
    )


def _has_stock_convolution(layer: keras.layers.Layer) -> bool:
    """Whether `layer` may hold a stock convolution, which is slow under XLA."""
    if hasattr(layer, "is_tuned_for"):
        return not layer.is_tuned_for(layer.input.shape)
    may_convolve = isinstance(layer, (*_CONVOLUTIONS, BackboneFeatures, keras.Model))
    return may_convolve or not getattr(layer, "tuned", True)


class LayerGraph:
    """The functional graph of a chain of layers, of which any segment can be evaluated.

    `tensors[n]` is the symbolic input of `layers[n]`, and `tensors[-1]` the output.
    """

    def __init__(self, inputs: keras.KerasTensor, layers: Sequence[keras.layers.Layer]) -> None:
        self.layers, self.tensors = layers, [inputs]
        for layer in layers:
            self.tensors.append(layer(self.tensors[-1]))
        self._segments: dict[tuple[int, int], keras.Function] = {}

    def evaluate(self, x: Tensor, start: int, stop: int, training: bool | None) -> Tensor:
        """`tensors[stop]`, given that `tensors[start]` is `x`."""
        start, stop = (index % len(self.tensors) for index in (start, stop))
        chunked_count = self._count_cache_bound_layers() if select_implementation() == "cpu" else 0
        boundary = chunked_count if start < chunked_count <= stop else start
        leading = self._get_segment(start, boundary)
        if boundary > start and not runtime.has_xla() and isinstance(x.shape[0], int):
            offsets = range(0, x.shape[0], IMAGES_IN_CACHE)
            x = keras.ops.concatenate([leading(x[n : n + IMAGES_IN_CACHE]) for n in offsets])
        elif boundary > start and training is False and runtime.is_under_xla():
            x = loops.map_images(lambda image: leading(image[None])[0], x)
        else:
            x = leading(x)
        return self._get_segment(boundary, stop)(x)

    def _get_segment(self, start: int, stop: int) -> Callable[[Tensor], Tensor]:
        if start < stop and (start, stop) not in self._segments:
            self._segments[start, stop] = keras.Function(self.tensors[start], self.tensors[stop])
        return self._segments.get((start, stop), lambda x: x)  # type: ignore[no-any-return]

    def _count_cache_bound_layers(self) -> int:
        """The leading layers that are faster on a few images at a time, if they treat each image alone.

        A separable second convolution does little work on the large feature map before it, which is best kept
        in the cache. Any other needs the whole batch for its Winograd tiles, but PyTorch still gains on the
        first, whose bias and activation would each allocate memory.
        """
        indices = [n for n, layer in enumerate(self.layers) if isinstance(layer, _CONVOLUTIONS)]
        separable = len(indices) > 1 and isinstance(self.layers[indices[1]], FastSeparableConv2D)
        if not indices or (runtime.has_xla() and not separable):
            return 0
        leading = self.layers[: indices[1 if separable else 0] + 1]
        per_image = (*_CONVOLUTIONS, PixelRange, PixelScaling, keras.layers.Cropping2D)
        independent = all(
            isinstance(layer, per_image) and not layer.activity_regularizer for layer in leading
        )
        return len(leading) if independent and not any(map(_has_stock_convolution, leading)) else 0
