"""Showing an experiment's results in a notebook."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from caps_keras import checks, files
from caps_keras.experiments.catalogue import EXPERIMENTS
from caps_keras.experiments.plan import Request, Scale
from caps_keras.progress import create_console


def show_results(
    name: str,
    folder: str | os.PathLike[str],
    rerun: str | None = None,
    data: str | os.PathLike[str] | None = None,
    **options: Any,
) -> None:
    """Display the claims, tables and figures that follow from an experiment's results.csv.

    Args:
        name: The experiment.
        folder: The directory of its results.
        rerun: A scale. The experiment first runs at that scale, in `results/`, and that run is shown.
        data: The source of a rerun, in place of the paper's.
        **options: The rerun's further options, such as `repeats=3`.

    Raises:
        InputError: If `name` or `rerun` is unknown, or a rerun's data cannot be read.

    Examples:
        `show_results("asl_dw_vs_sc", "docs/results/asl_dw_vs_sc")`
    """
    from IPython.display import Image, Markdown, display

    checks.validate_choice("name", name, EXPERIMENTS)
    experiment, folder = EXPERIMENTS[name], Path(folder)
    if rerun:
        from caps_keras.experiments.execution.runner import run_experiment

        checks.validate_choice("rerun", rerun, list(Scale))
        source = os.fspath(data or experiment.default_source)
        folder = Path("results", name, f"{files.get_directory_name(source)}-{rerun}" if data else rerun)
        run_experiment(experiment, Request(source, Scale(rerun), **options), folder, create_console())
    heading = (folder / "report.md").read_text(encoding="utf-8").split("\n\n")[1]
    caption = re.sub(r"^At |\.$|\\", "", heading)
    with tempfile.TemporaryDirectory() as temporary:
        text = experiment.render_findings(pd.read_csv(folder / "results.csv"), caption, Path(temporary))
        image_link = re.compile(r"!\[.*\]\((.+)\)")
        body = re.sub(r"(?m)^## ", "### ", image_link.sub("", text)).strip()
        display(Markdown(f"{heading}\n\n{body}"))
        for file in image_link.findall(text):
            display(Image(Path(temporary, file).read_bytes()))
