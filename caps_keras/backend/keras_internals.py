"""The private API of Keras that has no public equivalent."""

from typing import Any

import keras


class SymbolicBuildMixin:
    """Lets a `keras.Model` replace the batch on which Keras builds its loss and metrics."""

    def get_build_batch(self, batch: Any) -> Any:
        """`batch` is None if Keras is about to take one from the data set."""
        return batch

    def _symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        super()._symbolic_build(iterator, self.get_build_batch(data_batch))  # type: ignore[misc]


class LoggedMetricsMixin:
    """For a `keras.Model` with metrics that are in its logs, but not in the list that `evaluate` returns."""

    def get_logged_metrics(self) -> list[keras.Metric]:
        return []

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, *self.get_logged_metrics()]  # type: ignore[misc]

    @property
    def metrics_names(self) -> list[str]:
        return [metric.name for metric in super().metrics]  # type: ignore[misc]

    def _flatten_metrics_in_order(self, logs: dict[str, Any]) -> Any:
        names = {metric.name for metric in self.get_logged_metrics()}
        listed = {name: value for name, value in logs.items() if name not in names}
        return super()._flatten_metrics_in_order(listed)  # type: ignore[misc]


def list_sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """The layers nested in `layer`, at any depth."""
    return list(layer._flatten_layers(include_self=False))


def restore_recurrent_masks(tensor: keras.KerasTensor) -> None:
    """Let the recurrent layers that `tensor` depends on pass their masks on.

    Keras 3.16 documents and computes those masks, but drops them: it sets `supports_masking` to False.
    """
    recurrent = (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed)
    pending, visited = [tensor], set[int]()
    while pending:
        history = getattr(pending.pop(), "_keras_history", None)
        if history and id(node := history.operation._inbound_nodes[history.node_index]) not in visited:
            visited.add(id(node))
            pending += node.input_tensors
            is_layer = isinstance(node.operation, keras.Layer)
            for layer in node.operation._flatten_layers() if is_layer else ():
                if isinstance(layer, recurrent):
                    layer.supports_masking = True


def get_variable_index(optimizer: keras.optimizers.Optimizer, variable: Any) -> int:
    """The index of `variable` in the list that `optimizer` was built with."""
    return int(optimizer._get_variable_index(variable))


def stop_training(callback: keras.callbacks.Callback) -> None:
    """On JAX, reading `callback.model` would write the running step's state into the variables."""
    callback._model.stop_training = True
