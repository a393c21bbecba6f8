"""The layers of DeepCaps (Rajasegaran and others, "DeepCaps: Going Deeper with Capsule Networks", 2019)."""

import functools
import math
from typing import Any

import keras
from keras import ops

from caps_keras import checks
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.convolution import FastConv2D
from caps_keras.ops.capsules import promote_to_float32, squash
from caps_keras.ops.reference.routing import route_votes
from caps_keras.ops.reference.votes import Votes
from caps_keras.ops.windows import pad_same, unfold_windows

WINDOW = (3, 3)
# Squashing squares a short vector's length, so with less variance the lengths fall to 0 within a few layers.
KERNEL_VARIANCE_SCALE = 10


class _GridVotes(Votes):
    """Each type votes for every capsule of the grid. `u` has its windows, and `kernel` serves all types."""

    @functools.cached_property
    def table(self) -> Tensor:
        _, positions, types, _ = self.u.shape
        table = ops.swapaxes(ops.matmul(self.u, ops.reshape(self.kernel, (self.kernel.shape[0], -1))), 1, 2)
        table = ops.reshape(table, (-1, types, positions * self.kernel.shape[1], self.kernel.shape[2]))
        return ops.swapaxes(table, 1, 2)


@keras.saving.register_keras_serializable("caps_keras")
class CapsuleCell(keras.layers.Layer):
    """A strided capsule convolution, then two more in series and one that skips them.

    A capsule convolution without routing is a 3x3 convolution whose output capsules are squashed.
    Maps (batch, height, width, channels) to half the size, with `num_capsules` x `capsule_dim` channels.
    """

    CONVOLUTION_COUNT = 4

    def __init__(self, num_capsules: int, capsule_dim: int, tuned: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_capsules, self.capsule_dim, self.tuned = num_capsules, capsule_dim, tuned
        shared = {
            "use_bias": False,
            "data_format": "channels_last",
            "tuned": tuned,
            "dtype": self.dtype_policy,
        }
        self.convolutions = [
            FastConv2D(
                num_capsules * capsule_dim,
                WINDOW,
                strides=1 if index else 2,
                padding="same",
                kernel_initializer=keras.initializers.VarianceScaling(KERNEL_VARIANCE_SCALE),
                **shared,
            )
            for index in range(self.CONVOLUTION_COUNT)
        ]

    def build(self, input_shape: Shape) -> None:
        for convolution in self.convolutions:
            convolution.build(input_shape)
            input_shape = convolution.compute_output_shape(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        x = self._convolve_capsules(0, inputs)
        return self._convolve_capsules(2, self._convolve_capsules(1, x)) + self._compute_skip_connection(x)

    def _convolve_capsules(self, index: int, x: Tensor) -> Tensor:
        y = self.convolutions[index](x)
        return ops.cast(ops.reshape(squash(ops.reshape(y, (-1, self.capsule_dim))), ops.shape(y)), y.dtype)

    def _compute_skip_connection(self, x: Tensor) -> Tensor:
        return self._convolve_capsules(3, x)

    def count_multiply_adds(self) -> int:
        positions = math.prod(self.convolutions[0].compute_output_shape(self.input.shape)[1:3])
        return int(positions * sum(layer.count_params() for layer in self.convolutions))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(self.convolutions[0].compute_output_shape(input_shape))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **{key: getattr(self, key) for key in ("num_capsules", "capsule_dim", "tuned")},
        }


@keras.saving.register_keras_serializable("caps_keras")
class RoutedCapsuleCell(CapsuleCell):
    """The last cell, whose skip connection is the paper's routing by 3-D convolution (algorithm 1).

    Returns its output capsules and then its input capsules, as (batch, capsules, capsule_dim).
    """

    CONVOLUTION_COUNT = 3

    def __init__(self, *args: Any, routings: int = 3, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.routings = checks.validate_integer("routings", routings)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        fan_in = math.prod(WINDOW) * self.capsule_dim
        initializer = keras.initializers.RandomNormal(stddev=math.sqrt(2 / fan_in))
        shape = (fan_in, self.num_capsules, self.capsule_dim)
        self.kernel = self.add_weight(shape, initializer, autocast=False, name="kernel")

    def call(self, inputs: Tensor) -> Tensor:
        grids = super().call(inputs), inputs
        return ops.concatenate(
            [
                ops.reshape(x, (-1, math.prod(x.shape[1:]) // self.capsule_dim, self.capsule_dim))
                for x in grids
            ],
            1,
        )

    def _compute_skip_connection(self, x: Tensor) -> Tensor:
        positions, tap_count = math.prod(x.shape[1:3]), math.prod(WINDOW)
        windows = unfold_windows(pad_same(promote_to_float32(x), WINDOW, (1, 1)), WINDOW)
        windows = ops.swapaxes(
            ops.reshape(windows, (-1, tap_count, self.num_capsules, self.capsule_dim)), 1, 2
        )
        windows = ops.reshape(windows, (-1, positions, self.num_capsules, tap_count * self.capsule_dim))
        # The gain undoes the mean over positions: here they index the outputs.
        capsules, _ = route_votes(
            _GridVotes(windows, self.kernel), self.routings, "outputs", False, positions
        )
        return ops.cast(ops.reshape(capsules, ops.shape(x)), x.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        value_count = math.prod(super().compute_output_shape(input_shape)[1:]) + math.prod(input_shape[1:])
        return (input_shape[0], value_count // self.capsule_dim, self.capsule_dim)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "routings": self.routings}
