"""The classifiers that are trained on a backbone's features (Phong and Ribeiro, figure 2)."""

from typing import Any

import keras
from keras import layers, ops

from caps_keras.backend import runtime
from caps_keras.models.input_pipeline import InputPipelineMixin
from caps_keras.models.inputs import validate_labels
from caps_keras.models.interface import TrainablePart

HEADS = ("mlp", "lstm")


@keras.saving.register_keras_serializable("baselines")
def crossentropy(labels: Any, scores: Any) -> Any:
    """For class numbers or one-hot rows."""
    if tuple(labels.shape[1:]) == tuple(scores.shape[1:]):
        return ops.categorical_crossentropy(labels, scores)
    return ops.sparse_categorical_crossentropy(labels, scores)


@keras.saving.register_keras_serializable("baselines")
def exact_match(labels: Any, scores: Any) -> Any:
    return ops.cast(ops.all(ops.equal(labels > 0, scores >= 0.5), axis=-1), "float32")


class CrossEntropyModel(keras.Model):
    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        """Keras's `compile`, with cross-entropy and accuracy as defaults."""
        default_loss, metric = crossentropy, "accuracy"
        if self.multi_label:
            default_loss = keras.losses.binary_crossentropy
            metric = keras.metrics.MeanMetricWrapper(exact_match, "accuracy")
        super().compile(optimizer, default_loss if loss is None else loss, **{"metrics": [metric], **kwargs})

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        validate_labels(y, self.num_classes)
        return super().fit(x, y, *args, **kwargs)


@keras.saving.register_keras_serializable("baselines")
class Head(TrainablePart, InputPipelineMixin, CrossEntropyModel):
    """Maps features (batch, num_features) to class probabilities.

    Args:
        kind: `"mlp"`: two dense layers of 512. `"lstm"`: the features as a sequence of one step,
            through an LSTM of 2,048 and a dense layer of 512.
        multi_label: End in sigmoids, for multi-hot labels, in place of a softmax.
    """

    def __init__(
        self, kind: str, num_features: int, num_classes: int, multi_label: bool = False, **kwargs: Any
    ) -> None:
        features = keras.Input((num_features,), name="features")
        x = {"mlp": _apply_dense, "lstm": _apply_lstm}[kind](features)
        scores = layers.Dense(num_classes, "sigmoid" if multi_label else "softmax", dtype="float32")(
            _apply_dense(x)
        )
        super().__init__(inputs=features, outputs=scores, **kwargs)
        self.kind, self.num_features, self.num_classes = kind, num_features, num_classes
        self.multi_label = multi_label

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Without convolutions, a head is fastest under XLA on every device."""
        use_xla = runtime.can_jit_compile(self) and not kwargs.get("run_eagerly")
        super().compile(*args, **{"jit_compile": use_xla, **kwargs})

    def compute_features(self, x: Any) -> Any:
        return x

    def classify_features(self, features: Any) -> Any:
        return self(features, training=False)

    def get_config(self) -> dict[str, Any]:
        return {
            key: getattr(self, key) for key in ("name", "kind", "num_features", "num_classes", "multi_label")
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Head":
        return cls(**config)


def _apply_dense(x: Any) -> Any:
    return layers.Dense(512, "relu")(x)


def _apply_lstm(features: Any) -> Any:
    # In one step the recurrent kernel meets only the zero state, so it has no effect and no gradient.
    lstm = layers.LSTM(2048, recurrent_initializer="zeros", unroll=True, use_cudnn=False)
    outputs = lstm(layers.Reshape((1, -1))(features))
    lstm.cell.recurrent_kernel.trainable = False
    return outputs
