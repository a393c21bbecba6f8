"""The images, models and callbacks that a program holds, as arguments of the workflows."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, create_narrow_model
from PIL import Image

import caps_keras
from caps_keras import InputError

on_torch = pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")
not_on_jax = pytest.mark.skipif(BACKEND == "jax", reason="JAX compiles slowly")
QUICK = {"epochs": 3, "learning_rate": 0.01, "verbose": False}


@pytest.fixture(scope="module")
def data(fashion):
    indices = np.flatnonzero(np.isin(fashion.labels, [1, 8, 9]))[:150]
    return caps_keras.datasets.load(
        (fashion.images[indices], np.array(fashion.class_names)[fashion.labels[indices]])
    )


def build_dense(input_shape, num_classes, activation=None):
    layers = [
        keras.layers.Rescaling(1 / 255),
        keras.layers.Flatten(),
        keras.layers.Dense(num_classes, activation),
    ]
    return keras.Sequential([keras.Input(input_shape), *layers], name="dense")


@pytest.mark.one_backend
def test_predict_takes_images_in_any_form(data):
    model, images = caps_keras.open_model("sample"), data.images[:3]
    pictures = [Image.fromarray(x[..., 0]) for x in images]
    expected = caps_keras.predict(model, images)
    assert expected.path.tolist() == ["image 0", "image 1", "image 2"]
    for given in (
        images[..., 0],
        images / 255,
        list(images),
        pictures,
        iter(pictures),
        data.take(np.arange(3)),
    ):
        np.testing.assert_allclose(caps_keras.predict(model, given).score, expected.score, atol=1e-5)
    for given in (images[0], images[0, ..., 0], pictures[0].convert("RGBA")):
        assert caps_keras.predict(model, given).label.tolist() == [expected.label[0]]
    resized = [x.resize((side, side)) for x, side in zip(pictures, (56, 90, 28), strict=True)]
    assert caps_keras.predict(model, resized).label.equals(expected.label)
    labels = np.array(data.class_names)[data.labels[:3]]
    assert caps_keras.evaluate(model, (resized, labels)).accuracy == np.mean(expected.label == labels)


@pytest.mark.one_backend
def test_other_objects_get_an_error_that_names_their_type(data):
    for call, cause in [
        (lambda: caps_keras.predict("sample", 3), "type int"),
        (lambda: caps_keras.predict("sample", ["a.png", data.images[0]]), "list of ndarray, str"),
        (lambda: caps_keras.evaluate(None, data), "type NoneType"),
        (lambda: caps_keras.train(data.images, "run"), "type ndarray"),
        (lambda: caps_keras.train(data, "run", 5), "not int"),
        (lambda: caps_keras.train(data, "run", lambda *_: "text"), "type str"),
        (lambda: caps_keras.train(data, "run", epoch=3), "no option 'epoch'"),
        (lambda: caps_keras.train(data, "run", callbacks=[print]), "keras.callbacks.Callback"),
        (lambda: caps_keras.train(data, "run", build_dense((28, 28, 1), 5)), "5 classes are not"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


@pytest.mark.parametrize("activation", [None, "softmax", "sigmoid"])
def test_a_plain_keras_model_scores_as_it_does_alone(data, activation):
    model = build_dense((28, 28), 3, activation)
    outputs = model.predict_on_batch(data.images[:8, ..., 0])
    rows = caps_keras.predict(model, data.images[:8])
    assert rows.label.tolist() == list(map(str, outputs.argmax(1)))
    assert activation != "softmax" or np.allclose(rows.score, outputs.max(1), atol=1e-5)


def test_a_builder_trains_with_callbacks_that_see_one_fit(data):
    events = []
    recorder = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: events.append("begin"),
        on_train_batch_end=lambda step, logs: step or events.append("step"),
        on_epoch_end=lambda epoch, logs: events.append((epoch, logs["val_loss"] > 0, "val_accuracy" in logs)),
        on_train_end=lambda _: events.append("end"),
    )
    stopping = keras.callbacks.EarlyStopping(min_delta=100, patience=1, restore_best_weights=True)
    run = caps_keras.train(data, "run", build_dense, callbacks=[recorder, stopping], **QUICK)
    assert events == ["begin", "step", (0, True, True), "step", (1, True, True), "end"]
    assert all(map(np.array_equal, caps_keras.open_model("run").get_weights(), stopping.best_weights))
    assert run.evaluation.accuracy > 0.8 and "test images" in run.evaluation.notes[0]
    assert len(caps_keras.train(data, "run", build_dense, callbacks=[stopping], **QUICK).history) == 2


@on_torch
def test_a_model_is_copied_and_compared_beside_a_named_one(data):
    model, dense = (
        create_narrow_model("lite_capsnet", classes=3, decoder=None),
        build_dense((28, 28, 1), 3, "softmax"),
    )
    weights = model.get_weights()
    results = caps_keras.compare(data, "out", [model, dense], seeds=1, **QUICK).results
    assert results.has_capsules.tolist() == [True, False] and results.test_accuracy[1] > 0.9
    assert all(map(np.array_equal, model.get_weights(), weights))


@not_on_jax
@pytest.mark.parametrize("name", [pytest.param("lite_capsnet", marks=on_torch), "mobilenet_v2_mlp"])
def test_from_keeps_the_features_and_never_scores_trained_images(fashion, data, tiny_backbone, name):
    options = {"model_options": {"filters": 4}} if name == "lite_capsnet" else {"weights": tiny_backbone}
    first = caps_keras.train(data, "first", name, **options, **QUICK)
    frozen = {"epochs": 1, "learning_rate": 1e-9, "verbose": False}
    same = caps_keras.train(data, "same", from_model="first", **frozen)
    assert same.evaluation.accuracy == pytest.approx(first.evaluation.accuracy, abs=0.1)
    other = caps_keras.train(fashion.take(np.arange(300)), "other", from_model="first", **frozen)
    assert other.model.class_names == fashion.class_names
    np.testing.assert_allclose(
        other.model.trainable_weights[0].numpy(), first.model.trainable_weights[0].numpy(), atol=1e-5
    )
    reseeded = caps_keras.train(data, "reseeded", from_model="first", seed=1, **frozen)
    assert set(reseeded.evaluation.names) <= set(first.evaluation.names)
