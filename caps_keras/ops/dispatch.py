"""The choice among the `reference`, `cpu` and `gpu` implementations, and the operations that make it."""

import os
from typing import Protocol

from keras import activations, ops

from caps_keras import checks
from caps_keras.backend import runtime
from caps_keras.backend.runtime import Activation, Pair, Tensor
from caps_keras.ops import cpu, gpu, reference
from caps_keras.ops.capsules import promote_to_float32
from caps_keras.ops.reference.votes import Votes

ENVIRONMENT_VARIABLE = "CAPS_KERAS_IMPLEMENTATION"


class Implementation(Protocol):
    """The functions of each implementation's package. Images are channels-last and unpadded."""

    def conv(self, x: Tensor, kernel: Tensor, strides: Pair, activation: Activation) -> Tensor:
        """`activation` of the convolution, applied in whichever layout that is computed in."""

    def depthwise_conv(self, x: Tensor, kernel: Tensor, strides: Pair) -> Tensor: ...

    def conv_transpose(self, x: Tensor, kernel: Tensor) -> Tensor: ...

    def max_pool(self, x: Tensor, pool_size: Pair) -> Tensor: ...

    def create_votes(self, u: Tensor, kernel: Tensor, mask: Tensor = None) -> Votes: ...

    def dynamic_routing(
        self, u: Tensor, kernel: Tensor, routings: int, softmax_over: str, stop_gradients: bool
    ) -> Tensor: ...


IMPLEMENTATIONS: dict[str, Implementation] = {"reference": reference, "cpu": cpu, "gpu": gpu}


def select_implementation(tuned: bool = True) -> str:
    """The name of the implementation to use: the one in `CAPS_KERAS_IMPLEMENTATION`, or else the device's.

    `tuned=False`, and a device that has no implementation of its own, get `"reference"`.
    """
    if forced := os.environ.get(ENVIRONMENT_VARIABLE):
        checks.validate_choice(ENVIRONMENT_VARIABLE, forced, IMPLEMENTATIONS)
    name = forced or runtime.get_device_type()
    return name if tuned and name in IMPLEMENTATIONS else "reference"


def get_implementation(tuned: bool = True) -> Implementation:
    return IMPLEMENTATIONS[select_implementation(tuned)]


def conv(
    x: Tensor, kernel: Tensor, strides: Pair = (1, 1), activation: Activation = activations.linear
) -> Tensor:
    """`keras.ops.conv` without padding, on the device's fastest formulation.

    Args:
        x: (n, height, width, channels).
        kernel: (rows, columns, channels, filters).
        strides: (rows, columns).
        activation: An elementwise function of the result.

    Examples:
        >>> tuple(conv(ops.ones((2, 6, 6, 3)), ops.ones((3, 3, 3, 8))).shape)
        (2, 4, 4, 8)
    """
    x, kernel = ops.convert_to_tensor(x), ops.convert_to_tensor(kernel)
    return get_implementation().conv(x, kernel, (strides[0], strides[1]), activation)


def depthwise_conv(x: Tensor, kernel: Tensor, strides: Pair = (1, 1)) -> Tensor:
    """`keras.ops.depthwise_conv` without padding.

    Args:
        x: (n, height, width, channels).
        kernel: (rows, columns, channels, 1).
        strides: (rows, columns).

    Examples:
        >>> tuple(depthwise_conv(ops.ones((2, 6, 6, 3)), ops.ones((3, 3, 3, 1))).shape)
        (2, 4, 4, 3)
    """
    x, kernel = ops.convert_to_tensor(x), ops.convert_to_tensor(kernel)
    return get_implementation().depthwise_conv(x, kernel, (strides[0], strides[1]))


def conv_transpose(x: Tensor, kernel: Tensor) -> Tensor:
    """`keras.ops.conv_transpose` at stride 1, without padding.

    Args:
        x: (n, height, width, channels).
        kernel: (rows, columns, filters, channels).

    Examples:
        >>> tuple(conv_transpose(ops.ones((2, 4, 4, 3)), ops.ones((3, 3, 8, 3))).shape)
        (2, 6, 6, 8)
    """
    return get_implementation().conv_transpose(x, kernel)


def dynamic_routing(
    u: Tensor,
    kernel: Tensor,
    routings: int = 3,
    softmax_over: str = "outputs",
    stop_gradients: bool = False,
    tuned: bool = True,
) -> Tensor:
    """Route input capsules to output capsules (n, outputs, output_dim). `CapsuleLayer` has the other options.

    Args:
        u: (n, inputs, input_dim).
        kernel: (inputs, outputs, input_dim, output_dim).

    Examples:
        >>> tuple(dynamic_routing(ops.ones((2, 6, 4)), ops.ones((6, 3, 4, 8))).shape)
        (2, 3, 8)
    """
    u, kernel = promote_to_float32(u), promote_to_float32(kernel)
    return get_implementation(tuned).dynamic_routing(u, kernel, routings, softmax_over, stop_gradients)
