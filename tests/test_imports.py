"""What importing does, and the direction in which the packages depend on each other."""

import pkgutil
import re

import pytest
from helpers import ROOT, run_python

pytestmark = pytest.mark.one_backend
ORDER = "backend ops losses layers tasks datasets models inference training reports experiments workflows"
LAYERS = [*ORDER.split(), "app", "cli"]


def list_imports(package):
    path = ROOT / "caps_keras" / package
    files = [file for file in path.rglob("*.py") if file.name != "__main__.py"] or [path.with_suffix(".py")]
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    matches = re.findall(r"(?m)^\s*from caps_keras(?:\.(\w+)| import (.*))", text)
    return set(re.findall(r"\w+", " ".join(map(" ".join, matches)))) & set(LAYERS)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_one_way(package):
    allowed = set(LAYERS[: LAYERS.index(package) + 1])
    assert list_imports(package) <= allowed - ({"models"} if package == "reports" else set())


def test_baselines_import_nothing_below_the_models():
    assert list_imports("../baselines") <= set(LAYERS[: LAYERS.index("models") + 1])


def test_the_documented_import_paths_exist():
    for path in re.findall(r"(?m)^::: (\S+)", (ROOT / "docs/api.md").read_text(encoding="utf-8")):
        assert pkgutil.resolve_name(path).__doc__, path


@pytest.mark.parametrize(
    "imports",
    [
        "import caps_keras; assert 'keras' not in sys.modules; import keras",
        "import keras, caps_keras",
        "import baselines.model, keras",
        "import keras, baselines",
        "import caps_keras, baselines, caps_keras.losses, keras",
    ],
)
def test_keras_knows_the_classes_whatever_the_order_of_imports(imports):
    code = f"""
import sys; sys.argv[0] = "caps-keras"
{imports}
for name in "caps_keras>CapsuleNetwork", "caps_keras>ConvolutionMuon", "baselines>Baseline":
    assert keras.saving.get_registered_object(name) is not None
print([finder for finder in sys.meta_path if "caps_keras.registration" in repr(finder)])
"""
    assert run_python("-c", code, KERAS_BACKEND="jax").stdout.strip() == "[]"
