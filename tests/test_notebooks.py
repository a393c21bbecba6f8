import base64
import io
import re
import shutil

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image

pytestmark = pytest.mark.one_backend
# For the notebooks that train, the pattern of the test accuracy in percent or as a fraction. Chance is 0.1.
ACCURACY_PATTERNS = {"1_quick_start": r"'accuracy': ([\d.]+)", "2_your_own_images": r"Accuracy ([\d.]+%)"}
MIN_ACCURACY = 0.6
# These run on PyTorch, which traces no graphs.
MANY_MODELS = ("6_routing", "7_a_study")


def get_outputs(cell, mime_type):
    return [output.data[mime_type] for output in cell.outputs if mime_type in output.get("data", ())]


def get_text(cell):
    streams = [output.text for output in cell.outputs if output.get("name") == "stdout"]
    stdout = re.sub(r"WARNING:tensorflow:.*\n", "", "".join(streams))
    return stdout + "".join(get_outputs(cell, "text/markdown") or get_outputs(cell, "text/plain"))


def decode_figures(cell):
    """Grayscale thumbnails, which do not depend on how a font is rasterised."""
    images = (Image.open(io.BytesIO(base64.b64decode(png))) for png in get_outputs(cell, "image/png"))
    return [np.asarray(image.convert("L").resize((64, 32)), float).ravel() for image in images]


def assert_same_text(actual, expected):
    """Numbers may differ by rounding errors."""
    actual, expected = (re.split(r"(\d+\.\d+)", " ".join(text.split())) for text in (actual, expected))
    assert actual[::2] == expected[::2]
    np.testing.assert_allclose(np.array(actual[1::2], float), np.array(expected[1::2], float), atol=1e-3)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_reproduces_its_committed_outputs(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # the kernel must import this checkout
    if path.stem in MANY_MODELS:
        monkeypatch.setenv("KERAS_BACKEND", "torch")
    shutil.copytree(ROOT / "docs/results", tmp_path / "docs/results")
    directory = shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    committed, executed = nbformat.read(path, 4), nbformat.read(path, 4)
    for cell in executed.cells:
        cell.source = re.sub(r"^EPOCHS = \d+", "EPOCHS = 1", cell.source, flags=re.MULTILINE)
        cell.source = re.sub(r"^FOLDS = \d+", "FOLDS = 2", cell.source, flags=re.MULTILINE)
    nbclient.execute(executed, cwd=directory)
    cells = [pair for pair in zip(executed.cells, committed.cells, strict=True) if "outputs" in pair[0]]
    assert any(decode_figures(actual) for actual, _ in cells)
    for actual, expected in cells:
        # The weights of a model that the notebook trains depend on the machine.
        uses_trained_model = re.search(r"\b(model|run|study)\.", actual.source)
        if uses_trained_model:
            assert len(get_text(actual).splitlines()) == len(get_text(expected).splitlines())
            assert "nan" not in get_text(actual).lower()
        else:
            assert_same_text(get_text(actual), get_text(expected))
        for figure, expected_figure in zip(decode_figures(actual), decode_figures(expected), strict=True):
            assert figure.std() > 0.5 * expected_figure.std() > 0
            assert uses_trained_model or np.corrcoef(figure, expected_figure)[0, 1] > 0.98

    if path.stem in ACCURACY_PATTERNS:
        text = "\n".join(get_text(actual) for actual, _ in cells)
        accuracy = re.search(ACCURACY_PATTERNS[path.stem], text)[1]
        assert float(accuracy.replace("%", "e-2")) > MIN_ACCURACY
        assert re.search(r"trouser\.png +Trouser", text)
