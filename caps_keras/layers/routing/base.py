"""What a routing algorithm implements. The indices are those of `ops/reference/votes.py`."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar

import keras
from keras import ops

from caps_keras import checks
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.errors import InputError
from caps_keras.ops.reference.votes import Votes

# Takes a shape, an initialiser and a name.
type WeightFactory = Callable[[Shape, object, str], keras.Variable]
# A pose much shorter than the root of this gives a zero capsule, with a finite gradient.
POSE_EPSILON = 1e-8


@dataclasses.dataclass(frozen=True)
class RoutingConfig:
    """The routing arguments of `CapsuleLayer`, which are also options of the models."""

    routing: str = "dynamic"
    routings: int = 3
    softmax_over: str = "outputs"
    stop_gradients: bool = False

    def create_algorithm(self, share_weights: bool, tuned: bool) -> "Routing":
        checks.validate_choice("routing", self.routing, Routing.algorithms)
        checks.validate_choice("softmax_over", self.softmax_over, ("outputs", "inputs"))
        if self.routing != "dynamic" and (self.softmax_over == "inputs" or self.stop_gradients):
            raise InputError(
                f"`softmax_over` and `stop_gradients` apply only to routing='dynamic', not {self.routing!r}."
            )
        return Routing.algorithms[self.routing](self, share_weights, tuned)


class Routing(abc.ABC):
    """`class Mine(Routing, name="mine")` registers an algorithm, which needs only `route_votes`."""

    algorithms: ClassVar[dict[str, type["Routing"]]] = {}
    # Raised when the equations change. A layer from a file keeps the one that it was trained with.
    revision = 1

    def __init_subclass__(cls, name: str) -> None:
        Routing.algorithms[name] = cls

    def __init__(self, config: RoutingConfig, share_weights: bool, tuned: bool) -> None:
        self.config, self.share_weights, self.tuned = config, share_weights, tuned

    @property
    def iteration_count(self) -> int:
        return self.config.routings

    def build(self, kernel_shape: Shape, add_weight: WeightFactory) -> None:  # noqa: B027
        """Create the algorithm's own weights, which the layer stores after its kernel (t, j, d, e)."""

    @abc.abstractmethod
    def route_votes(self, votes: Votes) -> tuple[Tensor, Tensor]:
        """The output capsules (b, j, e), and the couplings, which broadcast to (b, j, i)."""

    def compute_capsules(self, votes: Votes) -> Tensor:
        """Override it if the capsules are faster to compute without the couplings."""
        return self.route_votes(votes)[0]

    def count_sums(self) -> int:
        """How many weighted sums and agreements the published algorithm takes over the votes."""
        return 2 * self.iteration_count - 1

    def initialize_kernel(self, shape: Shape, dtype: str) -> Tensor:
        """Unit-length inputs give votes of unit length."""
        return keras.random.normal(shape, stddev=1 / math.sqrt(shape[-1]), dtype=dtype)


def combine_pose(pose: Tensor, activation: Tensor) -> Tensor:
    """Capsules with the direction of `pose` (b, j, e) and the length `activation` (b, j, 1)."""
    return activation * pose * ops.rsqrt(ops.sum(pose * pose, axis=-1, keepdims=True) + POSE_EPSILON)
