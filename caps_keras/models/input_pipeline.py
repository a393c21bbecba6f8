"""How batches reach a model's training and prediction steps."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from caps_keras import checks
from caps_keras.backend import runtime
from caps_keras.backend.keras_internals import SymbolicBuildMixin
from caps_keras.backend.runtime import Tensor
from caps_keras.ops.dispatch import select_implementation

QUEUED_BATCHES = 8


class InputPipelineMixin(SymbolicBuildMixin):
    """For `keras.Model`. With a `training.inputs.StepInputs`, the compiled step decodes each batch."""

    step_inputs: Any = None
    asynchronous_predictor: Any = None

    def train_step(self, *arguments: Any) -> Any:
        *state, data = arguments  # only JAX passes a state
        x, *targets = keras.utils.unpack_x_y_sample_weight(data)
        x = self.step_inputs.decode(x) if self.step_inputs else x
        return super().train_step(*state, (self.prepare_step_inputs(x), *targets))  # type: ignore[misc]

    def test_step(self, *arguments: Any) -> Any:
        *state, data = arguments
        x, *targets = keras.utils.unpack_x_y_sample_weight(data)
        return super().test_step(*state, (self.prepare_step_inputs(x), *targets))  # type: ignore[misc]

    def prepare_step_inputs(self, x: Tensor) -> Any:
        """What a training or test step calls the model on."""
        return x

    def get_build_batch(self, batch: Any) -> Any:
        batch = self.step_inputs.first_example if self.step_inputs else batch
        return keras.tree.map_structure(_narrow_int64, batch)

    def make_predict_function(self: Any, force: bool = False) -> None:
        if keras.backend.backend() == "jax" and (force or self.predict_function is None):
            from caps_keras.backend.jax import AsynchronousPredictor

            self.asynchronous_predictor = AsynchronousPredictor(self, QUEUED_BATCHES)
        super().make_predict_function(force)  # type: ignore[misc]

    @property
    def distribute_strategy(self) -> Any:
        """Only TensorFlow's models have one."""
        strategy = super().distribute_strategy  # type: ignore[misc]
        from caps_keras.backend import tensorflow

        if strategy.cluster_resolver and strategy.cluster_resolver.cluster_spec():
            return tensorflow.MultiHostStrategy(strategy)
        single_cpu = strategy.num_replicas_in_sync == 1 and select_implementation() == "cpu"
        return tensorflow.SingleCpuStrategy(strategy) if single_cpu else strategy

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """An array skips tf.data's set-up on a CPU, and the per-batch overhead on a GPU."""
        direct = _runs_on(self, "tensorflow", "cpu") or _runs_on(self, "jax", "gpu")
        if not (direct and isinstance(x, np.ndarray) and len(x)) or steps or callbacks:
            return super().predict(x, batch_size, verbose, steps, callbacks)  # type: ignore[misc]
        size = checks.validate_integer("batch_size", batch_size or 32)
        starts, outputs = range(0, len(x), size), []
        bar = keras.utils.Progbar(len(starts), verbose=1 if verbose == "auto" else verbose)
        batches = (x[start : start + size] for start in starts)
        for output in predict_batches(self, batches, super().predict_on_batch):  # type: ignore[misc]
            outputs.append(output)
            bar.add(1)
        return np.concatenate(outputs)


def predict_batches(model: Any, batches: Iterable[Tensor], predict_on_batch: Any) -> Iterator[np.ndarray]:
    """The prediction for each batch, in order, with the device kept busy between them."""
    model.make_predict_function()
    if model.jit_compile and _runs_on(model, "jax", "gpu"):
        yield from model.asynchronous_predictor(batches)
    elif _runs_on(model, "tensorflow", "cpu"):
        # Small operations, and XLA's loops over cache-sized blocks, leave cores idle for a second batch.
        with ThreadPoolExecutor(2) as pool:
            # One size at a time, since the order in which TensorFlow traces them selects their paths.
            for _, same_size in itertools.groupby(batches, len):
                for group in itertools.batched(same_size, QUEUED_BATCHES):
                    yield from pool.map(predict_on_batch, group)
    else:
        yield from map(predict_on_batch, batches)


def _runs_on(model: Any, backend: str, implementation: str) -> bool:
    """Whether `model` has the mixin, and one device of this backend and implementation."""
    matches = (keras.backend.backend(), select_implementation()) == (backend, implementation)
    return matches and isinstance(model, InputPipelineMixin) and not runtime.is_distributed(model)


def _narrow_int64(x: Any) -> Any:
    """JAX runs NumPy's default integers as int32, but warns when Keras traces them as int64."""
    return x.astype("int32") if isinstance(x, np.ndarray) and x.dtype == np.int64 else x
