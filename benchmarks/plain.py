"""A network of the zoo as one would write it in plain Keras: stock layers, einsum routing, and two losses."""

import math

import keras
from keras import ops

from caps_keras import layers, losses

STOCK_CLASSES = {
    layers.FastConv2D: keras.layers.Conv2D,
    layers.FastConv2DTranspose: keras.layers.Conv2DTranspose,
    layers.FastMaxPooling2D: keras.layers.MaxPooling2D,
    layers.FastSeparableConv2D: keras.layers.SeparableConv2D,
}


def create_stock_layer(layer):
    config = {key: value for key, value in layer.get_config().items() if key not in ("tuned", "name")}
    config |= {"tuned": False} if isinstance(layer, layers.CapsuleLayer) else {}
    return STOCK_CLASSES.get(type(layer), type(layer)).from_config(config)


def apply_stock_decoder(decoder, masked):
    if not isinstance(decoder, layers.DeconvDecoder):
        return create_stock_layer(decoder)(masked)
    x = keras.layers.Dense(decoder.projection.units)(ops.sum(masked, axis=1))
    x = keras.layers.Reshape(decoder.seed_shape)(keras.layers.BatchNormalization()(x))
    for stage in decoder.stages:
        x = create_stock_layer(stage)(x)
    return ops.relu(x)


def create_plain_models(network):
    """The compiled model from images and labels to scores and reconstructions, and its classifier."""
    x = images = keras.Input(network.image_shape)
    labels = keras.Input((network.num_classes,))
    for layer in network.encoder:
        if not isinstance(layer, keras.layers.Cropping2D):  # an optimisation of this library's
            x = create_stock_layer(layer)(x)
    scores = layers.Length()(x)
    reconstructions = apply_stock_decoder(network.decoder, x * labels[..., None])
    model = keras.Model([images, labels], [scores, reconstructions])
    reconstruction_weight = network.reconstruction_weight * math.prod(network.image_shape)
    model.compile("adam", [losses.MarginLoss(), "mse"], loss_weights=[1, reconstruction_weight])
    return model, keras.Model(images, scores)
