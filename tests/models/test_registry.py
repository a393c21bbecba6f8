import keras
import numpy as np
import oracle
import pytest
import routing_oracle
from helpers import (
    BACKEND,
    ROOT,
    assert_close,
    count_sizes,
    create_narrow_model,
    draw_normal,
    draw_pixels,
    to_numpy,
)

import caps_keras
from caps_keras.layers.deepcaps import RoutedCapsuleCell
from caps_keras.models import cost
from caps_keras.models.cost import count_multiply_adds

GREY, COLOUR, LARGE = (28, 28, 1), (32, 32, 3), (64, 64, 3)


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("name", "shape", "options", "weights"),
    [
        ("capsnet", GREY, {}, 8_215_568),
        ("capsnet", COLOUR, {}, 11_749_120),
        ("capsnet", COLOUR, {"primary_filters": 64}, 5_801_536),
        ("capsnet", COLOUR, {"primary_filters": 32}, 4_810_272),
        ("cfc_capsnet", GREY, {}, 5_742_369),
        ("cfc_capsnet", COLOUR, {"dropout": 0.1}, 5_887_267),
        ("efficient_capsnet", GREY, {"decoder": None}, 161_824),
    ],
)
def test_weight_counts_with_10_classes(name, shape, options, weights):
    assert sum(count_sizes(name, shape, 10, **options)[:3]) == weights


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("name", "shape", "weights"),
    [
        ("dw_capsnet", COLOUR, 15_502_080),
        ("sc_capsnet", COLOUR, 25_946_368),
        ("dw_capsnet_mini", COLOUR, 8_482_048),
        ("sc_capsnet_mini", COLOUR, 11_614_976),
        ("dw_capsnet_max", LARGE, 31_403_264),
        ("sc_capsnet_max", LARGE, 41_847_552),
    ],
)
def test_weight_counts_of_the_dw_paper(name, shape, weights):
    assert count_sizes(name, shape, 29).weights == weights


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("shape", "capsule_count", "decoder_weights"), [(GREY, 640, 58_417), (LARGE, 2560, 67_571)]
)
def test_deepcaps_has_the_published_layer_sizes(shape, capsule_count, decoder_weights):
    stem = (9 * shape[-1] + 1 + 2) * 128
    convolutions = 9 * (4 * 128 * 128 + 128 * 256 + 10 * 256 * 256)
    routings = 9 * 8 * 256 + capsule_count * 10 * 8 * 32
    assert count_sizes("deepcaps", shape, 10)[:3] == (stem + convolutions + routings, 0, decoder_weights)


@pytest.mark.one_backend
def test_the_cfc_head_gives_the_network_of_version_0_2_1():
    stored = caps_keras.open_model(ROOT / "tests" / "stored" / "lite-0.2.1.keras")
    filters, routings = stored.get_layer("conv1").filters, stored.encoder[-1].routings
    options = {
        "head": "cfc",
        "filters": filters,
        "routings": routings,
        "decoder": stored.decoder and "thumbnail",
    }
    model = caps_keras.create_model("lite_capsnet", stored.image_shape, stored.num_classes, **options)
    model.set_weights(stored.get_weights())
    images = draw_pixels(3, *stored.image_shape)
    assert_close(model(images), stored(images))


@pytest.mark.one_backend
@pytest.mark.parametrize("shape", [GREY, (33, 33, 3), (40, 64, 1), (224, 224, 3)])
def test_lite_capsnet_stays_small_at_any_size(shape):
    assert count_sizes("lite_capsnet", shape, 29).weights < 600_000


def test_the_dw_papers_figure_1_can_be_built():
    options = {
        "kernel_size": 3,
        "primary_kernel_size": 5,
        "primary_strides": 1,
        "pool": True,
        "decoder": None,
    }
    model = caps_keras.create_model("dw_capsnet", COLOUR, 2, **options)
    assert model.get_layer("primary_capsules").output.shape == (None, 2704, 16)


# Compiling takes most of the time, so the backends that compile take one model of each kind.
@pytest.mark.parametrize(
    "name", caps_keras.list_models() if BACKEND == "torch" else ["cfc_capsnet", "dw_capsnet_mini"]
)
def test_every_model_fits_real_images_on_five_seeds(name, fashion, tiny_backbone):
    images, labels = fashion.images[:32], fashion.labels[:32]
    model = create_narrow_model(name, decoder=None)
    model.compile(keras.optimizers.Adam(0.005))
    for seed in range(5):
        keras.utils.set_random_seed(seed)
        model.set_weights(create_narrow_model(name, decoder=None).get_weights())
        for variable in model.optimizer.variables:
            if "learning_rate" not in variable.path:
                variable.assign(np.zeros_like(variable.numpy()))
        for _ in range(120):
            model.reset_metrics()
            if (accuracy := model.train_on_batch(images, labels, return_dict=True)["accuracy"]) >= 0.8:
                break
        assert accuracy >= 0.8, f"seed {seed}"


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("capsnet", (48, 48, 1)),
        ("cfc_capsnet", (40, 64, 3)),
        ("dw_capsnet_mini", (40, 64, 1)),
        ("sc_capsnet", (28, 28, 3)),
        pytest.param("deepcaps", (20, 17, 3), marks=pytest.mark.one_backend),
        ("lite_capsnet", (28, 41, 3)),
    ],
)
def test_the_tuned_and_stock_paths_agree_at_any_image_size(name, shape):
    tuned, stock = (create_narrow_model(name, shape, 3, tuned=tuned, filters=32) for tuned in (True, False))
    stock.set_weights(tuned.get_weights())
    images = draw_pixels(13, *shape)
    assert_close(tuned.predict_on_batch(images), stock.predict_on_batch(images))


@pytest.mark.parametrize("head", ["capsules", "softmax"] if BACKEND == "torch" else ["capsules"])
def test_skip_connections_add_a_block_s_input_and_no_weights(head, tmp_path):
    options = {"shape": (8, 8, 1), "classes": 3, "extra_convs": 2, "head": head}
    plain, model = (create_narrow_model("lite_capsnet", skip_connections=x, **options) for x in (False, True))
    assert cost.count_sizes(model) == cost.count_sizes(plain)
    blocks = [layer for layer in model.encoder if isinstance(layer, keras.Model)]
    assert [block.name for block in blocks] == ["conv5_block", "conv7_block"]
    x = draw_normal(2, *blocks[0].input_shape[1:])
    convolution, normalization, activation = blocks[0].layers[1:4]
    assert_close(blocks[0](x), x + to_numpy(activation(normalization(convolution(x)))))
    images = draw_pixels(4, 8, 8, 1)
    model(images, training=True)
    assert normalization.moving_mean.numpy().any()
    model.save(tmp_path / "model.keras")
    assert_close(caps_keras.open_model(tmp_path / "model.keras")(images), model(images))


def test_a_separable_model_may_take_its_images_a_few_at_a_time():
    options = {"kernel_size": 3, "decoder": None, "routings": 1}
    tuned, stock = (
        create_narrow_model("dw_capsnet", (9, 9, 3), 3, tuned=tuned, **options) for tuned in (True, False)
    )
    stock.set_weights(tuned.get_weights())
    images, labels = draw_pixels(35, 9, 9, 3), np.arange(35) % 3
    for model in (tuned, stock):
        model.compile(keras.optimizers.SGD(1.0), jit_compile=model is tuned and BACKEND != "torch")
        model.train_on_batch(images, labels)
    assert_close(tuned.predict_on_batch(images), stock.predict_on_batch(images))


def test_capsnet_matches_the_oracle_from_pixels_to_scores():
    model, images = create_narrow_model(decoder=None, scaling="unit"), draw_pixels(13, *GREY)
    first, first_bias, second, second_bias, kernel = (w.numpy() for w in model.trainable_weights)
    features = (
        oracle.conv(np.maximum(0, oracle.conv(images / 255, first) + first_bias), second, (2, 2))
        + second_bias
    )
    capsules = oracle.routing(oracle.squash(features.reshape(13, -1, 8)), kernel)[0]
    assert_close(model.predict(images, verbose=0), np.linalg.norm(capsules, axis=-1))


@pytest.mark.skipif(BACKEND != "torch", reason="independent of the backend, and PyTorch does not compile")
def test_the_last_cell_of_deepcaps_matches_the_oracle():
    cell, x = RoutedCapsuleCell(2, 4), draw_normal(1, 5, 7, 8, scale=0.3)
    actual = cell(x)
    kernel, *kernels = cell.get_weights()

    def convolve_capsules(x, kernel, strides=(1, 1)):
        y = oracle.conv(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), kernel, strides)
        return oracle.squash(y.reshape(-1, 4)).reshape(y.shape)

    grid = convolve_capsules(x, kernels[0], (2, 2))
    padded = np.pad(grid, [(0, 0), (1, 1), (1, 1), (0, 0)])
    votes = [oracle.conv(x, kernel.reshape(3, 3, 4, 8)).reshape(-1, 4) for x in np.split(padded, 2, -1)]
    skipped = routing_oracle.route_dynamically(np.stack(votes), None)[0]
    outputs = convolve_capsules(convolve_capsules(grid, kernels[1]), kernels[2]).reshape(-1, 4) + skipped
    assert_close(actual[0], np.concatenate([outputs, x.reshape(-1, 4)]))


def test_multiply_adds():
    convolutions = 19 * 19 * 81 * 8 + 6 * 6 * 81 * 8 * 16
    assert count_multiply_adds(create_narrow_model()) == convolutions + 72 * 10 * 16 * (8 + 5)


@pytest.mark.parametrize(
    ("name", "smallest"),
    [("capsnet", 17), ("cfc_capsnet", 23), ("dw_capsnet_mini", 13), ("sc_capsnet_max", 21)],
)
def test_a_small_image_is_rejected_with_the_minimum_size(name, smallest):
    with pytest.raises(ValueError, match=f"at least {smallest}x{smallest}, not {smallest - 1}x40"):
        create_narrow_model(name, (smallest - 1, 40, 1))
    assert create_narrow_model(name, (smallest, smallest, 1)).output_shape == (None, 10)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("capsnet", (224, 224, 3), 1000), {}, r"44,302,336,000 weights .* cfc_capsnet"),
        (("capsnet", (4000, 3000, 3), 2), {}, r"weights .* smaller images"),
        (("capsnet", GREY, 10), {"filters": 10**7}, r"weights .* fewer filters"),
        (("resnet", GREY, 10), {}, "'capsnet', 'cfc_capsnet'"),
        (("capsnet", (28, 28), 10), {}, "height, width, channels"),
        (("capsnet", GREY, 1), {}, "num_classes"),
        (("capsnet", GREY, 10), {"decoder": "gan"}, "'dense', 'deconv', 'thumbnail'"),
        (("capsnet", GREY, 10), {"width": 3}, "capsnet has no option 'width'"),
        (("lite_capsnet", GREY, 10), {"head": "softmax", "routings": 2}, "softmax head has no option"),
        (("backbone_capsnet", GREY, 10), {"fine_tune": 2}, "from 0 to 1"),
    ],
)
def test_a_model_that_cannot_be_built_is_rejected(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        caps_keras.create_model(*arguments, **options)
