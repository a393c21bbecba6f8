import io
import json
import shutil
import signal
import zipfile
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, NARROW, draw_pixels, run_python, write_photos
from PIL import Image

import caps_keras
from caps_keras import InputError
from caps_keras.datasets.readers import discovery
from caps_keras.models.spec import ModelSpec
from caps_keras.training import runner
from caps_keras.training.engine import trainer
from caps_keras.training.storage.run_directory import RunDirectory

CLASSES = {"=sum(1) <b>$x^": 1, "bottines été": 9, "shirt": 0}
SMALL = {**NARROW, "kernel_size": 5, "routings": 1, "decoder": "dense"}
QUICK = {
    "model": "cfc_capsnet",
    "size": 14,
    "model_options": SMALL,
    "learning_rate": 0.01,
    "epochs": 4,
    "batch_size": 8,
    "verbose": False,
}
# Killed half-way through writing the third checkpoint.
KILLED_IN_A_SAVE = """
import os, signal, sys, numpy as np, caps_keras
save = np.savez
def kill_process(file, **arrays):
    if file.name == "epoch-3.npz":
        file.write_bytes(b"PK")
        os.kill(os.getpid(), signal.SIGKILL)
    save(file, **arrays)
np.savez = kill_process
caps_keras.train(sys.argv[1], sys.argv[2], **eval(sys.argv[3]))
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory, fashion):
    return write_photos(tmp_path_factory.mktemp("data") / "photos", fashion, CLASSES, 40)


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPS_KERAS_CACHE", str(tmp_path_factory.mktemp("cache")))
        return caps_keras.train(photos, tmp_path_factory.mktemp("run"), **QUICK)


@pytest.mark.one_backend
def test_training_keeps_the_last_epoch_with_its_class_names(run):
    assert run.evaluation.accuracy > 0.7
    assert run.evaluation.balanced_accuracy == pytest.approx(
        run.history.validation_balanced_accuracy.iloc[-1]
    )
    assert "where chance gives 33.3%" in run.evaluation.summary()
    model = keras.saving.load_model(run.folder / "model.keras")
    assert (set(model.class_names), model.image_shape, model.resize) == (set(CLASSES), (14, 14, 3), "crop")
    written = {path.name for path in run.folder.iterdir()}
    assert {"history.csv", "settings.json", "split.csv", "curves.png", "report.html"} <= written
    assert not list(run.folder.glob("*.npz"))
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    assert "=sum(1) &lt;b&gt;$x^" in page and "<b>$x^" not in page


def test_a_killed_run_resumes_to_the_same_model(photos, tmp_path, monkeypatch):
    options = {**QUICK, "hard_epochs": 4, "mirror": True, "model_options": {**SMALL, "dropout": 0.2}}
    whole = caps_keras.train(photos, tmp_path / "whole", **options)
    killed = run_python("-c", KILLED_IN_A_SAVE, photos, tmp_path / "killed", options, check=False)
    assert killed.returncode == -signal.SIGKILL and len(RunDirectory(tmp_path / "killed").read_history()) == 2
    resumed = caps_keras.train(photos, tmp_path / "killed", **options)
    pd.testing.assert_frame_equal(
        resumed.history.drop(columns="seconds"), whole.history.drop(columns="seconds")
    )
    assert all(map(np.array_equal, resumed.model.get_weights(), whole.model.get_weights()))
    assert resumed.model.margins[:2] == (0.95, 0.05) and not list(resumed.folder.glob(".partial*"))


@pytest.mark.one_backend
def test_the_last_valid_epoch_is_kept_after_ctrl_c_and_nan(photos, tmp_path, monkeypatch):
    seen, fit = [], trainer.Trainer._fit_epoch

    def score(self, *_):
        seen.append(self.model.get_weights())
        return None, {"validation_accuracy": 0}

    def interrupt(self, batches, epoch, *arguments):
        if epoch == 2:
            raise KeyboardInterrupt
        return fit(self, batches, epoch, *arguments)

    def diverge(self, *arguments):
        self._copy.set_weights([weight * np.nan for weight in self._copy.get_weights()])
        return fit(self, *arguments)

    monkeypatch.setattr(trainer.Trainer, "_evaluate_epoch", score)
    for failure, error in [(interrupt, KeyboardInterrupt), (diverge, InputError)]:
        monkeypatch.setattr(trainer.Trainer, "_fit_epoch", failure)
        with pytest.raises(error) as raised:
            caps_keras.train(photos, tmp_path / "run", **QUICK)
    assert "NaN in epoch 3" in str(raised.value) and (tmp_path / "run/epoch-2.npz").exists()
    assert all(
        map(np.array_equal, keras.saving.load_model(tmp_path / "run/last_good.keras").get_weights(), seen[1])
    )


@pytest.mark.one_backend
def test_finished_work_is_kept_and_other_work_rejected(run, photos, tmp_path):
    written = (run.folder / "model.keras").stat().st_mtime_ns
    assert caps_keras.train(photos, run.folder, **QUICK).evaluation.accuracy == run.evaluation.accuracy
    with pytest.raises(InputError, match="differs in: epochs"):
        caps_keras.train(photos, run.folder, **QUICK | {"epochs": 3})
    changed = shutil.copytree(photos, tmp_path / "changed")
    Image.new("L", (28, 28)).save(changed / "shirt/0.png")
    with pytest.raises(InputError, match="differs in: data"):
        caps_keras.train(changed, run.folder, **QUICK)
    assert (run.folder / "model.keras").stat().st_mtime_ns == written


@pytest.mark.one_backend
class TestWithATrainedModel:
    def test_predict_prepares_images_as_training_did(self, run, photos):
        rows = caps_keras.predict(run.folder, [photos / name for name in run.evaluation.names], top_k=5)
        np.testing.assert_allclose(rows.score, -np.sort(-run.evaluation.scores).ravel(), atol=1e-5)
        assert rows.label[::3].tolist() == [
            run.evaluation.class_names[n] for n in run.evaluation.scores.argmax(-1)
        ]

    def test_predict_takes_any_file_and_skips_an_unreadable_one(self, run, photos, tmp_path, run_command):
        image, directory = Image.open(photos / "bottines été/0.png"), tmp_path / "new"
        directory.mkdir()
        image.resize((333, 250)).convert("CMYK").save(directory / "a.JPG")
        Image.fromarray(np.asarray(image).astype("uint16") * 257).save(directory / "b.tiff")
        known = caps_keras.predict(run.model, photos / "=sum(1) <b>$x^").query("label.str.startswith('=')")
        shutil.copy(known.path.iloc[0], directory / "d.png")
        (directory / "c.png").write_text("no image")
        (directory / "notes.txt").touch()
        result = run_command("predict", run.folder / "model.keras", directory, fails=True)
        rows = pd.read_csv(io.StringIO(result.stdout))
        assert list(rows) == ["path", "label", "score", "is_known"]
        assert rows.label.tolist() == ["bottines été", "bottines été", "'=sum(1) <b>$x^"]
        assert "c.png" in result.stderr and "notes.txt" in result.stderr

    def test_the_command_loads_a_model_in_a_process_of_its_own(self, run, photos, monkeypatch):
        monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)  # the backends set it when imported
        done = run_python("-m", "caps_keras", "predict", run.folder, photos / "shirt/0.png")
        assert done.stdout.splitlines()[1].split(",")[1] in run.model.class_names
        assert done.stderr.startswith("Device: ") and len(done.stderr.splitlines()) == 1

    def test_evaluate_matches_classes_by_name(self, run, photos, tmp_path, run_command):
        whole = caps_keras.evaluate(run.folder, photos)
        assert "trained on 102 of these images" in str(whole) and whole.interval[0] < whole.accuracy
        shutil.copytree(photos / "shirt", tmp_path / "few/shirt")
        shirts = caps_keras.evaluate(run.model, tmp_path / "few")
        assert shirts.accuracy == whole.per_class.recall["shirt"] > 0.7
        assert shirts.confusion.loc["shirt"].equals(whole.confusion.loc["shirt"])
        assert len(shirts.mistakes) == round(40 * (1 - shirts.accuracy))
        assert (
            "Confusion matrix"
            in run_command("evaluate", run.folder, tmp_path / "few", "--out", tmp_path / "out").stdout
        )
        assert (tmp_path / "out/report.html").exists()
        (tmp_path / "few/shirt").rename(tmp_path / "few/hat")
        assert "no class 'hat'" in run_command("evaluate", run.folder, tmp_path / "few", fails=True).stderr

    def test_files_that_are_no_model_are_rejected(self, run, photos, tmp_path, run_command, monkeypatch):
        good = run.folder / "model.keras"
        (tmp_path / "cut.keras").write_bytes(good.read_bytes()[:5000])
        keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(tmp_path / "other.keras")
        with zipfile.ZipFile(good) as source, zipfile.ZipFile(tmp_path / "code.keras", "w") as unsafe:
            config = json.loads(source.read("config.json"))
            config["config"]["encoder"][0] = keras.saving.serialize_keras_object(
                keras.layers.Lambda(lambda x: x)
            )
            unsafe.writestr("config.json", json.dumps(config))
        for model, cause in [
            (tmp_path / "missing.keras", "no model file"),
            (photos / "shirt/0.png", "not a .keras file"),
            (tmp_path / "cut.keras", "truncated"),
            (tmp_path / "other.keras", "neither a capsule network nor a baseline"),
            (tmp_path / "code.keras", "Lambda"),
        ]:
            message = run_command("predict", model, photos, fails=True).stderr
            assert cause in message and model.name in message and len(message) < 500
        monkeypatch.setattr("caps_keras.inference.model_files.MAX_BYTES", 1000)
        assert "above the limit" in run_command("predict", good, photos, fails=True).stderr


@pytest.mark.one_backend
def test_bad_input_to_train_gives_a_message_and_leaves_nothing(photos, tmp_path, run_command):
    def get_error(source, *options):
        result = run_command("train", source, "--out", tmp_path / "out", *options, fails=True)
        assert not (tmp_path / "out").exists()
        return result.stderr

    assert "cfc_capsnet" in get_error(photos, "--model=resnet")
    assert "at least 23x23" in get_error(photos, "--model=cfc_capsnet", "--size=8")
    assert "the limit is 250,000,000" in get_error(photos, "--model=sc_capsnet", "--size=256")
    assert "no option 'width'" in get_error(photos, "--option=width=3")
    assert "does not accept --mirror" in get_error(photos, "--model=mobilenet_v2_mlp", "--mirror")
    assert "no backbone" in get_error(photos, "--model=lite_capsnet", "--weights=x.h5")
    assert "does not exist" in get_error(photos, "--model=backbone_capsnet", "--weights=x.h5")
    assert "inside the data" in get_error(tmp_path)
    shutil.copytree(photos / "shirt", (root := tmp_path / "data") / "shirt")
    assert "only the class shirt" in get_error(root)
    (root / "hat").mkdir()
    assert "hat has no images" in get_error(root)
    (root / "hat/cut.png").write_bytes((photos / "shirt/0.png").read_bytes()[:99])
    assert "cut.png" in get_error(root)
    (root / "hat/cut.png").unlink()
    (root / "hat/huge.ppm").write_bytes(b"P6 20000 20000 255 ")
    assert "huge.ppm" in (text := get_error(root)) and "exceeds limit" in text


@pytest.mark.one_backend
def test_train_does_each_thing_once(photos, monkeypatch):
    spies = {}
    for owner, name in [
        (discovery, "scan_tree"),
        (ModelSpec, "create_model"),
        (caps_keras.CapsuleNetwork, "from_config"),
        (RunDirectory, "save_model"),
        (trainer, "compute_outputs"),
        (runner, "compute_outputs"),
    ]:
        spy = spies[owner, name] = mock.create_autospec(
            getattr(owner, name), side_effect=getattr(owner, name)
        )
        monkeypatch.setattr(owner, name, spy)
    caps_keras.train(photos, "run", **QUICK | {"epochs": 1})
    assert [spy.call_count for spy in spies.values()] == [1, 1, 0, 1, 1, 1]
    assert len(spies[runner, "compute_outputs"].call_args.args[2]) == 102  # the training images, to calibrate


@pytest.mark.one_backend
def test_an_error_names_the_parameter_in_python_and_the_flag_in_a_command(photos, run_command):
    with pytest.raises(InputError, match=r"^`from_model` continues .* takes no `model`\.$"):
        caps_keras.train(photos, "run", "capsnet", from_model="sample")
    message = run_command("train", photos, "--out=run", "--model=capsnet", "--from=sample", fails=True).stderr
    assert message.startswith("Error: --from continues") and message.endswith("takes no --model.\n")
    assert (
        "pass --split random"
        in run_command("train", write_one_image_classes(), "--out=run", "--model=capsnet", fails=True).stderr
    )


def write_one_image_classes():
    np.savez("pair.npz", x=draw_pixels(2, 28, 28), y=[0, 1])
    return "pair.npz"


@pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")
def test_compare_writes_one_page(photos, tmp_path, tiny_backbone, run_command):
    options = [f"--option={name}={value}" for name, value in SMALL.items()]
    out = tmp_path / "out"
    arguments = [
        "--out",
        out,
        "--seeds=2",
        "--epochs=3",
        "--size=14",
        "--models=cfc_capsnet,mobilenet_v2_mlp",
        "--weights",
        tiny_backbone,
        *options,
    ]
    assert "95% interval" in run_command("compare", photos, *arguments).stdout
    results = pd.read_csv(out / "results.csv")
    assert results.seed.tolist() == [0, 1, 0, 1] and results.test_accuracy.max() > 0.8
    assert len({file.read_text(encoding="utf-8") for file in out.glob("runs/*/split.csv")}) == 1
    unchanged = pd.read_csv(out / "robustness.csv").query("change == 'shift' and amount == 0")
    np.testing.assert_allclose(unchanged.accuracy, results.test_accuracy)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == page.count('src="data:image/png') > 100 and "<b>$x^" not in page
    assert "shifts of up to 1 pixel: cfc_capsnet. Trained with neither rotations nor shifts: mobile" in page
    assert "Split: " in page and "capsule dimension" in page
    rows = caps_keras.predict(out / "runs/mobilenet_v2_mlp-seed0", photos / "shirt")
    assert (rows.label == "shirt").mean() > 0.6


@pytest.mark.one_backend
def test_help_loads_no_backend():
    done = run_python("-X", "importtime", "-m", "caps_keras", "train", "--help")
    assert "--distribute" in done.stdout
    assert not {line.split("|")[-1].strip() for line in done.stderr.splitlines()} & {"keras", "pandas"}


@pytest.mark.one_backend
def test_models_lists_sizes_and_what_does_not_fit(run_command, monkeypatch):
    monkeypatch.setattr("baselines.list_baselines", lambda: ["mobilenet_v1_mlp"])
    assert "8,482,048" in (listing := run_command("models", "--classes=29").stdout) and "802,333" in listing
    assert "sc_capsnet: Routing" in run_command("models", "--size=200").stdout
