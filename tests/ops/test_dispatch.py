"""Selecting an implementation, and the `gpu` one, forced on any device."""

import inspect

import keras
import pytest
from helpers import (
    BACKEND,
    assert_close,
    compile_function,
    draw_normal,
)
from keras import ops

import caps_keras
from caps_keras.ops import dispatch, gpu, reference


def assert_matches_reference(name, x, kernel, *arguments):
    """Compares the output and both gradients. TensorFlow is not told the batch size."""

    def compute_results(implementation, x, kernel):
        def run(x, kernel):
            return getattr(implementation, name)(x, kernel, *arguments)

        gradients = ops.grad(lambda *tensors: ops.sum(ops.sin(run(*tensors))), (0, 1))
        return run(x, kernel), *gradients(x, kernel)

    both = compile_function(
        lambda x, kernel: [compute_results(i, x, kernel) for i in (gpu, reference)], (x, kernel)
    )
    for actual, expected in zip(*both(ops.array(x), ops.array(kernel)), strict=True):
        assert_close(actual, expected)


@pytest.mark.one_backend
class TestDispatch:
    @pytest.mark.parametrize(("device", "expected"), [("cpu", "cpu"), ("gpu", "gpu"), ("tpu", "reference")])
    def test_the_device_selects_the_implementation(self, device, expected, monkeypatch, force_implementation):
        force_implementation("")
        monkeypatch.setattr(keras.distribution, "list_devices", lambda: [f"{device}:0"])
        assert dispatch.select_implementation() == expected
        assert dispatch.select_implementation(tuned=False) == "reference"

    def test_the_environment_variable_overrides_the_device(self, force_implementation):
        force_implementation("gpu")
        assert dispatch.get_implementation() is gpu and dispatch.get_implementation(tuned=False) is reference
        force_implementation("cuda")
        with pytest.raises(caps_keras.InputError, match=r"CAPS_KERAS_IMPLEMENTATION.*'gpu', not 'cuda'"):
            dispatch.select_implementation()

    @pytest.mark.parametrize("name", reference.__all__)
    def test_implementations_have_the_same_signatures(self, name):
        functions = [getattr(implementation, name) for implementation in dispatch.IMPLEMENTATIONS.values()]
        assert len({tuple(inspect.signature(function).parameters) for function in functions}) == 1


# The zoo's kernel sizes on the feature maps of its 28, 32 and 64 pixel images, then irregular shapes.
@pytest.mark.parametrize(
    ("name", "shape", "kernel_size", "strides"),
    [
        ("conv", (27, 27, 1), (9, 9), (1, 1)),
        ("conv", (32, 21, 3), (5, 4), (1, 2)),
        ("conv", (23, 23, 6), (9, 9), (2, 2)),
        ("conv", (14, 16, 6), (5, 2), (2, 3)),
        ("depthwise_conv", (23, 23, 3), (9, 9), (2, 2)),
        ("depthwise_conv", (25, 26, 3), (7, 7), (2, 2)),
        ("depthwise_conv", (60, 29, 3), (3, 5), (2, 2)),
        ("depthwise_conv", (13, 9, 2), (5, 4), (1, 1)),
    ],
)
def test_convolutions_match_the_reference(name, shape, kernel_size, strides):
    kernel = draw_normal(*kernel_size, shape[-1], 4 if name == "conv" else 1, scale=0.05)
    assert_matches_reference(name, draw_normal(3, *shape), kernel, strides)


@pytest.mark.skipif(BACKEND != "torch", reason="independent of the backend, and PyTorch does not compile")
@pytest.mark.parametrize(
    ("name", "kernel_shape"),
    [("conv", (3, 3, 3, 2)), ("conv", (3, 3, 6, 2)), ("depthwise_conv", (3, 3, 6, 1))],
)
def test_the_stock_operation_runs_above_the_memory_bound(name, kernel_shape, monkeypatch):
    x, kernel, calls = ops.ones((2, 9, 9, kernel_shape[2])), ops.ones(kernel_shape), []
    stock = getattr(reference, name)
    monkeypatch.setattr(reference, name, lambda *arguments: calls.append(arguments[0]) or stock(*arguments))
    expected = getattr(gpu, name)(x, kernel, (2, 2))
    assert not any(argument is x for argument in calls)
    monkeypatch.setattr(gpu.memory, "MAX_WORKSPACE_ELEMENTS", 100)
    assert_close(getattr(gpu, name)(x, kernel, (2, 2)), expected)
    assert calls[-1] is x
