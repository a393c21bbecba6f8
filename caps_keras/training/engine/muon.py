"""An optimiser that trains small convolutional networks in fewer epochs than Adam."""

import math
from typing import Any

import keras
from keras import ops

from caps_keras.backend.keras_internals import get_variable_index
from caps_keras.backend.runtime import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 4
# The root mean square of a kernel's step, as a share of the learning rate.
STEP_SIZE = 0.2


@keras.saving.register_keras_serializable("caps_keras")
class ConvolutionMuon(keras.optimizers.Adam):
    """Muon for the kernels of convolutions, and Adam for all other weights.

    `keras.optimizers.Muon` leaves convolutions to Adam.

    It takes the arguments of `keras.optimizers.Adam`.

    Examples:
        `model.compile(ConvolutionMuon(0.01, weight_decay=0.01))`

    Reference: Jordan and others, "Muon: An optimizer for hidden layers in neural networks", 2024.
    """

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self.kernel_momentums = [
            self.add_variable_from_reference(variable, "kernel_momentum")
            if _is_convolution_kernel(variable)
            else None
            for variable in variables
        ]
        # Version 0.2.1 selected by path, so its files can hold momentums for other variables.
        self._indices_by_path = [
            n for n, v in enumerate(variables) if _has_kernel_shape(v) and "capsules" not in v.path
        ]

    def load_own_variables(self, store: Any) -> None:
        momentums = {n: x for n, x in enumerate(getattr(self, "kernel_momentums", ())) if x is not None}
        values = [store[str(n)] for n in range(len(store.keys()))]
        adam_count = len(self.variables) - len(momentums)
        if self.built and [x.shape for x in values[adam_count:]] != [x.shape for x in momentums.values()]:
            stored = dict(zip(self._indices_by_path, values[adam_count:], strict=False))
            values[adam_count:] = [stored.get(n, x.numpy()) for n, x in momentums.items()]
        super().load_own_variables({str(n): x for n, x in enumerate(values)})

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        momentum = self.kernel_momentums[get_variable_index(self, variable)]
        if momentum is None:
            super().update_step(gradient, variable, learning_rate)
            return
        velocity = MOMENTUM * momentum + gradient
        self.assign(momentum, velocity)
        step = orthogonalize_matrix(ops.reshape(gradient + MOMENTUM * velocity, (-1, variable.shape[-1])))
        size = learning_rate * STEP_SIZE * math.sqrt(max(step.shape))
        self.assign_sub(variable, size * ops.reshape(step, variable.shape))


def _is_convolution_kernel(variable: keras.Variable) -> bool:
    """Whether this is the kernel of a convolution that mixes channels."""
    return _has_kernel_shape(variable) and not getattr(variable, "is_vote_kernel", False)


def _has_kernel_shape(variable: keras.Variable) -> bool:
    return len(variable.shape) == 4 and bool(variable.shape[-1] > 1)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values brought near 1."""
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(orthogonalize_matrix(ops.transpose(matrix)))
    a, b, c = NEWTON_SCHULZ
    x = matrix * ops.rsqrt(ops.sum(ops.square(matrix)) + 1e-20)
    # Each iteration multiplies x by a polynomial of its Gram matrix, so the small matrices alone can do them.
    gram = ops.matmul(ops.transpose(x), x)
    identity = product = ops.eye(x.shape[1], dtype=x.dtype)
    for _ in range(ITERATIONS):
        factor = a * identity + b * gram + c * ops.matmul(gram, gram)
        product, gram = ops.matmul(product, factor), ops.matmul(factor, ops.matmul(gram, factor))
    return ops.matmul(x, product)
