import keras
import numpy as np
import oracle
import pytest
from helpers import assert_close, compile_function, compute_output_and_gradients, draw_normal, to_numpy
from keras import ops

from caps_keras import MarginLoss, layers
from caps_keras.ops import dynamic_routing, length, squash
from caps_keras.ops.cpu import routing


@pytest.mark.parametrize(
    ("batch_size", "input_count", "options", "uses_sweeps"),
    [
        (9, 30, {}, True),
        (16, 13, {"routings": 1}, True),
        (11, 3, {"routings": 4}, True),
        (9, 12, {"stop_gradients": True}, True),
        (1, 30, {}, False),
        (9, 30, {"routings": 2, "stop_gradients": True, "tuned": False}, False),
        (9, 30, {"softmax_over": "inputs"}, False),
    ],
)
def test_outputs_and_gradients_match_the_oracle(
    batch_size, input_count, options, uses_sweeps, monkeypatch, create_spy
):
    monkeypatch.setattr(routing, "BLOCK_SIZE", 2000)
    monkeypatch.setattr(routing, "MAX_FUSED_TERMS", 3)
    monkeypatch.setattr(routing, "MIN_BLOCKED_BATCH", 8)
    route_by_sweeps = create_spy(routing, "_route_by_sweeps")
    inputs = draw_normal(batch_size, input_count, 4, scale=0.5), draw_normal(input_count, 5, 4, 6, scale=0.5)
    dv = draw_normal(batch_size, 5, 6)
    v, gradients = compute_output_and_gradients(
        lambda u, kernel: dynamic_routing(u, kernel, **options), inputs, dv, hide_batch=batch_size == 11
    )
    assert route_by_sweeps.called == uses_sweeps
    oracle_options = options.get("routings", 3), options.get("softmax_over", "outputs")
    expected, couplings = oracle.routing(*inputs, *oracle_options)
    assert_close(v, expected)

    def compute_loss(input_index, element_index, step):
        u, kernel = perturbed = [x.astype(float) for x in inputs]
        perturbed[input_index].flat[element_index] += step
        if options.get("stop_gradients"):  # the couplings are constants
            return np.sum(oracle.squash(np.einsum("bij,bid,ijde->bje", couplings, u, kernel)) * dv)
        return np.sum(oracle.routing(u, kernel, *oracle_options)[0] * dv)

    for input_index, gradient in enumerate(map(to_numpy, gradients)):
        for index in np.random.default_rng(0).choice(gradient.size, 20):
            slope = (compute_loss(input_index, index, 1e-6) - compute_loss(input_index, index, -1e-6)) / 2e-6
            assert abs(gradient.flat[index] - slope) < 1e-4 * np.abs(gradient).max()


def test_each_inputs_couplings_sum_to_one_over_the_outputs():
    layer, u = layers.CapsuleLayer(5, 6, kernel_initializer="ones"), draw_normal(3, 20, 4)
    layer.build(u.shape)
    layer.kernel.assign(draw_normal(20, 5, 4, 6, scale=0.5))
    couplings = to_numpy(compile_function(layer.couplings, xla=False)(ops.convert_to_tensor(u)))
    np.testing.assert_allclose(couplings.sum(axis=2), 1, rtol=1e-5)
    assert_close(couplings, oracle.routing(u, layer.kernel.numpy())[1])
    assert couplings.std() > 0.05


@pytest.mark.one_backend
@pytest.mark.parametrize("softmax_over", ["outputs", "inputs"])
@pytest.mark.parametrize(
    ("input_count", "class_count"), [(16, 2), (16, 100), (36, 10), (1152, 10), (4000, 2), (2048, 100)]
)
def test_initial_lengths_are_not_saturated(input_count, class_count, softmax_over):
    layer = layers.CapsuleLayer(class_count, 16, softmax_over=softmax_over)
    u = oracle.squash(draw_normal(2, input_count, 8))
    layer.build(u.shape)
    lengths = np.linalg.norm(oracle.routing(u, layer.kernel.numpy(), 3, softmax_over)[0], axis=-1)
    assert 0.03 < lengths.mean() < 0.8 and lengths.max() < 0.97
    if softmax_over == "outputs":
        assert lengths.mean() > 0.1 and lengths.min() > 0.02


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("magnitude", [0, 1e-20, 1e6])
def test_squash_and_length_have_finite_gradients(policy, magnitude):
    keras.config.set_dtype_policy(policy)
    magnitude = (
        min(magnitude, 6e4) if policy == "mixed_float16" else magnitude
    )  # the maximum of float16 is 65,504
    x = ops.convert_to_tensor(np.full((2, 3, 8), magnitude, "float32"))
    for function in (squash, length, layers.Squash(), layers.Length()):
        gradient = ops.grad(lambda x, f=function: ops.sum(ops.cast(f(x), "float32")))(x)
        assert np.isfinite(to_numpy(function(x))).all() and np.isfinite(to_numpy(gradient)).all()


def test_routing_has_finite_gradients_at_extreme_magnitudes():
    def compute_loss(u, kernel):
        return ops.sum(length(dynamic_routing(u, kernel)))

    compute_gradients = compile_function(ops.grad(compute_loss, (0, 1)))
    for magnitude in (0, 1e6):
        gradients = compute_gradients(
            *map(ops.convert_to_tensor, (draw_normal(16, 6, 4, scale=magnitude), draw_normal(6, 3, 4, 4)))
        )
        assert all(np.isfinite(to_numpy(gradient)).all() for gradient in gradients)


def test_three_stacked_capsule_layers_train_in_a_sequential_model(fashion):
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.PixelScaling("standardize"),
            keras.layers.AveragePooling2D(4),
            keras.layers.Flatten(),
            keras.layers.Dense(96),
            layers.PrimaryCapsules(8),
            layers.CapsuleLayer(12, 8),
            layers.CapsuleLayer(12, 8),
            layers.CapsuleLayer(10, 8),
            layers.Length(),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), MarginLoss(), metrics=["accuracy"])
    history = model.fit(
        fashion.images[:128], fashion.labels[:128], epochs=20, batch_size=64, verbose=0
    ).history
    assert np.isfinite(history["loss"]).all()
    assert history["accuracy"][-1] > 0.6
