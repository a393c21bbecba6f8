import dataclasses
import shutil

import keras
import numpy as np
import pytest
from helpers import (
    BACKEND,
    ROOT,
    assert_close,
    compile_function,
    draw_normal,
    draw_pixels,
    to_numpy,
    write_photos,
)

import caps_keras
from caps_keras import layers
from caps_keras.tasks import SingleLabelTask
from caps_keras.training.config.recipe import STRONG, Distortion, Recipe
from caps_keras.training.engine.augmentation import apply_augmentation, augment_on_host, draw_parameters
from caps_keras.training.engine.batches import TrainingBatches
from caps_keras.training.engine.devices import Devices
from caps_keras.training.engine.inputs import StepInputs
from caps_keras.training.engine.muon import STEP_SIZE, ConvolutionMuon

PLAIN = Recipe(1, 1, 0.1)


def augment_images(images, **changes):
    recipe = dataclasses.replace(PLAIN, **changes)
    parameters = draw_parameters(recipe, images.shape, np.random.default_rng(0))
    run = compile_function(
        lambda images, parameters: apply_augmentation(keras.ops, images, recipe, parameters)
    )
    in_step = keras.ops.convert_to_numpy(run(keras.ops.array(images), keras.ops.array(parameters)))
    assert np.abs(augment_on_host(images, recipe, parameters).astype(int) - in_step).max() <= 1
    return in_step


def distort_images(images, **amounts):
    return augment_images(images, distortion=Distortion(**amounts))


def test_augmentation_gives_the_pixels_of_version_0_2_1():
    """Pillow truncated where the tensors round, and the stored images were rounded after each change."""
    with np.load(ROOT / "tests/stored/augmentation-0.2.1.npz") as stored:
        images = stored["images"]
        assert np.array_equal(
            augment_images(images, max_shift=2, mirror=True, distortion=Distortion(erase=0.4)),
            stored["shifted"],
        )
        assert (
            np.abs(
                augment_images(images, mirror=True, distortion=STRONG) - stored["strong"].astype(int)
            ).max()
            <= 4
        )


@pytest.mark.one_backend
class TestAugmentation:
    def test_shifts_stay_within_their_limit(self):
        images = np.zeros((200, 9, 9, 1), "uint8")
        images[:, 4, 4] = 1
        _, rows, columns, _ = augment_images(images, max_shift=2).nonzero()
        assert set(rows) == set(columns) == {2, 3, 4, 5, 6}

    def test_a_dot_moves_as_far_as_it_may_along_each_axis(self):
        images = np.zeros((300, 20, 40, 1), "uint8")
        images[:, 9:11, 19:21] = 255
        moved = distort_images(images, shift=0.2)[..., 0]
        for profile, side in [(moved.sum(2), 20), (moved.sum(1), 40)]:
            centres = profile @ np.arange(side) / profile.sum(1) - (side - 1) / 2
            assert (centres.min(), centres.max()) == pytest.approx((-0.2 * side, 0.2 * side), abs=0.3)

    @pytest.mark.parametrize("channels", [1, 2, 3, 4])
    def test_images_keep_their_shape_and_are_not_mutated(self, channels):
        images = draw_pixels(4, 12, 18, channels)
        changed = distort_images(images, **dataclasses.asdict(STRONG) | {"erase": 0.5})
        assert (changed.shape, changed.dtype) == (images.shape, images.dtype) and (changed != images).any()
        assert np.array_equal(images, draw_pixels(*images.shape))

    def test_light_leaves_grey_grey(self):
        relit = distort_images(draw_pixels(9, 5, 5, 1).repeat(3, -1), light=0.5)
        assert not np.ptp(relit, axis=-1).any()


@pytest.mark.one_backend
def test_tensorflow_gets_each_epochs_batches_without_a_generator(monkeypatch):
    monkeypatch.delattr("tensorflow.data.Dataset.from_generator")
    images = draw_pixels(9, 4, 4, 1)
    recipe = dataclasses.replace(PLAIN, batch_size=4, max_shift=1, balanced=True)
    inputs = StepInputs(images, np.arange(9) % 2, recipe, Devices())
    batches = TrainingBatches(inputs, np.arange(9), SingleLabelTask(("a", "b")), 0)
    for epoch in range(2):
        batches.set_epoch(epoch)
        actual = list(batches.dataset.as_numpy_iterator())
        keras.tree.map_structure(np.testing.assert_array_equal, actual, [batches[0], batches[1]])


def test_muon_steps_evenly_in_a_kernels_directions_and_leaves_the_rest_to_adam():
    kernel, bias = (keras.Variable(np.zeros(shape, "float32")) for shape in [(3, 3, 4, 6), (6,)])
    gradient = draw_normal(3, 3, 4, 6) * np.float32([1, 1, 2, 4, 8, 16])
    ConvolutionMuon(0.1).apply([keras.ops.array(gradient), keras.ops.ones(6)], [kernel, bias])
    step = to_numpy(kernel).reshape(36, 6)
    left, _, right = np.linalg.svd(gradient.reshape(36, 6), full_matrices=False)
    assert np.abs(np.diag(left.T @ step @ right.T) / (0.1 * STEP_SIZE * 6) + 1).max() < 0.35
    assert_close(bias, np.full(6, -0.1))


@pytest.mark.one_backend
def test_the_published_schedule_decays_by_epoch_and_starts_again_for_the_hard_phase():
    recipe = Recipe(4, 1, 1.0, hard_epochs=2, decay=0.5)
    schedule = recipe._create_schedule(keras.optimizers.schedules, 2)
    assert [float(schedule(step)) for step in range(8)] == [1, 1, 0.5, 0.5] * 2


@pytest.mark.parametrize("head", ["capsules", "softmax"])
def test_the_default_model_learns_from_few_photos_and_is_saved_in_float32(head, fashion, tmp_path):
    if head == "softmax" and BACKEND != "torch":
        pytest.skip("quickest where nothing compiles")
    photos = write_photos(tmp_path / "photos", fashion, {"a": 1, "b": 9, "c": 0}, 40)
    options = {"model_options": {"filters": 4, "head": head}, "mixed_precision": BACKEND == "tensorflow"}
    run = caps_keras.train(photos, tmp_path / "run", size=34, epochs=7, verbose=False, **options)
    assert run.model.name == "lite_capsnet" and run.evaluation.accuracy > 0.8
    loaded = caps_keras.open_model(run.folder)
    assert {layer.compute_dtype for layer in loaded.layers} == {"float32"}
    assert_close(loaded(run.evaluation.images[:]), run.model(run.evaluation.images[:]))


@pytest.mark.parametrize("fine_tune", [0, 1])
def test_a_backbone_is_frozen_or_tuned_and_saved_whole(fine_tune, fashion, tiny_backbone, tmp_path):
    options = {"weights": tiny_backbone, "fine_tune": fine_tune, "routings": 1}
    model = caps_keras.create_model("backbone_capsnet", (28, 28, 1), 10, **options)
    before, images = model.get_layer("backbone").get_weights(), fashion.images[:4]
    model.compile("sgd")
    model.train_on_batch(images, fashion.labels[:4])
    assert all(map(np.array_equal, before, model.get_layer("backbone").get_weights())) == (not fine_tune)
    model.save(tmp_path / "model.keras")
    shutil.rmtree(tiny_backbone)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.predict_on_batch(images), model.predict_on_batch(images), 1e-6)
    assert len(loaded.trainable_weights) == len(model.trainable_weights)


@pytest.mark.one_backend
def test_a_run_that_version_0_1_0_left_unfinished_resumes_to_its_result(tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/run-0.1.0", tmp_path / "run")
    shutil.copy(ROOT / "tests/stored/run-0.2.1/split.csv", directory)  # both runs have that split
    options = {
        "filters": 2,
        "primary_filters": 8,
        "kernel_size": 3,
        "routings": 1,
        "dropout": 0.1,
        "decoder": None,
    }
    run = caps_keras.train(
        "sample",
        directory,
        "cfc_capsnet",
        verbose=False,
        size=10,
        epochs=2,
        batch_size=512,
        model_options=options,
    )
    assert run.history.loss.tolist() == pytest.approx(np.loadtxt(directory / "expected_losses.txt"), rel=1e-3)


def test_muon_selects_convolution_kernels_whatever_their_names():
    encoder = [
        keras.layers.Conv2D(4, 3, name="capsules"),
        layers.PrimaryCapsules(2),
        layers.CapsuleLayer(3, 2),
    ]
    model = keras.Sequential([keras.Input((4, 4, 1)), *encoder])
    (optimizer := ConvolutionMuon()).build(model.trainable_variables)
    assert [x is not None for x in optimizer.kernel_momentums] == [True, False, False]
