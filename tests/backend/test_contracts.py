"""What `caps_keras.backend` assumes of each private API. A failure means that a library has changed."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, compile_function, run_python, to_numpy

from caps_keras.backend import keras_internals, runtime


def test_keras_builds_its_loss_on_the_replaced_batch():
    shapes = []

    class Model(keras_internals.SymbolicBuildMixin, keras.Sequential):
        def get_build_batch(self, batch):
            return np.ones((7, 2), "float32"), np.ones((7, 1), "float32")

    model = Model([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", lambda y, y_pred: shapes.append(tuple(y.shape)) or y - y_pred)
    if BACKEND == "tensorflow":  # which builds symbolically only under a strategy
        model._symbolic_build(data_batch=())
    else:
        model.fit(np.ones((3, 2)), np.ones((3, 1)), verbose=0)
    assert shapes[0] == (7, 1)


def test_sublayers_are_listed_at_every_depth():
    inner = keras.Sequential([dense := keras.layers.Dense(1)])
    assert keras_internals.list_sublayers(keras.Sequential([inner])) == [inner, dense]


def test_update_step_can_find_a_variables_index():
    indices, variables = [], [keras.Variable(np.ones(n, "float32")) for n in (1, 2)]

    class Optimizer(keras.optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            indices.append(keras_internals.get_variable_index(self, variable))

    (optimizer := Optimizer()).build(variables)
    optimizer.apply([keras.ops.ones(2), keras.ops.ones(1)], variables[::-1])
    assert indices == [1, 0]


def test_a_callback_can_stop_training():
    class Callback(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            keras_internals.stop_training(self)

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((5, 1)), np.ones(5), batch_size=1, callbacks=[Callback()], verbose=0)
    assert int(model.optimizer.iterations) == 1


@pytest.mark.parametrize("xla", [False, True])
def test_the_runtime_knows_what_compiles_an_operation(xla):
    states = []
    compile_function(lambda x: states.append((runtime.is_under_xla(), runtime.is_eager())) or x, xla=xla)(1.0)
    expected = {"tensorflow": (xla, False), "jax": (True, False), "torch": (False, True)}
    assert states == [expected[BACKEND]]


@pytest.mark.one_backend
def test_tensorflow_replaces_a_row_outside_xla():
    from caps_keras.backend import tensorflow

    replace_row = compile_function(tensorflow.replace_row, xla=False)
    result = replace_row(keras.ops.zeros((3, 2)), keras.ops.array(1), keras.ops.array([5.0, 6.0]))
    assert to_numpy(result).tolist() == [0, 0, 5, 6, 0, 0]


@pytest.mark.one_backend
def test_tensorflow_reports_whether_onednn_is_enabled():
    from caps_keras.backend import tensorflow

    expected = not tensorflow.is_onednn_enabled()
    code = "from caps_keras.backend import tensorflow; print(tensorflow.is_onednn_enabled())"
    assert run_python("-c", code, TF_ENABLE_ONEDNN_OPTS=str(int(expected))).stdout.strip() == str(expected)


@pytest.mark.one_backend
@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_only_the_recurrent_layers_before_a_tensor_get_their_masks_back():
    inputs = keras.layers.Masking()(keras.Input((None, 2)))
    nested, unrelated = (keras.layers.GRU(2, return_sequences=True) for _ in range(2))
    unrelated(inputs)
    keras_internals.restore_recurrent_masks(keras.Sequential([nested])(inputs) + 1)
    # Once Keras passes these masks on by itself, `restore_recurrent_masks` can go.
    assert nested.supports_masking and not unrelated.supports_masking
