"""The one model class behind every capsule network."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from caps_keras import losses
from caps_keras.backend.keras_internals import LoggedMetricsMixin
from caps_keras.backend.runtime import Tensor
from caps_keras.layers import Length, Mask
from caps_keras.models import execution
from caps_keras.models.image_model import ImageModel
from caps_keras.models.inputs import validate_labels

# Indices into the graph's tensors.
PIXELS, PRIMARY_CAPSULES, CLASS_CAPSULES, SCORES = 1, -3, -2, -1


def mark_longest(capsules: Tensor) -> Tensor:
    """(n, classes): 1 for each image's longest capsule. LiteRT lacks the operators of Keras's `argmax`."""
    lengths = ops.sum(ops.square(ops.cast(capsules, "float32")), axis=-1)
    return ops.cast(lengths >= ops.max(lengths, axis=1, keepdims=True), "float32")


class _StepImages(NamedTuple):
    """The images of a training or test step, for which `call` returns `_StepOutputs`."""

    images: Tensor


class _StepOutputs(NamedTuple):
    """The loss needs the capsules as well, which the decoder reconstructs the images from."""

    scores: Tensor
    capsules: Tensor


@keras.saving.register_keras_serializable("caps_keras")
class CapsuleNetwork(LoggedMetricsMixin, ImageModel):
    """Maps images to one score a class: the length of that class's capsule.

    The decoder takes part in the loss alone, so the model has one input and one output. A `loss` given
    to `compile` replaces the margin loss, and the reconstruction term is added to either. With a decoder,
    the logs have the terms of `loss` as `margin_loss` and `reconstruction_loss`.

    Args:
        image_shape: (height, width, channels).
        encoder: The layers, in order, from pixels of 0 to 255 to a final `CapsuleLayer`.
        decoder: A layer from masked class capsules to images of 0 to 1, or None.
        reconstruction_weight: The weight of the summed squared reconstruction error in the loss.
        class_names: Saved with the model.
        resize: How images of other sizes are brought to `image_shape`. Saved with the model.
        pixel_range: The raw values of deep image files that become 0 and 255. Saved with the model.
        multi_label: Whether `predict` and `evaluate` allow an image several classes. Saved with the model.

    Examples:
        >>> from caps_keras import layers
        >>> encoder = [layers.PixelScaling(), layers.FastConv2D(16, 9, 4), layers.PrimaryCapsules(8)]
        >>> model = CapsuleNetwork((28, 28, 1), [*encoder, layers.CapsuleLayer(10, 16)])
        >>> model.output_shape
        (None, 10)
    """

    has_capsules = True

    def __init__(
        self,
        image_shape: Sequence[int],
        encoder: Sequence[keras.layers.Layer],
        decoder: keras.layers.Layer | None = None,
        reconstruction_weight: float = 0.0005,
        class_names: Sequence[str] | None = None,
        resize: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            image_shape, encoder, Length(name="scores"), class_names=class_names, resize=resize, **kwargs
        )
        self.reconstruction_weight = reconstruction_weight
        self.decoder, self._untracked.loss_terms = decoder, {}
        if decoder is not None:
            self._mask = Mask(name="mask")
            decoder(self._mask(self.get_layer("scores").input))
        # A variable, so that hard training needs no recompiling and is saved with the weights.
        self._margins = self.add_weight(
            (3,),
            keras.initializers.Constant(list(losses.Margins())),
            trainable=False,
            autocast=False,
            name="margins",
        )
        self.jit_compile = execution.should_jit_compile(self)

    @property
    def layers(self) -> list[keras.layers.Layer]:
        decoder = getattr(self, "decoder", None)
        return [*super().layers, *([] if decoder is None else [decoder])]

    @property
    def margins(self) -> losses.Margins:
        """The margins of the default loss. Assign to change them."""
        return losses.Margins(*(round(float(x), 6) for x in self._margins.numpy()))

    @margins.setter
    def margins(self, margins: Sequence[float]) -> None:
        self._margins.assign(np.array(losses.Margins(*margins), "float32"))

    def call(self, images: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if not isinstance(images, _StepImages):
            return super().call(images, training)
        capsules = self._evaluate_graph(images, CLASS_CAPSULES, training)
        return _StepOutputs(
            self._untracked.graph.evaluate(capsules, CLASS_CAPSULES, SCORES, training), capsules
        )

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        super().compile(optimizer, loss, **kwargs)
        names = ["margin_loss"] * (loss is None) + ["reconstruction_loss"] if self.decoder else []
        self._untracked.loss_terms = {name: keras.metrics.Mean(name, "float32") for name in names}

    def get_logged_metrics(self) -> list[keras.Metric]:
        return list(self._untracked.loss_terms.values())

    def prepare_step_inputs(self, x: Tensor) -> Any:
        return x if self.decoder is None else _StepImages(keras.tree.flatten(x)[0])

    @property
    def uses_margin_loss(self) -> bool:
        return bool(getattr(self, "loss", None) == self._compute_default_loss)

    def _compute_default_loss(self, labels: Tensor, scores: Tensor) -> Tensor:
        return losses.compute_margin_loss(labels, scores, ops.convert_to_tensor(self._margins))

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        loss = super().compute_loss(x, y, getattr(y_pred, "scores", y_pred), sample_weight, training)
        if self.decoder is None:
            return loss
        # A custom training loop passes the scores alone.
        outputs = y_pred if isinstance(y_pred, _StepOutputs) else self(_StepImages(x), training=training)
        decoded = self.decoder(self._mask(outputs.capsules, y if training else None), training=training)
        pixels, size = self._evaluate_graph(x, PIXELS, training), math.prod(self.image_shape)
        error, weight = keras.losses.MeanSquaredError(dtype="float32"), self.reconstruction_weight * size
        images = ops.reshape(pixels / 255, (-1, size)), ops.cast(ops.reshape(decoded, (-1, size)), "float32")
        if outputs is y_pred:
            terms = {"reconstruction_loss": weight * error.call(*images)}
            if self.uses_margin_loss:
                terms["margin_loss"] = self._compute_default_loss(y, outputs.scores)
            self._log_loss_terms(terms, sample_weight)
        return loss + weight * error(*images, sample_weight)

    def _log_loss_terms(self, terms: dict[str, Tensor], sample_weight: Tensor) -> None:
        """Each term has a value for each image. As in `loss`, the mean is not divided by the weights."""
        weights = 1.0 if sample_weight is None else ops.cast(ops.reshape(sample_weight, (-1,)), "float32")
        for name, values in terms.items():
            self._untracked.loss_terms[name].update_state(ops.stop_gradient(values * weights))

    def compute_metrics(self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Any:
        return super().compute_metrics(x, y, getattr(y_pred, "scores", y_pred), sample_weight)

    def predict_on_batch(self, x: Any) -> Any:
        self._validate_arrays(x)
        if keras.backend.backend() == "tensorflow" and getattr(x, "shape", ())[:1] == (1,):
            # After two batch sizes, TensorFlow would give one image the path for large batches.
            return self._get_function_model("single", self).predict_on_batch(x)
        return super().predict_on_batch(x)

    def encode(self, images: Any, batch_size: int = 32) -> np.ndarray:
        """Compute the class capsules.

        Args:
            images: (n, height, width, channels), with pixels from 0 to 255.
            batch_size: The images in each step.

        Returns:
            (n, classes, capsule_dim).

        Raises:
            ValueError: If `images` has another shape than the model's, or values that are not pixels.
        """
        self._validate_arrays(images)
        model = self._get_function_model("encode", lambda x: self._evaluate_graph(x, CLASS_CAPSULES, False))
        return np.asarray(model.predict(images, batch_size, verbose=0))

    def couplings(self, images: Any, batch_size: int = 32) -> np.ndarray:
        """The last iteration's coupling coefficients, (n, primary capsules, classes). See `encode`."""
        self._validate_arrays(images)
        model = self._get_function_model(
            "couplings",
            lambda x: self.encoder[-1].couplings(self._evaluate_graph(x, PRIMARY_CAPSULES, False)),
        )
        return np.asarray(model.predict(images, batch_size, verbose=0))

    def decode(self, capsules: Any, labels: Any = None, batch_size: int = 32) -> np.ndarray:
        """Reconstruct images from class capsules.

        Args:
            capsules: (n, classes, capsule_dim), as `encode` returns them.
            labels: (n,) or (n, classes): the capsules to decode. By default each image's longest.
            batch_size: The images in each step.

        Returns:
            (n, height, width, channels), with pixels from 0 to 255.

        Raises:
            ValueError: If the model has no decoder, or a label is out of range.
        """
        if (decoder := self.decoder) is None:
            raise ValueError("This model has no decoder, so it cannot reconstruct images.")
        labels = None if labels is None else np.asarray(labels)
        validate_labels(labels, self.num_classes)
        masked = ops.convert_to_numpy(self._mask(np.asarray(capsules, "float32"), labels))
        model = self._get_function_model("decode", lambda x: ops.cast(decoder(x), "float32"))
        return np.asarray(np.clip(255 * model.predict(masked, batch_size, verbose=0), 0, 255))

    def reconstruct(self, images: Any, labels: Any = None, batch_size: int = 32) -> np.ndarray:
        """`decode(encode(images), labels)`."""
        return self.decode(self.encode(images, batch_size), labels, batch_size)

    def compute_capsule_views(self, x: Tensor) -> dict[str, Tensor]:
        graph, views = self._untracked.graph, {}
        primary = self._evaluate_graph(x, PRIMARY_CAPSULES, False)
        capsules = graph.evaluate(primary, PRIMARY_CAPSULES, CLASS_CAPSULES, False)
        is_longest = mark_longest(capsules)
        if self.decoder is not None:
            views["reconstruction"] = ops.clip(
                255 * ops.cast(self.decoder(self._mask(capsules, is_longest)), "float32"), 0, 255
            )
        grid = next(x.shape[1:3] for x in graph.tensors[::-1] if x.ndim >= 4)
        if hasattr(self.encoder[-1], "couplings"):
            couplings = ops.sum(
                ops.cast(self.encoder[-1].couplings(primary), "float32") * is_longest[:, None], axis=-1
            )
            count, remainder = divmod(math.prod(graph.tensors[PRIMARY_CAPSULES].shape[1:-1]), math.prod(grid))
            if not remainder:
                views["couplings"] = ops.sum(ops.reshape(couplings, (-1, *grid, count)), axis=-1)
        return views

    def _get_arguments(self) -> dict[str, Any]:
        decoder = {"decoder": self.decoder, "reconstruction_weight": self.reconstruction_weight}
        return super()._get_arguments() | decoder
