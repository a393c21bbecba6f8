import keras
import numpy as np
import oracle
import pytest
from helpers import BACKEND, assert_close, create_narrow_model, draw_pixels, to_numpy

from caps_keras import CapsuleNetwork, HardTraining, MarginLoss, layers

SHAPE = (12, 14, 3)
IMAGES, LABELS = draw_pixels(14, *SHAPE), np.arange(14) % 3


def create_tiny_network(shape=SHAPE, classes=3):
    """Quick to compile, with a decoder whose output depends strongly on its input."""
    encoder = [
        layers.PixelScaling(),
        layers.PrimaryCapsules(shape[-1]),
        layers.CapsuleLayer(classes, 4, routings=1),
    ]
    model = CapsuleNetwork(shape, encoder, layers.DenseDecoder(shape, units=(16,)))
    model.decoder.set_weights([10 * weight for weight in model.decoder.get_weights()])
    return model


def compute_expected_losses(model, images, present, decoded_classes, margins=()):
    error = (model.reconstruct(images, decoded_classes) - images) / 255
    return oracle.margin_loss(present, model.predict(images, verbose=0), *margins) + 0.0005 * (error**2).sum(
        (1, 2, 3)
    )


def compile_frozen(model):
    model.compile(keras.optimizers.SGD(0.0))
    return model


def measure_fit_loss(model, x=IMAGES, y=LABELS, **options):
    return model.fit(x, y, batch_size=14, verbose=0, **options).history["loss"][-1]


def test_compiled_predict_keeps_the_order_of_many_batches(capsys):
    model = create_narrow_model("dw_capsnet", (20, 20, 1), 3, kernel_size=3)
    images = draw_pixels(43, 20, 20, 1)
    model.compile(jit_compile=BACKEND != "torch")
    scores = model.predict(images, batch_size=4, verbose=2)
    assert "11/11" in capsys.readouterr().out
    assert_close(scores, model(images))
    assert np.abs(scores[1:] - scores[:-1]).max(1).min() > 1e-3 * scores.max()


def test_predict_gives_the_capsules_lengths_whatever_the_batch(fashion):
    model, images = create_narrow_model("cfc_capsnet"), fashion.images[:23]
    scores = model.predict(images, batch_size=16, verbose=0)  # 16 images, then a short batch of 7
    assert_close(scores, np.linalg.norm(model.encode(images), axis=-1))
    assert_close(model.predict_on_batch(images[3:4]), scores[3:4])
    couplings = model.couplings(images[:2])
    assert couplings.shape == (2, 36, 10)
    np.testing.assert_allclose(couplings.sum(-1), 1, rtol=1e-5)


@pytest.mark.parametrize("shape", [SHAPE, (30, 20, 2)])
def test_the_decoder_gets_the_label_in_training_and_the_longest_capsule_otherwise(shape):
    model, images = compile_frozen(create_tiny_network(shape)), draw_pixels(14, *shape)
    # Only class 0 is decoded in plain grey, which is far nearer to these images than the others' noise.
    kernel = model.decoder.stages[0].kernel
    kernel.assign(kernel * np.repeat(np.float32([0, 10, 10]), 4)[:, None])
    by_label, by_length = (
        compute_expected_losses(model, images, np.eye(3)[LABELS], decoded).mean()
        for decoded in (LABELS, None)
    )
    assert by_label != pytest.approx(by_length, rel=1e-4)
    assert measure_fit_loss(model, images) == pytest.approx(by_label, rel=1e-5)
    assert model.evaluate(images, LABELS, verbose=0)[0] == pytest.approx(by_length, rel=1e-5)


def test_class_and_sample_weights_scale_both_terms():
    model, weights = compile_frozen(create_tiny_network()), np.float32([0.5, 2, 0])
    expected = np.mean(weights[LABELS] * compute_expected_losses(model, IMAGES, np.eye(3)[LABELS], LABELS))
    assert measure_fit_loss(model, class_weight=dict(enumerate(weights))) == pytest.approx(expected, rel=1e-5)
    assert measure_fit_loss(model, sample_weight=weights[LABELS]) == pytest.approx(expected, rel=1e-5)


def test_hard_training_changes_the_margins_within_one_fit():
    model = compile_frozen(create_tiny_network())
    history = model.fit(IMAGES, LABELS, epochs=2, callbacks=[HardTraining(1)], verbose=0).history
    expected = [
        compute_expected_losses(model, IMAGES, np.eye(3)[LABELS], LABELS, m).mean()
        for m in [(), (0.95, 0.05)]
    ]
    assert history["loss"] == pytest.approx(expected, rel=1e-5)
    assert model.margins == (0.95, 0.05, 0.5)
    model.compile(loss=MarginLoss())
    with pytest.raises(ValueError, match="without a `loss`"):
        model.fit(IMAGES, LABELS, callbacks=[HardTraining()], verbose=0)


def test_overlapping_images_train_with_multi_hot_labels(fashion):
    first, second = slice(0, 49), slice(49, 98)
    images = np.maximum(fashion.images[first], fashion.images[second])
    present = np.maximum(np.eye(10)[fashion.labels[first]], np.eye(10)[fashion.labels[second]])
    model = create_tiny_network((7, 7, 16), 10)
    images = images.reshape(-1, 7, 7, 16)
    model.compile(keras.optimizers.Adam(0.1))
    # Batches of 24 and a short last one.
    history = model.fit(images, present, batch_size=24, epochs=40, verbose=0).history
    assert history["accuracy"][-1] > 0.7
    one, other = (model.reconstruct(images[:1], fashion.labels[part][:1]) for part in (first, second))
    assert np.abs(one - other).max() > 10


def test_pixels_of_0_to_1_work_as_well():
    model = compile_frozen(create_tiny_network())
    scores = model.predict(IMAGES, verbose=0)
    assert_close(model.predict(IMAGES / 255, verbose=0), scores)
    assert_close(model.predict(IMAGES.astype("float32"), verbose=0), scores)
    assert measure_fit_loss(model, IMAGES / 255) == pytest.approx(measure_fit_loss(model), rel=1e-5)
    # Integers are always 0 to 255, however dark.
    assert model.predict(IMAGES // 128, verbose=0).max() < scores.min()


def test_any_dimension_of_any_class_can_be_perturbed():
    model = create_tiny_network(classes=37)
    capsules = np.repeat(model.encode(IMAGES[:1]), 3, axis=0)
    capsules[1, 36, 2] += 0.25
    capsules[2, 5, 2] += 0.25
    original, tweaked, other_class = model.decode(capsules, [36] * 3)
    assert original.shape == SHAPE
    assert np.abs(tweaked - original).max() > 1
    assert_close(other_class, original)


@pytest.mark.parametrize(
    ("name", "policy"), [("cfc_capsnet", "mixed_bfloat16"), ("dw_capsnet", "mixed_float16")]
)
def test_mixed_precision_trains(name, policy, fashion):
    keras.config.set_dtype_policy(policy)
    model = create_narrow_model(name, (23, 23, 1), dropout=0.1)
    model.compile("adam")
    history = model.fit(fashion.images[:12, :23, :23], fashion.labels[:12], epochs=8, verbose=0).history
    assert np.isfinite(history["loss"]).all() and history["loss"][-1] < history["loss"][0]
    assert model.get_layer("class_capsules").output.dtype == "float32"


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda model: model.fit(IMAGES, LABELS + 1), "from 0 to 2, but one is 3"),
        (lambda model: model.evaluate(IMAGES, np.array(["cat"] * 14)), "but one is 'cat'"),
        (lambda model: model.predict(IMAGES / 127.5 - 1), "these run from -1 to 1"),
        (lambda model: model.fit(IMAGES.astype("uint16") * 257, LABELS), "to 65535"),
        (lambda model: model.encode(draw_pixels(2, 14, 12, 3)), r"\(12, 14, 3\)"),
        (lambda model: model.predict(draw_pixels(2, 14, 12, 3), verbose=0), r"12, 14, 3\)"),
    ],
)
def test_invalid_input_is_named(invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call(compile_frozen(create_tiny_network()))


def test_an_unknown_label_in_a_stream_shows_in_the_loss_and_leaves_the_weights_finite():
    model = create_tiny_network()
    model.compile()
    stream = ((IMAGES, LABELS + 1) for _ in range(4))
    assert np.isnan(model.fit(stream, steps_per_epoch=1, shuffle=False, verbose=0).history["loss"][0])
    assert all(np.isfinite(to_numpy(weight)).all() for weight in model.weights)


def test_tensorflow_compiles_on_a_cpu_only_for_heavy_routing_without_stock_convolutions():
    assert create_narrow_model(classes=120).jit_compile == (BACKEND != "torch")
    assert create_narrow_model(classes=120, tuned=False).jit_compile == (BACKEND == "jax")
    assert create_narrow_model().jit_compile == (BACKEND == "jax")


@pytest.mark.one_backend
def test_tensorflows_autotuner_is_off_unless_a_pipeline_asks_for_it():
    import tensorflow as tf

    feed, asking = (
        create_tiny_network().distribute_strategy.experimental_distribute_dataset,
        tf.data.Options(),
    )
    asking.autotune.enabled = True
    assert feed(tf.data.Dataset.range(2)).options().autotune.enabled is False
    assert feed(tf.data.Dataset.range(2).with_options(asking)).options().autotune.enabled


def test_the_terms_of_the_loss_are_logged_and_evaluate_still_returns_two_values():
    model = create_narrow_model(shape=(9, 9, 1), classes=3, kernel_size=3, routings=1, decoder="thumbnail")
    images, labels, weights = draw_pixels(4, 9, 9, 1), np.array([0, 1, 2, 0]), np.float32([1, 2, 0, 3])
    model.compile(keras.optimizers.SGD(0.0))
    logs = model.fit(images, labels, sample_weight=weights, batch_size=2, shuffle=False, verbose=0).history
    margin_losses = oracle.margin_loss(np.eye(3)[labels], model.predict_on_batch(images))
    assert logs["margin_loss"] == pytest.approx([np.mean(margin_losses * weights)], rel=1e-4)
    assert logs["loss"] == pytest.approx([logs["margin_loss"][0] + logs["reconstruction_loss"][0]], rel=1e-4)
    logs = model.evaluate(images, labels, verbose=0, return_dict=True)
    assert logs["reconstruction_loss"] > 0
    assert model.evaluate(images, labels, verbose=0) == [logs["loss"], logs["accuracy"]]
