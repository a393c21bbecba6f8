"""What the fast paths need to know about the device, the backend and its compiler."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

type Tensor = Any
type Shape = tuple[Any, ...]
type Pair = tuple[int, int]
# An elementwise function, which may add a bias for each channel.
type Activation = Callable[[Tensor], Tensor]
type Backward = Callable[[Tensor], tuple[Tensor, ...]]

# TensorFlow hides the batch size once it has seen two different ones.
ASSUMED_BATCH = 128
# On a CPU without AVX-512, oneDNN convolves one image a hundred times as slowly as two.
MIN_BATCH = 2


def get_device_type() -> str:
    """The backend's default device: `"cpu"`, `"gpu"`, or another such as `"tpu"`."""
    return str(keras.distribution.list_devices()[0].partition(":")[0])


def has_xla() -> bool:
    """Whether this backend can compile with XLA. PyTorch runs one library kernel at a time."""
    return bool(keras.backend.backend() != "torch")


def is_under_xla() -> bool:
    """Whether XLA will compile the operations that are being called."""
    if keras.backend.backend() != "tensorflow":
        return has_xla()
    from caps_keras.backend import tensorflow

    return tensorflow.is_under_xla()


def is_eager() -> bool:
    """Whether the operations that are being called run at once, outside any graph."""
    if keras.backend.backend() != "tensorflow":
        return not has_xla()
    from caps_keras.backend import tensorflow

    return tensorflow.is_eager()


def uses_tensorflow_kernels() -> bool:
    """Whether TensorFlow's own kernels, and not XLA's, will run the operations that are being called."""
    return has_xla() and not is_under_xla()


def uses_onednn() -> bool:
    """Whether those kernels are oneDNN's, as they are by default on CPUs with AVX-512."""
    if not uses_tensorflow_kernels():
        return False
    from caps_keras.backend import tensorflow

    return tensorflow.is_onednn_enabled()


def is_distributed(model: keras.Model) -> bool:
    if keras.backend.backend() != "tensorflow":
        return keras.distribution.distribution() is not None
    return bool(model.distribute_strategy.num_replicas_in_sync > 1)


def can_jit_compile(model: keras.Model) -> bool:
    """Whether XLA can compile the model's steps. It cannot synchronise TensorFlow's replicas."""
    replicated = keras.backend.backend() == "tensorflow" and is_distributed(model)
    return has_xla() and not replicated and all(layer.supports_jit for layer in model.layers)


def get_batch_size(x: Tensor) -> int:
    """The batch size to plan for."""
    return x.shape[0] if isinstance(x.shape[0], int) else ASSUMED_BATCH


@contextlib.contextmanager
def hide_retracing_warnings() -> Iterator[None]:
    """TensorFlow takes the first calls of several models for one function that is traced again and again."""

    def is_relevant(record: logging.LogRecord) -> bool:
        return "tf.function retracing" not in record.getMessage()

    (logger := logging.getLogger("tensorflow")).addFilter(is_relevant)
    try:
        yield
    finally:
        logger.removeFilter(is_relevant)


def call_with_gradient(function: Callable[..., tuple[Tensor, Backward]], *inputs: Tensor) -> Tensor:
    """Call `function`, which returns its result and the map from its gradient to the inputs'."""

    @ops.custom_gradient
    def run_function(*tensors: Tensor) -> tuple[Tensor, Callable[..., tuple[Tensor, ...]]]:
        result, backward = function(*tensors)

        def compute_gradients(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
            # PyTorch passes the inputs and names the gradient; the others pass the gradient alone.
            return backward(ops.convert_to_tensor(args[0] if upstream is None else upstream))

        return result, compute_gradients

    # The reshape reads a variable's value; TensorFlow would require a variable's gradient separately.
    return run_function(*(ops.reshape(x, ops.shape(x)) for x in inputs))
