import contextlib
import gc

import keras
import pytest
from hypothesis import settings
from typer.testing import CliRunner

import baselines
import caps_keras
from caps_keras.cli import main as cli
from caps_keras.datasets import sources
from caps_keras.datasets.hands import networks
from caps_keras.models import spec

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Tracing allocates many objects, and each full collection would scan those of all the libraries."""
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    if keras.backend.backend() != "tensorflow":
        items[:] = [item for item in items if not item.get_closest_marker("one_backend")]


@contextlib.contextmanager
def disable_jax_optimizer():
    import jax

    previous = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", previous)


@pytest.fixture(autouse=True)
def _limit_jax_compilation(request, monkeypatch):
    """XLA optimises the numerical tests. It takes over a second for each shape of random initial weights."""
    if keras.backend.backend() != "jax":
        yield
        return
    import jax

    for name in ("normal", "uniform", "truncated_normal"):
        monkeypatch.setattr(jax.random, name, disable_jax_optimizer()(getattr(jax.random, name)))
    is_numerical = (
        request.path.parent.name in ("ops", "layers", "models") or request.path.name == "test_gpu.py"
    )
    with contextlib.nullcontext() if is_numerical else disable_jax_optimizer():
        yield


@pytest.fixture(autouse=True)
def _skip_figure_layout(request, monkeypatch):
    """Laying a figure out draws it a second time. The tests of the reports, and the notebooks, do that."""
    if request.path.parent.name != "reports":
        monkeypatch.setattr("matplotlib.figure.Figure.get_layout_engine", lambda _: None)


@pytest.fixture(autouse=True)
def _isolate_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAPS_KERAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CAPS_KERAS_RUNTIME", "keras")  # compiling each test's model would take seconds
    # A developer's copy of the data in the checkout must not reach the tests.
    monkeypatch.setattr(sources, "LOCAL_ASL_DIRECTORIES", sources.LOCAL_ASL_DIRECTORIES[:1])
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="session")
def fashion():
    """The embedded sample's training images."""
    return caps_keras.datasets.load("sample").part("train")


@pytest.fixture
def tiny_backbone(tmp_path, monkeypatch):
    """Replaces the default backbones with a small network, and returns the directory with its weights."""

    def build(input_shape, weights, pooling="avg", **_):
        last = keras.layers.Flatten() if pooling else keras.layers.AveragePooling2D(7)
        layers = [keras.layers.Conv2D(24, 8, 4, activation="relu"), last]
        model = keras.Sequential([keras.Input(input_shape), *layers])
        if weights:
            model.load_weights(weights)
        return model if pooling else keras.Model(model.inputs[0], model.outputs[0])

    (directory := tmp_path / "weights").mkdir()
    network = build((16, 16, 3), None)
    for name in ("mobilenet_v2", "efficientnet_b0"):
        monkeypatch.setitem(baselines.BACKBONES, name, baselines.backbones.Backbone(build, size=16))
        network.save_weights(directory / f"{name}.weights.h5")
    yield directory
    spec._count_backbone_sizes.cache_clear()


@pytest.fixture
def default_runtime(monkeypatch):
    monkeypatch.delenv("CAPS_KERAS_RUNTIME")


@pytest.fixture
def force_implementation(monkeypatch):
    return lambda name: monkeypatch.setenv("CAPS_KERAS_IMPLEMENTATION", name)


@pytest.fixture
def run_command(monkeypatch):
    monkeypatch.setattr(cli.process, "prepare_process", lambda: None)

    def invoke(*arguments, fails=False):
        result = CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def _hand_directory(tmp_path_factory):
    """The networks, downloaded as a user's first command does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPS_KERAS_CACHE", str(tmp_path_factory.mktemp("hands")))
        networks.load_networks()
        return networks.get_directory()


@pytest.fixture
def hand_networks(_hand_directory, monkeypatch):
    monkeypatch.setenv(networks.DIRECTORY_VARIABLE, str(_hand_directory))
    return _hand_directory
