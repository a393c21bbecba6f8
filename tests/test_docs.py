import re

import pytest
from helpers import BACKEND, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def get_backend(page):
    """Only exports need TensorFlow. PyTorch is quicker, since it traces no graphs."""
    return "tensorflow" if page.name == "deployment.md" else "torch"


@pytest.mark.parametrize("page", [x for x in PAGES if get_backend(x) == BACKEND], ids=lambda page: page.name)
def test_examples_run_and_link_targets_exist(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    for example, output in re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", text, re.DOTALL):
        capsys.readouterr()
        exec(example, {})
        assert not output or capsys.readouterr().out == output
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
