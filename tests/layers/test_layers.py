import keras
import numpy as np
import oracle
import pytest
from helpers import assert_close, compile_function, draw_normal, draw_pixels, to_numpy
from keras import ops

from caps_keras import MarginLoss, SpreadLoss, layers, losses
from caps_keras.ops import dispatch

FEATURES, CAPSULES = (6, 7, 8), (5, 4)
EXAMPLES = {
    "BackboneFeatures": (lambda: layers.BackboneFeatures("mobilenet_v2", 40, 0.5), (9, 9, 1)),
    "CFCLayer": (lambda: layers.CFCLayer(5, 2), FEATURES),
    "CapsuleDropout": (lambda: layers.CapsuleDropout(0.3, seed=1), CAPSULES),
    "CapsuleLayer": (lambda: layers.CapsuleLayer(3, 6, 2, "inputs", True, "he_normal"), CAPSULES),
    "ConvCapsule2D": (lambda: layers.ConvCapsule2D(3, 2, 2, (2, 1), "same", routing="uniform"), (3, 4, 2, 3)),
    "DeconvDecoder": (lambda: layers.DeconvDecoder((23, 24, 3), "elu", tuned=False), CAPSULES),
    "DenseDecoder": (lambda: layers.DenseDecoder((5, 6, 3), units=(7,), max_side=5), CAPSULES),
    "FastConv2D": (lambda: layers.FastConv2D(4, 3, 2), FEATURES),
    "FastConv2DTranspose": (lambda: layers.FastConv2DTranspose(4, 3), FEATURES),
    "FastMaxPooling2D": (lambda: layers.FastMaxPooling2D((2, 1)), FEATURES),
    "FastSeparableConv2D": (lambda: layers.FastSeparableConv2D(4, 2), FEATURES),
    "Length": (layers.Length, CAPSULES),
    "Mask": (layers.Mask, CAPSULES),
    "PixelScaling": (lambda: layers.PixelScaling("standardize"), FEATURES),
    "PrimaryCapsules": (lambda: layers.PrimaryCapsules(4), FEATURES),
    "Squash": (lambda: layers.Squash(exponential=True), CAPSULES),
    "TemplateDecoder": (lambda: layers.TemplateDecoder((5, 9, 3), 7, max_side=6), CAPSULES),
    "UpsamplingDecoder": (lambda: layers.UpsamplingDecoder((9, 7, 3)), CAPSULES),
}


@pytest.mark.parametrize("name", layers.__all__)
def test_each_layer_works_and_saves_alone(name, tmp_path, tiny_backbone):
    create, shape = EXAMPLES[name]
    model, x = keras.Sequential([keras.Input(shape), create()]), draw_normal(3, *shape)
    y = model.predict_on_batch(x)
    assert y.shape[1:] == model.output_shape[1:]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.layers[0].get_config() == model.layers[0].get_config()
    assert_close(loaded.predict_on_batch(x), y)


@pytest.mark.parametrize(("size", "sides"), [(1, (5, 6)), (3, (5, 6)), (2, (5,)), (2, (3, 4, 5))])
def test_cfc_matches_the_oracle(size, sides):
    layer, x = layers.CFCLayer(5, size), draw_normal(3, *sides, 7)
    layer.build(x.shape)
    layer.bias.assign(draw_normal(*layer.bias.shape))
    assert_close(layer(x), oracle.cfc(x, *layer.get_weights(), size))


def test_primary_capsules_are_squashed_runs_of_channels():
    x = draw_normal(2, 3, 4, 16)
    assert_close(layers.PrimaryCapsules(8)(x), oracle.squash(x.reshape(2, 24, 8)))


def test_dropout_drops_whole_capsules_in_training_only():
    layer, x = layers.CapsuleDropout(0.25), np.ones((40, 50, 8), "float32")
    y = to_numpy(layer(x, training=True))
    assert (y == y[..., :1]).all()
    np.testing.assert_allclose(np.unique(y), [0, 4 / 3])
    assert np.mean(y == 0) == pytest.approx(0.25, abs=0.04)
    assert not (y[0] == y[1]).all()
    assert_close(layer(x), x)


@pytest.mark.parametrize(
    ("labels", "kept"),
    [
        (None, [[0, 0, 1], [0, 0, 1]]),
        ([1, 0], [[0, 1, 0], [1, 0, 0]]),
        ([[1], [0]], [[0, 1, 0], [1, 0, 0]]),
        ([[1, 1, 0], [0, 0, 1]], [[1, 1, 0], [0, 0, 1]]),
    ],
)
def test_mask(labels, kept):
    capsules = np.ones((2, 3, 4), "float32") * np.float32([[1], [2], [3]])
    assert_close(layers.Mask()(capsules, labels and np.array(labels)), capsules * np.array(kept)[..., None])


def test_standardising_is_finite_on_a_blank_image():
    images = np.concatenate([draw_pixels(1, 8, 8, 3) // 8, np.zeros((1, 8, 8, 3), "uint8")])
    dark, blank = to_numpy(layers.PixelScaling("standardize")(images))
    assert (dark.mean(), dark.std()) == pytest.approx((0, 1), abs=0.01)
    assert (blank == 0).all()


@pytest.mark.parametrize("training", [True, False])
def test_the_folded_decoder_matches_stock_layers(training):
    shape, capsules = (23, 25, 3), draw_normal(7, 2, 3, scale=0.3)
    decoder = layers.DeconvDecoder(shape)
    decoder.build(capsules.shape)
    for weight in decoder.weights:
        if len(weight.shape) == 1:
            weight.assign(weight + np.abs(draw_normal(*weight.shape, seed=len(weight.path), scale=0.05)))
    stock = keras.Sequential(
        [
            keras.Input((3,)),
            keras.layers.Dense(24),
            keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5),
            keras.layers.Reshape((1, 3, 8)),
            *(keras.layers.Conv2DTranspose(stage.filters, stage.kernel_size) for stage in decoder.stages),
            keras.layers.ReLU(),
        ]
    )
    weights = decoder.get_weights()
    stock.set_weights(weights[4:6] + weights[:4] + weights[6:])
    upstream = ops.convert_to_tensor(draw_normal(7, *shape))

    def results(layer, x):
        def run(trainable, state, x):
            return layer.stateless_call(trainable, state, x, training=training)

        def everything(*inputs):
            return run(*inputs), ops.grad(lambda *inputs: ops.sum(run(*inputs)[0] * upstream), (0, 2))(
                *inputs
            )

        variables = layer.trainable_variables, layer.non_trainable_variables
        return compile_function(everything)(
            *keras.tree.map_structure(lambda v: ops.convert_to_tensor(v.numpy()), variables),
            ops.convert_to_tensor(x),
        )

    (images, statistics), (d_weights, d_capsules) = results(decoder, capsules)
    expected, (stock_d_weights, d_sum) = results(stock, capsules.sum(1))
    # Batch normalisation cancels the bias before it, which leaves that gradient as rounding noise.
    ours = [images, *statistics, d_capsules[:, 0], d_weights[2], *d_weights[:2], *d_weights[4:]]
    theirs = [expected[0], *expected[1], d_sum, stock_d_weights[0], *stock_d_weights[2:]]
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("margins", [(), (0.95, 0.05, 0.8)])
def test_margin_loss_takes_any_kind_of_label(margins):
    lengths, labels = np.random.default_rng(0).random((6, 4), "float32"), np.array([0, 3, 2, 2, 1, 0])
    one_hot, loss = np.eye(4)[labels], MarginLoss.from_config(MarginLoss(*margins).get_config())
    multi_hot = np.maximum(one_hot, one_hot[::-1])
    for given, present in [
        (labels, one_hot),
        (labels[:, None], one_hot),
        (one_hot, one_hot),
        (multi_hot, multi_hot),
    ]:
        assert float(loss(given, lengths)) == pytest.approx(
            oracle.margin_loss(present, lengths, *margins).mean()
        )


def test_spread_loss_takes_one_or_several_labels():
    lengths, labels = np.random.default_rng(0).random((6, 4), "float32"), np.array([0, 3, 2, 2, 1, 0])
    one_hot, loss = np.eye(4)[labels], SpreadLoss.from_config(SpreadLoss(0.3).get_config())
    for given, present in [(labels, one_hot), (np.maximum(one_hot, one_hot[::-1]),) * 2]:
        assert float(loss(given, lengths)) == pytest.approx(oracle.spread_loss(present, lengths, 0.3).mean())


def test_accuracy_needs_every_present_class_ranked_first():
    lengths = ops.convert_to_tensor(np.float32([[0.9, 0.8, 0.1]] * 4))
    labels = np.float32([[1, 0, 0], [1, 1, 0], [1, 0, 1], [0.05, 0.9, 0.05]])
    assert to_numpy(losses.accuracy(labels, lengths)).tolist() == [1, 1, 0, 0]


@pytest.mark.one_backend
@pytest.mark.parametrize("shape", [(26, 25, 1), (50, 45, 3)])
def test_the_composed_decoder_matches_the_reference_with_either_factor_as_kernel(shape, monkeypatch):
    decoder, capsules = layers.DeconvDecoder(shape), draw_normal(5, 1, 2)
    actual = decoder(capsules)
    monkeypatch.setenv("CAPS_KERAS_IMPLEMENTATION", "reference")
    assert_close(actual, decoder(capsules))


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: layers.CapsuleLayer(10, 16, routings=0), "routings"),
        (lambda: layers.CapsuleLayer(10, 16, softmax_over="both"), "'outputs', 'inputs'"),
        (lambda: layers.CFCLayer(8, 3)(draw_normal(1, 2, 5, 4)), "at least 3x3"),
        (lambda: layers.PrimaryCapsules(8)(draw_normal(1, 2, 2, 12)), "12 channels"),
        (lambda: layers.DeconvDecoder((20, 40, 1)), "at least 23x23"),
        (lambda: MarginLoss()(np.eye(3), np.ones((3, 4))), "for 4 classes"),
    ],
)
def test_invalid_input_is_named(invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call()


@pytest.mark.one_backend
def test_the_template_decoder_learns_positions_from_almost_parallel_capsules():
    offsets, images = np.arange(64) % 4, np.zeros((64, 12, 12, 1), "float32")
    capsules = np.zeros((64, 2, 4), "float32")
    for n, offset in enumerate(offsets):
        images[n, 3:9, 1 + 2 * offset : 5 + 2 * offset] = 1
        capsules[n, n // 32] = np.roll([0.9, 0, 0, 0], n // 32) + np.array([0, 0, 0, 0.003 * offset])
    model = keras.Sequential([keras.Input((2, 4)), layers.TemplateDecoder((12, 12, 1), 16)])
    model.compile(keras.optimizers.Adam(0.03), "mse")
    for _ in range(200):
        model.train_on_batch(capsules, images)
    assert np.mean((model.predict_on_batch(capsules) - images) ** 2) < images.var(0).mean() / 5


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("batch_size", "training", "is_tuned"), [(8, False, False), (8, True, True), (128, False, True)]
)
def test_a_padded_convolution_is_tuned_in_training_and_on_large_batches(
    batch_size, training, is_tuned, monkeypatch
):
    import tensorflow as tf

    calls, convolve = [], dispatch.conv
    monkeypatch.setattr(dispatch, "conv", lambda *arguments: calls.append(1) or convolve(*arguments))
    model = keras.Sequential([keras.Input((8, 8, 2)), layers.FastConv2D(2, 3, padding="same")])
    tf.function(lambda x: model(x, training=training)).get_concrete_function(tf.zeros((batch_size, 8, 8, 2)))
    assert bool(calls) == is_tuned
