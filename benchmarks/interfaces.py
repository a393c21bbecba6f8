"""Time each command and each public function on a small and a large input.

    python benchmarks/interfaces.py OUT SMALL_SOURCE LARGE_SOURCE

Both sources are directories of class directories. A command's time includes starting Python. The functions
run in one process, each with the cache as the commands left it. Prints a Markdown table of seconds.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from speed import measure_seconds

TRAINING = {"model": "lite_capsnet", "epochs": 1, "size": 32}
COMPARISON = {"models": "lite_capsnet,lite_softmax", "seeds": 1, "epochs": 1, "size": 32}


def format_flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


def time_commands(source, out):
    run = out / "run"
    for name, arguments in {
        "inspect": [source, "--out", out / "inspect"],
        "train": [source, "--out", run, *format_flags(TRAINING)],
        "predict, first": [run, source],
        "predict": [run, source],
        "evaluate": [run, source, "--out", out / "evaluate"],
        "compare": [source, "--out", out / "compare", *format_flags(COMPARISON)],
        "explain": [run, *sorted(source.glob("*/*"))[:100], "--out", out / "explain"],
        "export": [run],
        "models": [],
    }.items():
        command = [sys.executable, "-m", "caps_keras", name.partition(",")[0], *map(str, arguments)]
        seconds = measure_seconds(lambda: subprocess.run(command, check=True, capture_output=True))  # noqa: B023
        yield f"`caps-keras {name}`", seconds


def time_functions(source, out):
    import caps_keras
    from caps_keras import datasets

    run = out / "run"
    model, data = caps_keras.open_model(run), datasets.load(source, TRAINING["size"])
    for name, function in {
        "datasets.load": lambda: datasets.load(source, 48),
        "datasets.partition": lambda: datasets.partition(data),
        "datasets.describe_images": lambda: datasets.describe_images(data),
        "inspect": lambda: caps_keras.inspect(source),
        "train": lambda: caps_keras.train(source, out / "python", verbose=False, **TRAINING),
        "open_model": lambda: caps_keras.open_model(run),
        "predict": lambda: caps_keras.predict(run, source),
        "evaluate": lambda: caps_keras.evaluate(run, source),
        "explain": lambda: caps_keras.explain(model, data.images[:100]),
        "look_inside": lambda: caps_keras.look_inside(run, source),
        "export": lambda: caps_keras.export(run, out / "model.onnx", "onnx"),
        "describe_models": caps_keras.describe_models,
        "model.predict": lambda: model.predict(data.images, verbose=0),
        "model.encode": lambda: model.encode(data.images),
        "model.couplings": lambda: model.couplings(data.images),
        "model.reconstruct": lambda: model.reconstruct(data.images),
    }.items():
        yield f"`{name}`", measure_seconds(function)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("sources", type=Path, nargs=2)
    options = parser.parse_args()
    os.environ["CAPS_KERAS_CACHE"] = str(options.out / "cache")
    print("| Interface | Small | Large |\n| --- | --- | --- |")
    for time_interfaces in (time_commands, time_functions):
        columns = [time_interfaces(x, options.out / str(n)) for n, x in enumerate(options.sources)]
        for (name, small), (_, large) in zip(*columns, strict=True):
            print(f"| {name} | {small:.1f} | {large:.1f} |", flush=True)


if __name__ == "__main__":
    main()
