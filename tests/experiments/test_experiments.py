import dataclasses
import multiprocessing

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, NARROW, count_sizes, run_python
from rich.console import Console
from typer.testing import CliRunner
from worker_setup import prepare_worker

from caps_keras import datasets, files, metrics
from caps_keras.cli import experiments as cli
from caps_keras.errors import InputError
from caps_keras.experiments.catalogue import EXPERIMENTS
from caps_keras.experiments.dw import dw_vs_sc
from caps_keras.experiments.execution.configs import expand_plan
from caps_keras.experiments.execution.rows import count_full_weights
from caps_keras.experiments.execution.runner import run_experiment
from caps_keras.experiments.execution.workers import list_cores
from caps_keras.experiments.heads import routing_comparison
from caps_keras.experiments.plan import Candidate, Plan, Request, Scale
from caps_keras.layers.routing import Routing
from caps_keras.models import get_spec
from caps_keras.reports import markdown
from caps_keras.training.config.model_setup import ModelSetup
from caps_keras.training.config.recipe import Recipe

OPTIONS = {**NARROW, "kernel_size": 3, "decoder": None, "routings": 1, "dropout": 0.1}
TINY = dataclasses.replace(
    EXPERIMENTS["asl_dw_vs_sc"],
    create_plan=lambda *_: Plan(
        (Candidate({"net": "DW"}, "dw_capsnet", Recipe(2, 16, 0.01, 1), OPTIONS, 10),), 10, ()
    ),
    render_findings=lambda results, *_: f"{len(results)} rows",
)
FORM = ("kernel_size", "extra_conv", "pool")
SMOKE = Request("sample", Scale.SMOKE)
# Hides TensorFlow from every kind of import, as if it were not installed.
WITHOUT_TENSORFLOW = """
import runpy, sys
sys.modules.update(tensorflow=None, tensorflow_datasets=None)
runpy.run_module("caps_keras.experiments", run_name="__main__")
"""


def read_results(directory):
    return pd.read_csv(directory / "results.csv").drop(columns=["seconds", "test_seconds"])


def test_an_interrupted_experiment_resumes_to_the_same_result(tmp_path, monkeypatch):
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    run_experiment(TINY, SMOKE, whole)
    write_json = files.write_json

    def stop_in_the_last_save(path, value):
        if path.parent.name == "dw-block" and len(value) == 2:
            raise KeyboardInterrupt
        write_json(path, value)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write_json", stop_in_the_last_save)
        run_experiment(TINY, SMOKE, stopped)
    finished = stopped / "runs/dw-random/model.keras"
    written = finished.stat().st_mtime_ns
    assert "4 rows" in run_experiment(TINY, SMOKE, stopped).read_text()
    assert finished.stat().st_mtime_ns == written
    pd.testing.assert_frame_equal(read_results(stopped), read_results(whole))

    data = datasets.load("sample", 10, per_class=10)
    test = data.take(datasets.random_split(data.labels)[1])
    predicted = keras.saving.load_model(finished).predict(test.images, verbose=0).argmax(-1)
    assert np.mean(predicted == test.labels) == pytest.approx(read_results(whole).test_accuracy[1], abs=1e-5)
    mistakes = metrics.decode_mask(read_results(whole).test_mistakes[1], len(test))
    assert mistakes.tolist() == (predicted != test.labels).tolist()
    with pytest.raises(InputError, match="differs in: seed"):
        run_experiment(TINY, Request("sample", Scale.SMOKE, seed=1), whole)


@pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")
def test_workers_give_the_results_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setattr("caps_keras.experiments.execution.workers.count_workers", lambda *_: 2)
    monkeypatch.setattr("caps_keras.experiments.execution.workers.list_cores", lambda: list_cores() * 2)
    plan = dataclasses.replace(TINY.create_plan(), worker_bytes=1)
    experiment = dataclasses.replace(TINY, create_plan=lambda _: plan)
    console, request = Console(record=True, width=200), Request("sample")
    epochs_done = multiprocessing.RawArray("d", 2)
    monkeypatch.setattr(multiprocessing, "RawArray", lambda *_: epochs_done)
    report = run_experiment(experiment, request, tmp_path / "two", console, prepare_worker)
    assert list(epochs_done) == [2, 2]
    assert "2 networks trained at a time" in report.read_text() and not multiprocessing.active_children()
    assert "2 epochs on 70 images: dw-random, dw-block.\nEstimated time" in console.export_text()
    run_experiment(experiment, SMOKE, tmp_path / "one")
    assert read_results(tmp_path / "two").loss.tolist() == pytest.approx(
        read_results(tmp_path / "one").loss, rel=1e-4
    )


@pytest.mark.skipif(BACKEND != "jax", reason="about JAX")
def test_the_smoke_experiment_runs_on_jax_without_tensorflow(tmp_path):
    done = run_python(
        *("-c", WITHOUT_TENSORFLOW, "asl_dw_vs_sc", "--data=sample", "--scale=smoke"),
        cwd=tmp_path,
        CAPS_KERAS_IMPLEMENTATION="gpu",
    )
    directory = tmp_path / "results/asl_dw_vs_sc/sample-smoke-seed0"
    assert "left)" in done.stdout and done.stderr == ""
    assert read_results(directory).query("epoch == 2").test_accuracy.min() > 0.3
    assert "Device: cpu:0 with the gpu implementation, on jax." in done.stdout
    assert "Verdict" in done.stdout.split("[4/4]")[-1] and "paired" in done.stdout
    assert "on jax" in (directory / "report.md").read_text()
    assert {path.name for path in directory.glob("*.png")} == {"figure4.png", "sizes.png"}


@pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")
def test_the_baseline_experiments_share_runs(tmp_path, tiny_backbone):
    request = Request("sample", Scale.SMOKE, weights=(f"mobilenet_v2={tiny_backbone}",))
    heads, comparison = tmp_path / "heads", tmp_path / "comparison"
    assert (
        "Not run: `inception_v3`"
        in run_experiment(EXPERIMENTS["asl_mlp_vs_lstm"], request, heads).read_text()
    )
    assert set(read_results(heads).train_images) == {140, 280} and (heads / "figure5.png").exists()
    assert read_results(heads).query("epoch == 2 and fraction == '1'").test_accuracy.min() > 0.25

    request = dataclasses.replace(request, epochs=1, splits=("random",))
    report = run_experiment(EXPERIMENTS["asl_capsules_vs_baselines"], request, comparison).read_text()
    assert "the best baseline mobilenet_v2_" in report and "--epochs 1 --splits random" in report
    assert dict(read_results(comparison).groupby("model").trained_by.first()) == {
        "dw_capsnet_mini": "asl_capsules_vs_baselines",
        "mobilenet_v2_mlp": "asl_mlp_vs_lstm",
        "mobilenet_v2_lstm": "asl_mlp_vs_lstm",
    }
    data = datasets.load("sample", 16, per_class=40)
    test = data.take(datasets.random_split(data.labels)[1])
    model = keras.saving.load_model(comparison / "runs/mobilenet_v2_lstm-random/model.keras")
    accuracy = np.mean(model.predict_on_batch(test.images).argmax(-1) == test.labels)
    assert accuracy == pytest.approx(read_results(comparison).test_accuracy.iloc[-1], abs=1e-5)


@pytest.mark.one_backend
class TestWithoutTraining:
    def test_the_paper_scale_is_32_networks_at_full_width(self):
        candidates = EXPERIMENTS["asl_dw_vs_sc"].create_plan(Request("asl", Scale.PAPER)).candidates
        assert len({candidate.name for candidate in candidates}) == 32
        assert not any("filters" in candidate.options for candidate in candidates)

    @pytest.mark.parametrize(
        ("per_class", "expected"), [(20, {80}), (200, {21, 72}), (600, {7, 24}), (3000, {3, 10})]
    )
    def test_fewer_images_get_more_epochs(self, per_class, expected, tmp_path):
        labels = np.arange(29 * per_class) % 29
        np.savez("a.npz", x=np.zeros((len(labels), 2, 2), "uint8"), y=labels)
        plan = EXPERIMENTS["asl_dw_vs_sc"].create_plan(request := Request("a.npz"))
        runs = expand_plan(plan, request, tmp_path)
        assert {config.recipe.epochs for *_, config in runs} == expected
        assert {x.tags["panel"] for x, *_ in runs} == set("abcd")
        assert [x.name for x, split, _ in runs if split == "block"] == ["c-5-dw", "c-5-sc"]
        assert bool(plan.describe_data_limit(len(runs[0][2].split.train))) == (per_class < 1500)

    def test_one_pair_runs_at_the_papers_width(self):
        names = ("dw_capsnet_mini", "sc_capsnet_mini")
        plan = EXPERIMENTS["asl_dw_vs_sc"].create_plan(Request("asl", Scale.PAPER, models=names, epochs=3))
        for name, candidate in zip(names, plan.candidates, strict=True):
            assert count_sizes(candidate.model, (32, 32, 3), 29, **candidate.options) == count_sizes(
                name, (32, 32, 3), 29
            )
            assert candidate.recipe.epochs == 3
        assert "Fewer networks: kernel size 5 in panel c" in plan.departures[-2]

    @pytest.mark.parametrize("scale", Scale)
    @pytest.mark.parametrize("source", ["asl", "sample"])
    def test_dw_and_sc_have_equal_options(self, scale, source):
        candidates = EXPERIMENTS["asl_dw_vs_sc"].create_plan(Request(source, scale)).candidates
        for dw, sc in zip(candidates[::2], candidates[1::2], strict=True):
            assert (dw.model, sc.model) == ("dw_capsnet", "sc_capsnet")
            assert (dw.options, dw.image_size) == (sc.options, sc.image_size)

    @pytest.mark.parametrize("scale", [Scale.LAPTOP, Scale.PAPER])
    def test_the_comparison_has_the_zoos_six_models(self, scale):
        for candidate in (
            EXPERIMENTS["asl_capsules_vs_baselines"].create_plan(Request("asl", scale)).candidates[:6]
        ):
            shape = (candidate.image_size, candidate.image_size, 3)
            width = {key: value for key, value in candidate.options.items() if key not in FORM}
            assert count_sizes(candidate.model, shape, 29, **candidate.options) == count_sizes(
                candidate.tags["model"], shape, 29, **width
            )

    def test_the_report_gives_the_last_epoch_not_the_best(self, tmp_path):
        shared = {"seconds": 1, "classes": 4, "train_images": 70, "test_images": 30, "split": "random"}
        results = pd.DataFrame(
            {
                **c.tags,
                **shared,
                "weights": 100 + n,
                "full_weights": 100 + n,
                "epoch": epoch,
                "test_accuracy": accuracy - n % 2 / 10,
            }
            for n, c in enumerate(
                EXPERIMENTS["asl_dw_vs_sc"].create_plan(Request("asl", Scale.PAPER)).candidates
            )
            for epoch, accuracy in [(1, 0.9), (2, 0.6)]
        )
        text = dw_vs_sc.render_findings(results, r"a directory named $\oops{$", tmp_path)
        assert (
            "best DW network reached 60.00% and the best SC network 50.00%. DW was ahead in 16 of 16" in text
        )
        assert len(dw_vs_sc.plot_accuracy(results.assign(is_narrow=False, schedule="short"), "").axes) == 4

    def test_the_routing_verdict_follows_from_the_seeds(self, tmp_path):
        means = {"dynamic": 0.9, "em": 0.5, "uniform": 0.71, "softmax": 0.7}
        shared = dict.fromkeys(("seconds", "epoch", "weights", "step_seconds", "step_bytes"), 1)
        shared |= {"data": "a", "split": "official", "train_images": 7, "test_images": 3}
        results = pd.DataFrame(
            {**shared, "head": head, "repeat": n, "test_accuracy": mean + n / 50}
            for head, mean in means.items()
            for n in range(3)
        )
        expected = "Above: `dynamic` (+20.00); below: `em` (-20.00); not distinguishable: `uniform` (+1.00)."
        assert f"`softmax`, in points. {expected}" in routing_comparison.render_findings(
            results, "", tmp_path
        )

    def test_a_full_width_above_the_weight_limit_has_no_count(self):
        data = datasets.stream((np.zeros((1000, 32, 32, 1), "uint8"), np.arange(1000)))
        setup = ModelSetup(get_spec("dw_capsnet"), data, {"primary_filters": 16})
        assert count_full_weights(setup, ())["full_weights"] == setup.sizes.weights
        assert np.isnan(count_full_weights(setup, ("primary_filters",))["full_weights"])

    def test_users_text_stays_text_in_markdown(self):
        assert markdown.escape("<b>[a](b)|\n# *x*") == r"\<b\>\[a\](b)\| \# \*x\*"

    def test_listing_loads_no_backend(self):
        done = run_python("-X", "importtime", "-m", "caps_keras.experiments")
        assert "asl_dw_vs_sc" in done.stdout
        assert not {line.split("|")[-1].strip() for line in done.stderr.splitlines()} & {"keras", "pandas"}

    def test_invalid_arguments_end_with_a_message(self, tmp_path, monkeypatch):
        monkeypatch.setattr(cli.process, "prepare_process", lambda: None)
        (tmp_path / "thesis.tex").touch()
        for arguments, message in [
            (["asl"], "asl_dw_vs_sc"),
            (["affnist", "--splits=block"], "no option --splits"),
            (["asl_dw_vs_sc", "--models=dw_capsnet_mini"], "Add sc_capsnet_mini to --models"),
            (["asl_dw_vs_sc", "--models=capsnet"], "no model 'capsnet'"),
            (["cfc_vs_capsnet", "--data=a/x.npz,b/x.npz"], "different names"),
            (["asl_mlp_vs_lstm", "--backbones=vgg"], "no backbone 'vgg'"),
            (["asl_mlp_vs_lstm", "--data=sample", f"--weights={tmp_path}"], "weights.h5 does not exist"),
            (["asl_dw_vs_sc", "--data", str(tmp_path / "[missing]")], "[missing]"),
            (["asl_dw_vs_sc", "--data=sample", "--scale=smoke", "--out", str(tmp_path)], "holds other files"),
        ]:
            result = CliRunner().invoke(cli.app, arguments)
            assert result.exit_code and isinstance(result.exception, SystemExit)
            assert message in result.output


@pytest.mark.one_backend
def test_both_heads_get_the_front_end_that_the_method_states():
    plan = EXPERIMENTS["lite_cifar10_wide"].create_plan(Request("cifar10", Scale.LAPTOP))
    expected = {"filters": 38, "extra_convs": 2, "skip_connections": True}
    assert [x.options for x in plan.candidates] == [{"head": x, **expected} for x in ("capsules", "softmax")]
    assert "`filters=38`, `extra_convs=2`, `skip_connections=True`" in plan.departures[0]


@pytest.mark.skipif(BACKEND != "torch", reason="quickest where nothing compiles")
class TestOnTheOfficialSplit:
    def test_a_front_end_is_compared_with_its_softmax_head(self, tmp_path, tiny_backbone):
        request = Request("sample", Scale.SMOKE, weights=(str(tiny_backbone),))
        report = run_experiment(EXPERIMENTS["backbone_asl"], request, tmp_path / "out").read_text()
        assert "Capsules changed the accuracy by" in report and "| softmax" in report

    def test_one_head_is_averaged_over_seeds(self, tmp_path):
        request = Request("sample", Scale.SMOKE, models=("lite_softmax",), epochs=1, repeats=2)
        report = run_experiment(EXPERIMENTS["lite_mnist"], request, tmp_path / "out").read_text()
        results = read_results(tmp_path / "out")
        assert results["head"].tolist() == ["softmax"] * 2 and results.loss.nunique() == 2
        assert "Only the head `softmax`" in report and f"{results.test_accuracy.mean():.2%} ±" in report

    def test_routings_are_compared_on_images_with_two_labels(self, tmp_path, fashion):
        x, y = fashion.images[::200], np.eye(10)[fashion.labels[::200]]
        x, y = np.maximum(x, x[::-1]), np.maximum(y, y[::-1])
        np.savez(file := tmp_path / "pairs.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        request = Request(str(file), Scale.SMOKE)
        report = run_experiment(EXPERIMENTS["routing_comparison"], request, tmp_path / "out").read_text()
        results = read_results(tmp_path / "out").set_index("head")
        assert set(results.index) == {*Routing.algorithms, "softmax"} and (results.step_seconds > 0).all()
        assert f"{100 * results.test_top_k_recall['em']:.2f}" in report and "One seed cannot" in report
        report = run_experiment(EXPERIMENTS["multimnist"], request, tmp_path / "two").read_text()
        assert f"{1 - read_results(tmp_path / 'two').test_top_k_recall.iloc[-1]:.2%}" in report

    def test_repeats_on_two_sources_are_averaged(self, tmp_path, fashion):
        x, y = fashion.images[::50], fashion.labels[::50]
        np.savez(tmp_path / "a|b.npz", x_train=x, y_train=y, x_test=x[:7], y_test=y[:7])
        request = Request(
            f"sample,{tmp_path / 'a|b.npz'}", Scale.SMOKE, models=("capsnet",), epochs=1, repeats=2
        )
        report = run_experiment(EXPERIMENTS["cfc_vs_capsnet"], request, tmp_path / "out").read_text()
        results = read_results(tmp_path / "out")
        assert results.test_images.tolist() == [50, 7, 50, 7] and results.loss.nunique() == 4
        assert f"{100 * results.test_accuracy[::2].mean():.2f}% ±" in report and r"a\|b.npz" in report
        assert (tmp_path / "out/figure13.png").exists()

    def test_the_learning_curve_takes_equal_steps_on_each_seed(self, tmp_path):
        request = Request("sample", Scale.SMOKE, epochs=1, repeats=2)
        report = run_experiment(EXPERIMENTS["asl_learning_curve"], request, tmp_path / "out").read_text()
        runs = (
            read_results(tmp_path / "out")
            .query("schedule == 'long'")
            .groupby(["convolution", "fraction", "repeat"])
        )
        assert runs.train_images.sum().tolist() == [280] * 8 and runs.loss.last().nunique() == 8
        assert set(runs.full_weights.first()) == {
            count_sizes(f"{kind}_capsnet_mini", (32, 32, 1), 10).weights for kind in ("dw", "sc")
        }
        assert "seeds 0 to 1" in report and "standard deviation of 2 seeds" in report

    def test_a_paper_run_prints_its_estimate_before_it_trains(self, tmp_path, tiny_backbone):
        head = Candidate({"net": "head"}, "mobilenet_v2_mlp", Recipe(1, 16, 0.001))
        plan = Plan((*TINY.create_plan().candidates, head), 10, (), ("random",))
        experiment = dataclasses.replace(TINY, create_plan=lambda _: plan, choices=("weights",))
        results = []
        for scale in (Scale.SMOKE, Scale.PAPER):
            console, request = (
                Console(record=True, width=200),
                Request("sample", scale, weights=(str(tiny_backbone),)),
            )
            run_experiment(experiment, request, tmp_path / scale, console)
            results.append(read_results(tmp_path / scale).loss.tolist())
        before_training = console.export_text().split("[1/2]")[0]
        assert "Estimated time for the remaining runs on this hardware: 0:0" in before_training
        assert results[0] == results[1]

    def test_a_run_ends_at_its_validation_target_and_stays_ended(self, tmp_path):
        recipe = Recipe(30, 16, 0.01, 1, stop_at=0.3)
        candidate = Candidate({"net": "DW"}, "dw_capsnet", recipe, OPTIONS, 10)
        experiment = dataclasses.replace(
            TINY, create_plan=lambda _: Plan((candidate,), 30, (), ("official",))
        )
        for _ in range(2):
            run_experiment(experiment, SMOKE, tmp_path / "out")
            *before, last = read_results(tmp_path / "out").validation_accuracy
            assert max(before, default=0) < 0.3 <= last
        assert read_results(tmp_path / "out").train_images[0] == 230
        assert (tmp_path / "out/runs/dw-official/model.keras").exists()


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("name", "networks", "epochs"),
    [
        ("cfc_primary_capsules", 5, 100),
        ("cfc_kernel_and_dim", 18, 100),
        ("cfc_same_budget", 2, 200),
        ("cfc_vs_capsnet", 15, 200),
        ("affnist", 2, 200),
    ],
)
def test_the_cfc_papers_scale_is_its_protocol(name, networks, epochs):
    experiment = EXPERIMENTS[name]
    plan = experiment.create_plan(Request(experiment.default_source, Scale.PAPER))
    assert len({c.name for c in plan.candidates}) == 5 * networks and plan.per_class is None
    assert {(c.recipe.epochs, c.recipe.decay, "filters" in c.options) for c in plan.candidates} == {
        (epochs, 0.96, False)
    }


@pytest.mark.one_backend
def test_the_papers_scale_follows_the_text_unless_a_stored_experiment_resumes():
    def list_candidates(name, data_version):
        experiment = EXPERIMENTS[name]
        request = Request(experiment.default_source, Scale.PAPER, data_version=data_version)
        return experiment.create_plan(request).candidates

    for version, image_count, hard_epochs, panel_b_count in [(1, 60_000, 0, 0), (2, 50_000, 100, 1)]:
        fractions = {x.source: x.fraction for x in list_candidates("cfc_vs_capsnet", version)}
        assert (60_000 * fractions["fashion_mnist"], fractions["cifar10"]) == (image_count, 1)
        assert list_candidates("affnist", version)[0].recipe.hard_epochs == hard_epochs
        names = [x.name for x in list_candidates("asl_capsules_vs_baselines", version)]
        assert names.count("dw_capsnet_panel_b") == panel_b_count
        assert list_candidates("asl_dw_vs_sc", version)[0].recipe.muon == (version > 1)
