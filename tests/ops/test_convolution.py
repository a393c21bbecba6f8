import keras
import numpy as np
import oracle
import pytest
from helpers import BACKEND, assert_close, compile_function, compute_output_and_gradients, draw_normal
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from caps_keras import layers
from caps_keras.backend import runtime
from caps_keras.ops import conv, conv_transpose, cpu, depthwise_conv
from caps_keras.ops.cpu import convolution, depthwise, thin_winograd, winograd
from caps_keras.ops.cpu.toom_cook import create_axis_transform

HAS_XLA = BACKEND != "torch"


def assert_all_close(actual, expected):
    for pair in zip(keras.tree.flatten(actual), keras.tree.flatten(expected), strict=True):
        assert_close(*pair)


def assert_matches_oracle(function, x, kernel, strides, hide_batch=False):
    y = oracle.conv(x, kernel, strides)
    dy = draw_normal(*y.shape, seed=1)
    actual = compute_output_and_gradients(function, (x, kernel), dy, hide_batch)
    assert_all_close(actual, (y, oracle.conv_gradients(x, kernel, strides, dy)))


@pytest.mark.one_backend
@given(st.integers(1, 9), st.integers(0, 30), st.integers(1, 4), st.integers(1, 8))
def test_toom_cook_is_exact(kernel_size, margin, stride, tile_size):
    x = draw_normal(kernel_size + margin).astype(float)
    kernel = draw_normal(kernel_size, seed=1).astype(float)
    axis = create_axis_transform(len(x), kernel_size, stride, tile_size)
    tiles = axis.output_matrix @ ((axis.kernel_matrix @ kernel)[:, None] * (axis.input_matrix @ x))
    np.testing.assert_allclose(
        tiles.T.ravel()[: axis.output_size], np.correlate(x, kernel)[::stride], atol=1e-7
    )


@pytest.mark.parametrize(
    ("shape", "kernel_size", "strides", "planned_channels"),
    [
        ((3, 19, 19, 64), (9, 9), (2, 2), 256),  # CapsNet at 28 pixels
        ((2, 24, 24, 64), (9, 9), (2, 2), 512),  # and at 32: the largest tiles
        ((2, 11, 14, 5), (3, 3), (1, 1), 512),
        ((1, 18, 25, 3), (7, 4), (3, 2), 256),
    ],
)
def test_winograd_matches_the_oracle(shape, kernel_size, strides, planned_channels, monkeypatch, create_spy):
    # Unbatched products are slow to trace, so only the kernel with the fewest points uses them.
    monkeypatch.setattr(winograd, "MIN_UNBATCHED_SIZE", 1 if kernel_size == (3, 3) else 10**6)
    monkeypatch.setattr(runtime, "uses_onednn", lambda: False)
    planned_shapes = (128, *shape[1:3], planned_channels), (*kernel_size, planned_channels, planned_channels)
    tiling = winograd.find_best_tiling(*planned_shapes, strides)
    assert max(tiling.rows.tile_size, tiling.columns.tile_size) >= 4
    monkeypatch.setattr(convolution, "select_tiling", lambda *_: tiling)
    winograd_conv = create_spy(winograd, "winograd_conv")
    x, kernel = np.abs(draw_normal(*shape)), draw_normal(*kernel_size, shape[-1], 6)
    assert_matches_oracle(lambda x, k: conv(x, k, strides), x, kernel, strides, shape[0] == 3)
    assert winograd_conv.called


@pytest.mark.parametrize(("shape", "kernel_size"), [((7, 31, 31, 3), (9, 9)), ((1, 40, 28, 4), (7, 8))])
def test_thin_convolution_matches_the_oracle(shape, kernel_size, create_spy):
    thin_conv = create_spy(convolution, "thin_winograd_conv")
    x, kernel = np.abs(draw_normal(*shape)), draw_normal(*kernel_size, shape[-1], 4)
    assert thin_winograd.find_row_transform(shape[1:], kernel.shape).tile_size >= 6
    assert not convolution.select_tiling(ops.convert_to_tensor(x), kernel, (1, 1))
    assert_matches_oracle(conv, x, kernel, (1, 1), shape[0] == 7)
    assert thin_conv.called == HAS_XLA


@pytest.mark.parametrize(
    ("shape", "kernel_size", "strides"),
    [((7, 13, 16, 3), (5, 5), (1, 1)), ((1, 12, 9, 5), (4, 3), (2, 3)), ((2, 5, 5, 1), (5, 5), (1, 1))],
)
def test_direct_convolution_matches_the_oracle(shape, kernel_size, strides, monkeypatch):
    monkeypatch.setattr(convolution, "select_tiling", lambda *_: None)
    x, kernel = draw_normal(*shape), draw_normal(*kernel_size, shape[-1], 4)
    assert_matches_oracle(lambda x, k: conv(x, k, strides), x, kernel, strides, shape[0] == 7)


@pytest.mark.parametrize(
    ("shape", "kernel_size", "strides"),
    [((7, 14, 17, 4), (5, 5), (2, 2)), ((1, 9, 8, 3), (3, 4), (1, 1)), ((2, 10, 12, 2), (2, 2), (3, 3))],
)
def test_depthwise_convolution_matches_the_oracle(shape, kernel_size, strides, monkeypatch, create_spy):
    monkeypatch.setattr(depthwise, "ALIASING_CHANNELS", 4)
    tuned_conv = create_spy(convolution, "shifted_depthwise_conv" if HAS_XLA else "dilated_depthwise_conv")
    x, kernel = draw_normal(*shape), draw_normal(*kernel_size, shape[-1], 1)
    diagonal = kernel * np.eye(shape[-1])
    expected = oracle.conv(x, diagonal, strides)
    dy = draw_normal(*expected.shape, seed=1)
    dx, d_diagonal = oracle.conv_gradients(x, diagonal, strides, dy)
    y, gradients = compute_output_and_gradients(
        lambda x, k: depthwise_conv(x, k, strides), (x, kernel), dy, shape[0] == 7
    )
    assert_close(y, expected)
    assert_close(gradients[0], dx)
    assert_close(gradients[1], np.einsum("hwcc->hwc", d_diagonal)[..., None])
    assert tuned_conv.called


def test_a_wide_first_convolution_matches_the_oracle(create_spy):
    transposed_layout = create_spy(convolution, "_convolve_in_winograd_layout")
    x, kernel = draw_normal(7, 9, 12, 3), draw_normal(3, 5, 3, convolution.MIN_WIDE_FILTERS)
    assert_matches_oracle(conv, x, kernel, (1, 1), hide_batch=True)
    assert transposed_layout.called == (BACKEND == "tensorflow")


@pytest.mark.parametrize("batch_size", [1, 3])
def test_transposed_convolution_matches_the_oracle(batch_size, monkeypatch, create_spy):
    monkeypatch.setattr(runtime, "uses_onednn", runtime.uses_tensorflow_kernels)
    custom_gradient = create_spy(convolution, "_compute_kernel_gradient")
    stock_operation = create_spy(convolution.reference, "conv_transpose")
    x, kernel = draw_normal(batch_size, 5, 7, 4), draw_normal(3, 5, 2, 4)
    dy = draw_normal(batch_size, 7, 11, 2)
    # The operation is the gradient of a convolution's input, so `x` and `dy` swap roles in the oracle.
    y, d_kernel = oracle.conv_gradients(dy, kernel, (1, 1), x)
    actual = compute_output_and_gradients(conv_transpose, (x, kernel), dy)
    assert_all_close(actual, (y, oracle.conv(dy, kernel), d_kernel))
    assert custom_gradient.called == HAS_XLA
    if BACKEND == "tensorflow":  # oneDNN is slow on a batch of 1
        assert {call.args[0].shape[0] for call in stock_operation.call_args_list} == {max(batch_size, 2)}


def test_winograd_is_selected_only_where_it_is_faster_and_accurate(monkeypatch):
    def select_tiling(batch_size=128, dtype="float32"):
        x = keras.KerasTensor((batch_size, 23, 23, 256), dtype)
        return convolution.select_tiling(x, keras.KerasTensor((9, 9, 256, 256), dtype), (2, 2))

    assert select_tiling() and select_tiling(batch_size=None)
    assert not select_tiling(batch_size=1)
    assert not select_tiling(dtype="float16") and not select_tiling(dtype="bfloat16")
    monkeypatch.setattr(runtime, "get_device_type", lambda: "gpu")
    assert not select_tiling()


TUNED_OPERATIONS = {
    "Conv2D": "conv",
    "SeparableConv2D": "depthwise_conv",
    "Conv2DTranspose": "conv_transpose",
}
IS_PADDING_TUNED = BACKEND != "torch"


@pytest.mark.parametrize(
    ("name", "options", "is_tuned"),
    [
        ("Conv2D", {"strides": 2, "activation": "relu"}, True),
        ("Conv2D", {"activation": "softmax"}, True),
        ("Conv2D", {"padding": "same", "use_bias": False}, IS_PADDING_TUNED),
        ("Conv2D", {"padding": "same", "strides": 2}, IS_PADDING_TUNED),
        ("Conv2D", {"padding": "same", "strides": (4, 3)}, IS_PADDING_TUNED),
        ("Conv2D", {"dilation_rate": 2}, False),
        ("SeparableConv2D", {"strides": 2}, True),
        ("SeparableConv2D", {"padding": "same"}, IS_PADDING_TUNED),
        ("SeparableConv2D", {"depth_multiplier": 2}, False),
        ("Conv2DTranspose", {"activation": "tanh"}, True),
        ("Conv2DTranspose", {"strides": 2}, False),
    ],
)
def test_fast_layers_run_the_tuned_operation_and_match_the_stock_layers(name, options, is_tuned, create_spy):
    tuned_operation = create_spy(cpu, TUNED_OPERATIONS[name])
    # JAX would compile a random initializer for each shape.
    prefixes = ("depthwise", "pointwise") if name == "SeparableConv2D" else ("kernel",)
    options = options | {f"{prefix}_initializer": "zeros" for prefix in prefixes}
    stock = getattr(keras.layers, name)(4, 3, **options)
    fast = getattr(layers, f"Fast{name}")(4, 3, **options)
    x = draw_normal(2, 9, 10, 3)
    for layer in (stock, fast):
        layer.build(x.shape)
        layer.set_weights([draw_normal(*weight.shape, scale=0.3) for weight in stock.weights])
    run_layers = compile_function(lambda x: (fast(x, training=True), stock(x)), xla=False)
    assert_close(*run_layers(ops.convert_to_tensor(x)))
    assert tuned_operation.called == is_tuned


@pytest.mark.parametrize(
    ("options", "is_tuned"),
    [
        ({"pool_size": (2, 5)}, True),
        ({"pool_size": (2, 4), "padding": "same"}, False),
        ({"strides": 1}, False),
    ],
)
def test_fast_pooling_runs_the_tuned_operation_and_matches_the_stock_layer(options, is_tuned, create_spy):
    tuned_operation = create_spy(cpu, "max_pool")
    x, stock = draw_normal(2, 6, 10, 3), keras.layers.MaxPooling2D(**options)
    fast = layers.FastMaxPooling2D(**options)
    if is_tuned:
        dy = draw_normal(*stock.compute_output_shape(x.shape))
        assert_all_close(*(compute_output_and_gradients(layer, (x,), dy) for layer in (fast, stock)))
    else:
        assert_close(fast(x), stock(x))
    assert tuned_operation.called == is_tuned


@pytest.mark.skipif(not HAS_XLA, reason="PyTorch runs the stock operation")
def test_equal_maxima_share_their_gradient_under_xla():
    layer = layers.FastMaxPooling2D()
    gradient = compile_function(ops.grad(lambda x: ops.sum(layer(x))))(ops.ones((1, 2, 2, 1)))
    assert_close(gradient, np.full((1, 2, 2, 1), 0.25))
