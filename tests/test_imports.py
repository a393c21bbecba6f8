"""What importing does, and the direction in which the packages depend on each other."""

import re

import pytest
from helpers import ROOT, run_python

pytestmark = pytest.mark.one_backend
ORDER = "backend ops losses layers tasks models datasets training inference reports experiments workflows"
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
    assert list_imports(package) <= allowed - ({"models"} if package in ("datasets", "reports") else set())


def test_baselines_import_nothing_from_caps_keras():
    assert not [file for file in (ROOT / "baselines").glob("*.py") if "caps_keras" in file.read_text("utf-8")]


@pytest.mark.parametrize(
    "imports",
    [
        "import caps_keras; assert 'keras' not in sys.modules; import keras",
        "import keras, caps_keras",
        "import caps_keras, baselines, caps_keras.losses, keras",
    ],
)
def test_keras_knows_the_classes_whatever_the_order_of_imports(imports):
    code = f"""
import sys; sys.argv[0] = "caps-keras"
{imports}
for name in "CapsuleNetwork", "ConvolutionMuon":
    assert keras.saving.get_registered_object("caps_keras>" + name) is not None
print([finder for finder in sys.meta_path if "caps_keras.registration" in repr(finder)])
"""
    assert run_python("-c", code, KERAS_BACKEND="jax").stdout.strip() == "[]"
