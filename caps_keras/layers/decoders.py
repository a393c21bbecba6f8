"""Decoders: masked class capsules (batch, classes, dim) in, images with pixels of 0 to 1 out."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from baselines.preprocessing import stretch_images
from caps_keras import checks
from caps_keras.backend import runtime
from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.layers.convolution import FastConv2DTranspose
from caps_keras.ops.dispatch import conv_transpose, select_implementation

_SIZE_ADVICE = "Use smaller images, or decoder=None."


class Decoder(keras.layers.Layer):
    def __init__(self, image_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.image_shape = tuple(image_shape)
        self.input_spec = keras.InputSpec(ndim=3)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.image_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "image_shape": self.image_shape}


def build_sequentially(layers: Sequence[keras.layers.Layer], shape: Shape) -> None:
    for layer in layers:
        layer.build(shape)
        shape = layer.compute_output_shape(shape)


@keras.saving.register_keras_serializable("caps_keras")
class DenseDecoder(Decoder):
    """Dense layers over all the masked capsules, ending in a sigmoid.

    Args:
        image_shape: (height, width, channels) of the images to reconstruct.
        units: The hidden layers' sizes.
        max_side: Decode at most this many pixels a side, and enlarge the result. None decodes them all.

    Examples:
        `DenseDecoder((28, 28, 1))` maps masked capsules (n, classes, dim) to images (n, 28, 28, 1).

    Reference: Sabour, Frosst and Hinton, "Dynamic Routing Between Capsules", 2017, figure 2.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        units: Sequence[int] = (512, 1024),
        max_side: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(image_shape, **kwargs)
        self.units, self.max_side = tuple(units), max_side
        *sides, channels = self.image_shape
        self.decoded_shape = (*(min(side, max_side or side) for side in sides), channels)
        sizes = [*((size, "relu") for size in self.units), (math.prod(self.decoded_shape), "sigmoid")]
        self.stages = [keras.layers.Dense(*size, dtype=self.dtype_policy) for size in sizes]

    def build(self, input_shape: Shape) -> None:
        checks.validate_weight_count(
            "The dense decoder", (*self.units[-1:], *self.decoded_shape), _SIZE_ADVICE
        )
        build_sequentially(self.stages, (None, math.prod(input_shape[1:])))

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.reshape(inputs, (-1, math.prod(inputs.shape[1:])))
        for stage in self.stages:
            x = stage(x)
        return stretch_images(ops.reshape(x, (-1, *self.decoded_shape)), self.image_shape[:2])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "max_side": self.max_side}


@keras.saving.register_keras_serializable("caps_keras")
class DeconvDecoder(Decoder):
    """The class-independent decoder: it sees the chosen capsule, but not which class it is.

    A dense layer and batch normalisation give a small feature map, which seven transposed
    convolutions grow by 22 pixels. If several capsules are unmasked, it decodes their sum.

    Args:
        image_shape: (height, width, channels) of the images to reconstruct, at least 23x23.
        activation: Between the transposed convolutions. The authors' code has none.
        tuned: With `False`, decode every image in full with stock layers.

    Examples:
        `DeconvDecoder((28, 28, 1))` maps masked capsules (n, classes, dim) to images (n, 28, 28, 1).

    Reference: Shiri and Baniasadi, "Convolutional Fully-Connected Capsule Network", table 2.
    """

    MIN_SIZE = 23
    SEED_CHANNELS = 8
    MOMENTUM = 0.9
    EPSILON = 1e-5

    def __init__(
        self, image_shape: Sequence[int], activation: Any = None, tuned: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(image_shape, **kwargs)
        self.activation = activation and keras.activations.get(activation)
        self.tuned = tuned
        height, width, channels = self.image_shape
        if min(height, width) < self.MIN_SIZE:
            raise ValueError(
                f"The deconvolution decoder needs images of at least {self.MIN_SIZE}x{self.MIN_SIZE}, "
                f"not {height}x{width}."
            )
        self.seed_shape = (height - self.MIN_SIZE + 1, width - self.MIN_SIZE + 1, self.SEED_CHANNELS)
        self.projection = keras.layers.Dense(math.prod(self.seed_shape), dtype=self.dtype_policy)
        shared = {"tuned": tuned, "data_format": "channels_last", "dtype": self.dtype_policy}
        self.stages = [
            *(
                FastConv2DTranspose(filters, size, activation=self.activation, **shared)
                for filters, size in [(128, 3), (64, 5), (32, 5), (16, 5), (16, 5), (16, 3)]
            ),
            FastConv2DTranspose(channels, 3, **shared),
        ]

    def build(self, input_shape: Shape) -> None:
        checks.validate_weight_count(
            "The deconvolution decoder", (input_shape[-1], *self.seed_shape), _SIZE_ADVICE
        )
        self.projection.build((None, input_shape[-1]))
        build_sequentially(self.stages, (None, *self.seed_shape))

        def add_vector(name: str, initializer: str, trainable: bool) -> keras.Variable:
            shape = (self.projection.units,)
            return self.add_weight(shape, initializer, trainable=trainable, autocast=False, name=name)

        self.gamma = add_vector("gamma", "ones", True)
        self.beta = add_vector("beta", "zeros", True)
        self.moving_mean = add_vector("moving_mean", "zeros", False)
        self.moving_variance = add_vector("moving_variance", "ones", False)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        capsules = ops.sum(inputs, axis=1)
        mean, variance = self._compute_statistics(capsules, training)
        scale = ops.rsqrt(variance + self.EPSILON) * self.gamma

        def create_seeds(capsules: Tensor) -> Tensor:
            return ops.reshape(
                (self._project_capsules(capsules) - mean) * scale + self.beta, (-1, *self.seed_shape)
            )

        dim, implementation = capsules.shape[-1], select_implementation(self.tuned)
        # 16 bits cannot hold the differences that folding takes.
        foldable = implementation != "reference" and not self.activation and self.compute_dtype == "float32"
        if not foldable or runtime.get_batch_size(capsules) <= dim + 1:
            return ops.relu(self._run_stages(create_seeds(capsules)))
        # Given the statistics, the decoder is affine: the unit capsules and the zero one determine it.
        seeds = create_seeds(ops.eye(dim + 1, dim))
        if implementation == "cpu":
            origin = self._run_stages(seeds[dim:])
            basis = self._run_composed_kernel(seeds[:dim] - seeds[dim:])
        else:
            images = self._run_stages(seeds)
            origin, basis = images[dim:], images[:dim] - images[dim:]
        offsets = ops.matmul(capsules, ops.reshape(basis, (dim, -1)))
        return ops.relu(origin + ops.reshape(offsets, (-1, *self.image_shape)))

    def _run_stages(self, x: Tensor) -> Tensor:
        for stage in self.stages:
            x = stage(x)
        return x

    def _run_composed_kernel(self, seeds: Tensor) -> Tensor:
        """`_run_stages` without the biases, at the cost of one image for each channel.

        Convolution is associative and commutative, so the kernels are composed from the last, as images.
        """
        *earlier, last = (stage.kernel for stage in self.stages)
        composed = ops.transpose(last, (2, 0, 1, 3))
        for kernel in reversed(earlier):
            composed = conv_transpose(composed, ops.swapaxes(kernel, 2, 3))
        # The smaller of the two serves as the kernel.
        if math.prod(self.seed_shape[:2]) > self.MIN_SIZE**2:
            return conv_transpose(seeds, ops.transpose(composed, (1, 2, 0, 3)))
        return ops.swapaxes(conv_transpose(composed, ops.transpose(seeds, (1, 2, 0, 3))), 0, 3)

    def _project_capsules(self, capsules: Tensor) -> Tensor:
        return ops.cast(self.projection(capsules), self.variable_dtype)

    def _compute_statistics(self, capsules: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        if not (training and self.trainable):
            return self.moving_mean, self.moving_variance
        # JAX sees the whole batch across devices by itself; TensorFlow must be asked.
        across_devices = keras.backend.backend() == "tensorflow"
        mean, variance = ops.moments(self._project_capsules(capsules), axes=[0], synchronized=across_devices)
        for moving, current in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.MOMENTUM + ops.stop_gradient(current) * (1 - self.MOMENTUM))
        return mean, variance

    def get_config(self) -> dict[str, Any]:
        activation = self.activation and keras.activations.serialize(self.activation)
        return {**super().get_config(), "activation": activation, "tuned": self.tuned}


@keras.saving.register_keras_serializable("caps_keras")
class UpsamplingDecoder(Decoder):
    """DeepCaps's class-independent decoder: a map of about 8x8, which transposed convolutions double.

    If several capsules are unmasked, it decodes their sum.

    Args:
        image_shape: (height, width, channels) of the images to reconstruct.

    Examples:
        `UpsamplingDecoder((28, 28, 1))` maps masked capsules (n, classes, dim) to images (n, 28, 28, 1).

    Reference: Rajasegaran and others, "DeepCaps: Going Deeper with Capsule Networks", 2019.
    """

    SEED_SIDE, SEED_CHANNELS = 8, 16

    def __init__(self, image_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(image_shape, **kwargs)
        *sides, channels = self.image_shape
        doublings = max(1, round(math.log2(max(sides) / self.SEED_SIDE)))
        seed_shape = (*(math.ceil(side / 2**doublings) for side in sides), self.SEED_CHANNELS)
        shared = {"dtype": self.dtype_policy}
        sizes = [(64, 1), *((max(8, 32 >> n), 2) for n in range(doublings)), (channels, 1)]
        self.stages = [
            keras.layers.Dense(math.prod(seed_shape), "relu", **shared),
            keras.layers.Reshape(seed_shape, **shared),
            keras.layers.BatchNormalization(momentum=0.8, **shared),
            *(
                FastConv2DTranspose(filters, 3, stride, "same", data_format="channels_last", **shared)
                for filters, stride in sizes
            ),
        ]

    def build(self, input_shape: Shape) -> None:
        build_sequentially(self.stages, (None, input_shape[-1]))

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.sum(inputs, axis=1)
        for stage in self.stages:
            x = stage(x)
        return ops.relu(x[:, : self.image_shape[0], : self.image_shape[1]])
