"""The fully connected capsule layer."""

import dataclasses
import math
from typing import Any, Self

import keras
from keras import ops

from caps_keras import checks
from caps_keras.backend.keras_internals import restore_recurrent_masks
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.errors import InputError
from caps_keras.layers.routing import RoutingConfig, Votes
from caps_keras.ops import dispatch
from caps_keras.ops.capsules import promote_to_float32


class RoutedLayer(keras.layers.Layer):
    """A layer with a routing algorithm and the kernel of its votes. `CapsuleLayer` has the arguments."""

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        routings: int = 3,
        softmax_over: str = "outputs",
        stop_gradients: bool = False,
        kernel_initializer: Any = None,
        tuned: bool = True,
        routing: str = "dynamic",
        share_weights: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.num_capsules = checks.validate_integer("num_capsules", num_capsules)
        self.capsule_dim = checks.validate_integer("capsule_dim", capsule_dim)
        self.routings = checks.validate_integer("routings", routings)
        config = RoutingConfig(routing, self.routings, softmax_over, stop_gradients)
        self.algorithm = config.create_algorithm(share_weights, tuned)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.share_weights, self.tuned = share_weights, tuned

    def _build_weights(self, type_count: int, input_dim: int) -> None:
        shape = (type_count, self.num_capsules, input_dim, self.capsule_dim)
        checks.validate_weight_count(
            f"Routing {type_count:,} capsules to {self.num_capsules:,}",
            shape,
            "Use smaller images, fewer filters, pooling, or cfc_capsnet, which has far fewer capsules.",
        )

        def add_weight(shape: Shape, initializer: Any, name: str) -> keras.Variable:
            return self.add_weight(shape, initializer, autocast=False, name=name)

        self.kernel = add_weight(shape, self.kernel_initializer or self.algorithm.initialize_kernel, "kernel")
        self.kernel.is_vote_kernel = True  # it has the rank of a convolution's, so optimisers need to be told
        self.algorithm.build(shape, add_weight)

    def _create_votes(self, u: Tensor, mask: Tensor = None) -> Votes:
        return dispatch.get_implementation(self.tuned).create_votes(promote_to_float32(u), self.kernel, mask)

    def _count_routing_multiply_adds(self, position_count: int) -> int:
        types, outputs, input_dim, capsule_dim = self.kernel.shape
        return int(position_count * types * outputs * capsule_dim * (input_dim + self.algorithm.count_sums()))

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), self.variable_dtype)

    def get_config(self) -> dict[str, Any]:
        initializer = self.kernel_initializer
        return {
            **super().get_config(),
            "num_capsules": self.num_capsules,
            "capsule_dim": self.capsule_dim,
            **dataclasses.asdict(self.algorithm.config),
            "kernel_initializer": initializer and keras.initializers.serialize(initializer),
            "tuned": self.tuned,
            "routing_revision": self.algorithm.revision,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layer = cls(**{key: value for key, value in config.items() if key != "routing_revision"})
        layer.algorithm.revision = config.get("routing_revision", 1)
        return layer


@keras.saving.register_keras_serializable("caps_keras")
class CapsuleLayer(RoutedLayer):
    """Capsules that receive votes from all input capsules, by routing.

    Maps (batch, inputs, input_dim) to (batch, num_capsules, capsule_dim). It computes and returns
    float32 under mixed precision too. `kernel` is (inputs, num_capsules, input_dim, capsule_dim).
    Inputs that a Keras mask marks as padding have no effect.

    Args:
        num_capsules: How many capsules to output.
        capsule_dim: The size of each.
        routings: The iterations of `"dynamic"`, `"em"` and `"inverted_attention"` routing.
        softmax_over: `"outputs"`, as published: each input's couplings sum to 1. With `"inputs"`,
            each output's do. Dynamic routing only.
        stop_gradients: Let gradients through the last iteration only. Dynamic routing only.
        kernel_initializer: By default, random values scaled to the layer's size, so that
            the outputs start neither near length 0 nor near 1.
        tuned: With `False`, always compute the full table of votes.
        routing: `"dynamic"`, `"self_attention"`, `"em"`, `"inverted_attention"` or `"uniform"`.
        share_weights: Use the same weights at each position, of which there may be any number. The inputs
            are (batch, positions, input_dim), or (batch, *positions, types, input_dim) with weights for
            each type: `kernel` is (types, num_capsules, input_dim, capsule_dim).

    Raises:
        InputError: If the inputs have another shape, or `kernel` would have over 250 million weights.

    Examples:
        >>> CapsuleLayer(10, 16)(keras.ops.ones((2, 36, 8))).shape[1:] == (10, 16)
        True

    Reference: Sabour, Frosst and Hinton, "Dynamic Routing Between Capsules", 2017.
    """

    def build(self, input_shape: Shape) -> None:
        rank, has_types = len(input_shape), len(input_shape) > 3 or not self.share_weights
        types, input_dim = input_shape[-2:] if has_types else (1, input_shape[-1])
        if rank < 3 or (rank > 3 and not self.share_weights) or None in (types, input_dim):
            raise InputError(
                f"CapsuleLayer needs inputs of shape (batch, inputs, input_dim), not {tuple(input_shape)}. "
                "With share_weights=True the number of inputs may be None, and the shape may be "
                "(batch, *positions, types, input_dim)."
            )
        self.input_spec = keras.InputSpec(
            ndim=rank, axes={-1: input_dim} | ({-2: types} if has_types else {})
        )
        self._build_weights(types, input_dim)

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        return self.algorithm.compute_capsules(self._arrange_votes(inputs, mask))

    def couplings(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        """The last iteration's coupling coefficients: (batch, inputs, num_capsules), and 0 for padding."""
        votes = self._arrange_votes(ops.convert_to_tensor(inputs), mask)
        couplings = self.algorithm.route_votes(votes)[1] * votes.validity
        return ops.swapaxes(couplings * ops.ones((self.num_capsules, 1), couplings.dtype), 1, 2)

    def _arrange_votes(self, inputs: Tensor, mask: Tensor) -> Votes:
        types, _, input_dim, _ = self.kernel.shape
        shape = (ops.shape(inputs)[0], -1, types) if self.share_weights else (-1, 1, types)
        if mask is not None:
            mask = ops.expand_dims(mask, tuple(range(len(mask.shape), len(inputs.shape) - 1)))
            mask = ops.reshape(ops.broadcast_to(ops.cast(mask, "bool"), ops.shape(inputs)[:-1]), shape)
        return self._create_votes(ops.reshape(inputs, (*shape, input_dim)), mask)

    def count_multiply_adds(self) -> int:
        return self._count_routing_multiply_adds(math.prod(self.input.shape[1:-1]) // self.kernel.shape[0])

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> None:
        """Every output capsule is valid."""

    def compute_output_spec(self, inputs: keras.KerasTensor, mask: Any = None) -> keras.KerasTensor:
        if self.share_weights:
            restore_recurrent_masks(inputs)
        return super().compute_output_spec(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.num_capsules, self.capsule_dim)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "share_weights": self.share_weights}
