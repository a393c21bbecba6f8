"""Data as people have it, from `inspect` through `train` to `predict` and `evaluate`."""

import io
import shutil
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, draw_pixels, write_photos
from PIL import Image, ImageDraw

import caps_keras
from caps_keras import InputError
from caps_keras.progress import WorkProgress

pytestmark = pytest.mark.skipif(
    BACKEND == "jax", reason="the default backend and PyTorch cover these, and JAX compiles slowly"
)
MODEL_OPTIONS = {"filters": 8, "primary_filters": 8, "kernel_size": 5, "routings": 1}
QUICK = {
    "model": "capsnet",
    "size": 16,
    "model_options": MODEL_OPTIONS,
    "learning_rate": 0.01,
    "verbose": False,
}


def test_inspect_shows_what_was_understood(fashion, tmp_path, run_command):
    photos = write_photos(tmp_path / "photos", fashion, {"<b>cat": 0, "=dog": 1}, 12)
    for file in list(photos.glob("*/*.png")):
        file.rename(file.with_name(f"hand{int(file.stem) % 4}_{file.name}"))
    shutil.copy(photos / "=dog/hand0_0.png", photos / "<b>cat/hand0_copy.png")
    (photos / "=dog/notes.pdf").touch()
    inspection = caps_keras.inspect(photos, group_pattern=r"hand(\d)")
    assert inspection.classes.sum(axis=1).to_dict() == {"<b>cat": 13, "=dog": 12}
    assert inspection.sizes.to_numpy().tolist() == [[28, 28, 1, 8, 25]]
    assert inspection.images.groupby("group").part.nunique().tolist() == [1] * 4
    assert set(inspection.conflicts.image) == {"=dog/hand0_0.png", "<b>cat/hand0_copy.png"}

    text = run_command("inspect", photos, "--group-pattern", r"hand(\d)").stdout
    assert all(
        x in text for x in ("25 images", "4 groups", "notes.pdf", "2 images look like copies", "bit_depth")
    )
    page = (tmp_path / "results/inspect/photos/report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 18 and "&lt;b&gt;cat" in page and "<b>cat" not in page
    assert "'=dog" in pd.read_csv("results/inspect/photos/images.csv").label.tolist()

    arguments = ["--model=capsnet", "--size=17", "--epochs=1", "--option=filters=2", "--option=decoder=None"]
    output = run_command("train", photos, "--out=run", "--group-pattern", r"hand(\d)", *arguments).stdout
    assert "\n".join(inspection.summarize()) in output.partition("epoch 1/1")[0]
    assert pd.read_csv("run/split.csv").part.tolist() == inspection.images.part.tolist()


def test_renamed_files_give_the_same_model(fashion, tmp_path):
    renamed = shutil.copytree(
        write_photos(tmp_path / "photos", fashion, {"a": 0, "b": 9}), tmp_path / "renamed"
    )
    for file in list(renamed.glob("*/*.png")):
        file.rename(file.with_stem(f"x{99 - int(file.stem)}"))
    first, second = (caps_keras.train(x, f"{x}-run", epochs=1, **QUICK).model for x in ("photos", "renamed"))
    assert all(map(np.array_equal, first.get_weights(), second.get_weights()))


def test_inspect_explains_a_source_that_cannot_be_split():
    assert "cannot be split" in str(caps_keras.inspect((draw_pixels(2, 8, 8), ["a", "b"])))


def test_proportions_and_12_bit_contrast_reach_predict_and_evaluate(tmp_path):
    random = np.random.default_rng(0)
    for name, aspect in {"Circle": 1, "Ellipse": 2}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for n, side in enumerate(random.integers(20, 60, 30).tolist()):
            ImageDraw.Draw(mask := Image.new("L", (aspect * side, side))).ellipse((0, 0, *mask.size), 1)
            values = np.asarray(mask) * random.integers(1000, 4096, (side, aspect * side), "uint16")
            Image.fromarray(values).save(tmp_path / "data" / name / f"{n}.png")
    run = caps_keras.train("data", "run", epochs=6, split="random", **QUICK)
    model = caps_keras.open_model("run")
    assert (model.resize, tuple(model.pixel_range), run.evaluation.accuracy) == ("pad", (0, 4095), 1)
    rows = caps_keras.predict("run", [f"data/{name}" for name in run.evaluation.names])
    np.testing.assert_allclose(rows.score, run.evaluation.scores.max(1), atol=1e-5)

    # Alone, this image would be given a range of 10 bits.
    (tmp_path / "dark/circle").mkdir(parents=True)
    Image.fromarray(np.full((20, 20), 1023, "uint16")).save("dark/circle/0.png")
    evaluation = caps_keras.evaluate("run", "dark")
    assert evaluation.images[:].max() == 64 and evaluation.labels.tolist() == [0]


@pytest.mark.parametrize("channel_count", [2, 4, 40] if BACKEND == "torch" else [2])
def test_any_number_of_channels_trains_and_is_reported(channel_count, tmp_path):
    source = draw_pixels(24, 16, 16, channel_count), np.arange(24) % 2
    run = caps_keras.train(source, "run", epochs=1, augmentation="strong", **QUICK)
    assert run.model.image_shape == (16, 16, channel_count)
    assert caps_keras.evaluate("run", source, "out").scores.shape == (24, 2)
    assert caps_keras.look_inside("run", source).reconstruction_figure().axes
    caps_keras.inspect(source, "inspection")
    assert "<img" in (tmp_path / "inspection/report.html").read_text(encoding="utf-8")


def test_a_table_with_several_labels_in_a_cell_trains_a_multi_label_model(fashion, tmp_path):
    write_photos(tmp_path, fashion, {"a": 0, "b": 1}, 10)
    rows = [(f"{name}/{n}.png", f"{name}|odd" if n % 2 else name) for name in "ab" for n in range(10)]
    pd.DataFrame(rows, columns=["path", "label"]).to_csv("labels.csv", index=False)
    run = caps_keras.train("labels.csv", "run", epochs=1, label_separator="|", **QUICK)
    assert run.model.multi_label and tuple(run.model.class_names) == ("a", "b", "odd")
    assert caps_keras.evaluate("run", "labels.csv", label_separator="|").per_class.images.tolist() == [10] * 3


def test_damaged_files_are_rebuilt_or_named(tmp_path):
    source = draw_pixels(24, 16, 16, 1), np.arange(24) % 2
    caps_keras.train(source, "run", epochs=1, **QUICK)
    split = (tmp_path / "run/split.csv").read_bytes()
    for length in (0, 200):
        (tmp_path / "run/split.csv").write_bytes(split[:length])
        assert "trained on 20 of these" in caps_keras.evaluate("run", source).notes[-1]
    caps_keras.train(source, "run", epochs=1, **QUICK)
    assert (tmp_path / "run/split.csv").read_bytes() == split
    for name in ("history.json", "settings.json"):
        (tmp_path / "run" / name).write_text('[{"epoch": 1,')
        with pytest.raises(InputError, match=f"{name} is damaged"):
            caps_keras.train(source, "run", epochs=1, **QUICK)


@pytest.mark.parametrize("is_baseline", [False, True])
def test_a_run_continues_when_the_cache_is_deleted(
    is_baseline, fashion, tmp_path, tiny_backbone, monkeypatch
):
    photos = write_photos(tmp_path / "photos", fashion, {"a": 1, "b": 9}, 70)
    options = {"model": "mobilenet_v2_mlp", "weights": tiny_backbone} if is_baseline else QUICK
    monkeypatch.setattr(WorkProgress, "report_work", lambda *_: shutil.rmtree("cache", ignore_errors=True))
    assert caps_keras.train(photos, "run", epochs=3, **options).evaluation.accuracy > 0.9


def test_a_model_of_ones_own_resizes_as_load_does(fashion, tmp_path):
    data = caps_keras.datasets.load(
        write_photos(tmp_path / "photos", fashion, {"0": 0, "1": 1}, 2, (56, 28)), 16
    )
    model = caps_keras.create_model("capsnet", data.image_shape, 2, **MODEL_OPTIONS)
    rows = caps_keras.predict(model, "photos")
    np.testing.assert_allclose(rows.score, model.predict(data.images, verbose=0).max(1), rtol=1e-4)


def test_output_in_cp1252_escapes_what_it_cannot_encode(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    caps_keras.train(
        (draw_pixels(24, 16, 16), ["猫", "é"] * 12), "run", epochs=1, **QUICK | {"verbose": True}
    )
    stream.flush()
    assert rb"\u732b" in stream.buffer.getvalue() and b"\xe9" in stream.buffer.getvalue()


@pytest.mark.parametrize("name", ["lite_capsnet", "mobilenet_v2_mlp"])
@pytest.mark.parametrize("convert", [np.array, list, pd.Series, keras.ops.array, lambda y: np.c_[y, y]])
def test_fit_rejects_measured_values(name, convert, tiny_backbone):
    options = {"filters": 2} if name == "lite_capsnet" else {"weights": tiny_backbone}
    (model := caps_keras.create_model(name, (16, 16, 3), 2, **options)).compile()
    with pytest.raises(ValueError, match="This is classification"):
        model.fit(draw_pixels(2, 16, 16, 3), convert([0.37, 1.92]))


@pytest.mark.parametrize("per_class", [1, 8])
def test_the_tiles_of_a_tweaked_capsule_differ_visibly(per_class, fashion):
    data = fashion.sample_per_class(per_class)
    tweaks = caps_keras.look_inside("sample", (data.images, data.labels)).tweaks
    assert np.median([np.abs(tiles[-1] - tiles[0]).mean() for tiles in tweaks.values()]) >= 15
