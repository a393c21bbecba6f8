"""TensorFlow's private API, input pipeline and distribution strategies. Import it only on that backend."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port


def is_under_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def is_eager() -> bool:
    return bool(tf.executing_eagerly())


def is_onednn_enabled() -> bool:
    return bool(_pywrap_util_port.IsMklEnabled())


def replace_row(stack: tf.Tensor, index: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    """Flattened `stack`, with row `index` replaced in place. `slice_update` needs XLA, and scatters copy."""
    values = tf.reshape(row, [-1])
    start, end = index * tf.size(values), (index + 1) * tf.size(values)
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=tf.reshape(stack, [-1]), begin=[start], end=[end], strides=[1], value=values
    )


def create_dataset(get_batch: Callable[[int], Any], batch_count: int) -> tf.data.Dataset:
    """Keras would use `Dataset.from_generator`. That sets glibc's trim threshold to 128 kB for the process,
    after which each step spends up to half of its time on page faults."""
    example = get_batch(0)
    arrays = keras.tree.flatten(example)

    @tf.autograph.experimental.do_not_convert
    def read_batch(step: tf.Tensor) -> Any:
        dtypes = [x.dtype for x in arrays]
        tensors = tf.numpy_function(lambda n: keras.tree.flatten(get_batch(int(n))), [step], dtypes)
        shaped = [tf.ensure_shape(tensor, x.shape) for tensor, x in zip(tensors, arrays, strict=True)]
        return keras.tree.pack_sequence_as(example, shaped)

    return tf.data.Dataset.range(batch_count).map(read_batch).prefetch(1)


class _StrategyWrapper:
    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._strategy, name)


class SingleCpuStrategy(_StrategyWrapper):
    """tf.data's autotuner sleeps for ever longer periods, and on a CPU the end of an epoch often has to
    wait for it: up to as long again as the epoch took."""

    def experimental_distribute_dataset(self, dataset: tf.data.Dataset) -> Any:
        options = tf.data.Options()
        options.autotune.enabled = bool(dataset.options().autotune.enabled)  # kept if explicitly enabled
        return self._strategy.experimental_distribute_dataset(dataset.with_options(options))


class MultiHostStrategy(_StrategyWrapper):
    """`fit` fails under a bare `MultiWorkerMirroredStrategy`, in two reductions that it does not need: of
    scalar metrics along an axis, which it skips for a wrapper, and of a whole batch to learn its shapes."""

    def reduce(self, operation: Any, batch: Any, axis: Any) -> Any:
        return keras.tree.map_structure(lambda x: self._strategy.experimental_local_results(x)[0], batch)
