"""Each routing algorithm, with and without shared weights, and in windows."""

import keras
import numpy as np
import oracle
import pytest
import routing_oracle
from helpers import BACKEND, assert_close, compile_function, draw_normal, to_numpy
from keras import ops

from caps_keras import MarginLoss, layers
from caps_keras.layers.routing import Routing

ROUTINGS = list(Routing.algorithms)
each_routing = pytest.mark.parametrize("routing", ROUTINGS)
each_sharing = pytest.mark.parametrize("share_weights", [False, True])
uncompiled = pytest.mark.skipif(
    BACKEND != "torch", reason="independent of the backend, and PyTorch does not compile"
)


def draw_capsules(*shape):
    return oracle.squash(draw_normal(*shape)).astype("float32")


def build_layer(layer, shape):
    """With an algorithm's own weights moved away from their constant initial values."""
    layer.build(shape)
    for n, weight in enumerate(layer.weights[1:]):
        weight.assign(weight.numpy() + draw_normal(*weight.shape, seed=n, scale=0.1))
    return layer


def compute_expected(layer, routing, u, weights=None, **options):
    u = u.reshape(len(u), -1, layer.kernel.shape[0], u.shape[-1])
    results = (
        routing_oracle.route(routing, x, weights or layer.get_weights(), layer.share_weights, **options)
        for x in u
    )
    return [np.stack(x) for x in zip(*results, strict=True)]


@pytest.mark.parametrize("tuned", [True, False] if BACKEND == "torch" else [True])
@each_sharing
@each_routing
def test_outputs_and_gradients_match_the_oracle(routing, share_weights, tuned):
    u = draw_capsules(3, 5, 2, 4) if share_weights else draw_capsules(3, 10, 4)
    layer = layers.CapsuleLayer(3, 6, routing=routing, share_weights=share_weights, tuned=tuned)
    inputs, upstream = [u, *build_layer(layer, u.shape).get_weights()], draw_normal(3, 3, 6)

    def compute_results(*inputs):
        call_layer = lambda u, *weights: layer.stateless_call(list(weights), [], u)[0]  # noqa: E731
        compute_loss = lambda *inputs: ops.sum(call_layer(*inputs) * ops.convert_to_tensor(upstream))  # noqa: E731
        return call_layer(*inputs), ops.grad(compute_loss, tuple(range(len(inputs))))(*inputs)

    # JAX covers XLA.
    outputs, gradients = compile_function(compute_results, inputs, xla=False)(
        *map(ops.convert_to_tensor, inputs)
    )
    assert_close(outputs, compute_expected(layer, routing, u)[0])
    for index, gradient in enumerate(map(to_numpy, gradients)):
        direction = draw_normal(*gradient.shape, seed=1).astype("float64")
        shifted = (
            [x + step * direction if n == index else x for n, x in enumerate(inputs)]
            for step in (1e-6, -1e-6)
        )
        above, below = (compute_expected(layer, routing, u, weights)[0] for u, *weights in shifted)
        error = np.sum(gradient * direction) - np.sum(upstream * (above - below)) / 2e-6
        assert abs(error) <= 1e-3 * np.linalg.norm(gradient)


@uncompiled
@each_sharing
@each_routing
def test_couplings_match_the_oracle(routing, share_weights):
    u = draw_capsules(2, 7, 4)
    layer = build_layer(layers.CapsuleLayer(3, 6, routing=routing, share_weights=share_weights), u.shape)
    assert_close(layer.couplings(u), compute_expected(layer, routing, u)[1])


@uncompiled
@pytest.mark.parametrize("routings", [1, 3])
def test_shared_weights_with_the_softmax_over_the_inputs(routings):
    u = draw_capsules(2, 5, 2, 4)
    layer = build_layer(layers.CapsuleLayer(3, 6, routings, "inputs", share_weights=True), u.shape)
    expected = compute_expected(layer, "dynamic" if routings == 3 else "uniform", u, softmax_over="inputs")
    assert_close(layer(u), expected[0])
    assert_close(layer.couplings(u), expected[1])


@uncompiled
@each_sharing
@each_routing
@pytest.mark.parametrize("scale", [0, 1e-20, 1e6])
def test_gradients_are_finite(routing, share_weights, scale):
    layer = layers.CapsuleLayer(3, 6, routing=routing, share_weights=share_weights)
    layer(u := draw_normal(2, 7, 4, scale=scale))
    compute_loss = lambda u, *weights: MarginLoss()(  # noqa: E731
        np.arange(2), layers.Length()(layer.stateless_call(list(weights), [], u)[0])
    )
    inputs = list(map(ops.convert_to_tensor, [u, *layer.get_weights()]))
    gradients = ops.grad(compute_loss, tuple(range(len(inputs))))(*inputs)
    # Adam squares them.
    assert all(np.isfinite(to_numpy(x) ** 2).all() for x in gradients)


@uncompiled
@each_sharing
@each_routing
@pytest.mark.parametrize(("inputs", "outputs"), [(16, 2), (16, 100), (1000, 10), (4000, 2)])
def test_initial_lengths_are_away_from_0_and_1(routing, share_weights, inputs, outputs):
    # The capsules of one image are correlated, so their mean does not vanish.
    u = draw_normal(4, inputs // 8, 8, 8) + draw_normal(4, 1, 8, 8)
    u = oracle.squash(u).astype("float32").reshape(u.shape if share_weights else (4, -1, 8))
    lengths = to_numpy(
        layers.Length()(layers.CapsuleLayer(outputs, 16, routing=routing, share_weights=share_weights)(u))
    )
    assert 0.03 < np.median(lengths) < 0.85


@uncompiled
@pytest.mark.parametrize(
    "options", [*({"routing": x} for x in ROUTINGS), {"softmax_over": "inputs"}], ids=str
)
def test_padding_has_no_effect(options):
    u = draw_capsules(3, 6, 2, 4)
    layer = build_layer(layers.CapsuleLayer(3, 6, share_weights=True, **options), (None, None, 2, 4))
    mask = np.arange(6) < np.array([[6], [2], [0]])
    padded = np.where(mask[..., None, None], u, np.float32("nan"))
    outputs, couplings = layer(padded, mask=mask), to_numpy(layer.couplings(padded, mask))
    assert_close(outputs[:2], np.concatenate([to_numpy(layer(x)) for x in (u[:1], u[1:2, :2])]))
    assert_close(couplings[1:2, :4], layer.couplings(u[1:2, :2]))
    assert np.isfinite(to_numpy(outputs)).all() and not couplings[1, 4:].any()


@uncompiled
def test_unshared_weights_ignore_padding_too():
    u, mask = draw_capsules(1, 6, 4), np.arange(6)[None] < 4
    layer = build_layer(layers.CapsuleLayer(3, 6), u.shape)
    assert_close(layer(u, mask=mask), oracle.routing(u[:, :4], layer.kernel.numpy()[:4])[0])


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("kind", ["embedding", "lstm", *["bidirectional"] * (BACKEND == "torch")])
def test_a_padded_text_scores_as_the_unpadded_one(kind, tmp_path):
    lstm = keras.layers.LSTM(4, return_sequences=True)
    primary = {
        "embedding": [layers.PrimaryCapsules(4, keep_positions=True), layers.CapsuleDropout(0.1)],
        "lstm": [lstm, layers.Squash()],
        "bidirectional": [keras.layers.Bidirectional(lstm)],
    }
    model = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            keras.layers.Embedding(9, 8, "normal", mask_zero=True),
            *primary[kind],
            layers.CapsuleLayer(2, 4, share_weights=True),
            layers.Length(),
        ]
    )
    tokens = np.array([[3, 1, 4, 0, 0], [1, 5, 2, 6, 5]], "int32")
    model.compile(keras.optimizers.Adam(0.1), MarginLoss())
    losses = [model.train_on_batch(tokens, np.arange(2)) for _ in range(20)]
    assert losses[-1] < losses[0]
    expected = model.predict_on_batch(tokens[:1, :3])
    model.save(tmp_path / "model.keras")
    for network in (model, keras.saving.load_model(tmp_path / "model.keras")):
        assert_close(network.predict_on_batch(tokens)[:1], expected)


def test_shared_weights_take_images_of_any_size():
    capsules = layers.CapsuleLayer(3, 6, share_weights=True)
    model = keras.Sequential([keras.Input((None, None, 8)), layers.PrimaryCapsules(4, True), capsules])
    for sides in ((2, 3), (5, 4), (1, 1)):
        x = draw_normal(2, *sides, 8)
        expected = compute_expected(capsules, "dynamic", oracle.squash(x.reshape(2, -1, 4)))[0]
        assert_close(model.predict_on_batch(x), expected)


@uncompiled
@each_routing
@pytest.mark.parametrize(("size", "strides", "padding"), [(3, 1, "valid"), ((3, 2), (2, 1), "same")])
def test_a_convolution_routes_each_window(routing, size, strides, padding):
    u = draw_capsules(1, 5, 4, 2, 3)
    layer = build_layer(layers.ConvCapsule2D(3, 4, size, strides, padding, routing=routing), u.shape)
    grid = np.pad(u, [(0, 0), (1, 1), (0, 1), (0, 0), (0, 0)]) if padding == "same" else u

    def list_windows(x):
        windows = oracle.windows(x.reshape(*grid.shape[:3], -1), layer.kernel_size, layer.strides)
        return np.moveaxis(windows, 3, -1).reshape(-1, layer.kernel.shape[0], x.shape[-1])

    windows = list_windows(grid)
    if routing == "em":
        kernel, *betas = layer.get_weights()
        children = list_windows(np.arange(grid.size // 3).reshape(*grid.shape[:4], 1))[..., 0].astype(int)
        votes, activations = np.einsum("wid,ijde->wije", windows, kernel), np.linalg.norm(windows, axis=-1)
        expected = routing_oracle.route_by_em(votes, activations, *betas, children, u.size // 3)[0]
    else:
        expected = compute_expected(layer, routing, windows)[0]
    assert_close(layer(u), expected.reshape(layer.compute_output_shape(u.shape)), 5e-4)


@uncompiled
def test_a_convolutions_padding_takes_no_share_of_a_softmax_over_the_inputs():
    u = draw_capsules(1, 1, 1, 2, 3)
    layer = build_layer(layers.ConvCapsule2D(3, 4, padding="same", softmax_over="inputs"), u.shape)
    expected = oracle.routing(u[:, 0, 0], layer.kernel.numpy()[8:10], softmax_over="inputs")[0]
    assert_close(layer(u)[:, 0, 0], expected)


@pytest.mark.parametrize("routing", ROUTINGS if BACKEND == "torch" else ["em"])
def test_a_stack_trains_in_mixed_precision_and_saves(routing, fashion, tmp_path):
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.PixelScaling("standardize"),
            keras.layers.Conv2D(16, 4, 4),
            layers.PrimaryCapsules(4, keep_positions=True),
            layers.ConvCapsule2D(4, 8, strides=2, routing=routing),
            layers.CapsuleLayer(10, 8, routing=routing, share_weights=True),
            layers.Length(),
        ]
    )
    images, labels = fashion.images[:16].astype("float32"), fashion.labels[:16]
    model.compile(keras.optimizers.Adam(0.02), MarginLoss())
    for _ in range(60):
        model.train_on_batch(images, labels)
    scores = model.predict_on_batch(images)
    assert scores.dtype == np.float32 and np.mean(scores.argmax(-1) == labels) >= 0.8
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(images), scores)


@uncompiled
@each_sharing
@each_routing
@pytest.mark.parametrize("rank", [1, 2])
def test_each_routing_learns_with_default_arguments(routing, share_weights, rank, fashion):
    indices = np.flatnonzero(np.isin(fashion.labels, [0, 1, 7, 8]))[:320]
    x, labels = (
        fashion.images[indices] / np.float32(255),
        np.unique(fashion.labels[indices], return_inverse=True)[1],
    )
    if rank == 1:  # four frequencies, at random phases
        phases = np.random.default_rng(0).uniform(0, 7, (len(labels), 1))
        x = np.sin(np.outer(labels + 1, np.arange(64)) / 4 + phases)[..., None].astype("float32")
    convolution = keras.layers.Conv2D if rank == 2 else keras.layers.Conv1D
    model = keras.Sequential(
        [
            keras.Input(x.shape[1:]),
            convolution(16, 5, 2, activation="relu"),
            convolution(32, 4, 2),
            layers.PrimaryCapsules(8, keep_positions=share_weights),
            layers.CapsuleLayer(4, 16, routing=routing, share_weights=share_weights),
            layers.Length(),
        ]
    )
    model.compile("adam", MarginLoss())
    model.fit(x[:256], labels[:256], batch_size=16, epochs=8, verbose=0)
    assert np.mean(model.predict_on_batch(x[256:]).argmax(-1) == labels[256:]) >= 0.7


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: layers.CapsuleLayer(2, 4, routing="bayes"), "'dynamic', 'em', 'inverted_attention'"),
        (lambda: layers.CapsuleLayer(2, 4, routing="em", stop_gradients=True), "only to routing='dynamic'"),
        (lambda: layers.CapsuleLayer(2, 4)(keras.Input((None, 4))), "share_weights=True"),
        (lambda: layers.PrimaryCapsules(4)(keras.Input((None, 8))), "keep_positions=True"),
        (lambda: layers.ConvCapsule2D(2, 4)(keras.Input((5, 5, 8))), "keep_positions=True"),
        (lambda: layers.ConvCapsule2D(2, 4)(keras.Input((5, 2, 2, 4))), r"at least \(3, 3\)"),
        (lambda: layers.ConvCapsule2D(2, 4, (3, 3, 3)), "kernel_size"),
    ],
)
def test_invalid_input_is_named(invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call()
