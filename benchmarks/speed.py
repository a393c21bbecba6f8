"""Time `fit` and `predict` against the same networks in plain Keras.

    python benchmarks/speed.py [CASE ...] [--plain BACKEND ...] [--policy mixed_bfloat16] [--rounds N]

The library runs on the backend that KERAS_BACKEND names. Plain Keras (plain.py) runs on each `--plain`
backend, and the best value counts; `--plain none` skips it. Each measurement runs in a separate
process, on Linux or macOS. Prints a Markdown table.
"""

import argparse
import functools
import json
import os
import resource
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    model: str
    shape: tuple[int, int, int]
    class_count: int
    batch_size: int
    options: dict = {}  # noqa: RUF012


GRAYSCALE_SHAPE, RGB_SHAPE = (28, 28, 1), (32, 32, 3)
CASES = {
    "cfc-28": Case("cfc_capsnet", GRAYSCALE_SHAPE, 10, 128),
    "cfc-32": Case("cfc_capsnet", RGB_SHAPE, 10, 128),
    "capsnet-28": Case("capsnet", GRAYSCALE_SHAPE, 10, 128),
    "capsnet-32": Case("capsnet", RGB_SHAPE, 10, 128),
    "dw-32": Case("dw_capsnet", RGB_SHAPE, 29, 128),
    "sc-32": Case("sc_capsnet", RGB_SHAPE, 29, 128),
    "dw-mini": Case("dw_capsnet_mini", RGB_SHAPE, 29, 32),
    "sc-mini": Case("sc_capsnet_mini", RGB_SHAPE, 29, 32),
    "dw-max": Case("dw_capsnet_max", (64, 64, 3), 29, 32),
    "sc-max": Case("sc_capsnet_max", (64, 64, 3), 29, 32),
    "sc-kernel-3": Case("sc_capsnet", RGB_SHAPE, 29, 32, {"kernel_size": 3}),
    "dw-kernel-5": Case("dw_capsnet", RGB_SHAPE, 29, 32, {"kernel_size": 5}),
    "sc-kernel-7": Case("sc_capsnet", RGB_SHAPE, 29, 32, {"kernel_size": 7}),
    "capsnet-40x40": Case("capsnet", (40, 40, 1), 10, 32),
    "cfc-48x48": Case("cfc_capsnet", (48, 48, 3), 10, 32),
    "cfc-40x64": Case("cfc_capsnet", (40, 64, 3), 10, 32),
    "capsnet-100-classes": Case("capsnet", RGB_SHAPE, 100, 32),
    "lite-32": Case("lite_capsnet", RGB_SHAPE, 10, 128),
    "lite-128": Case("lite_capsnet", (128, 128, 3), 10, 32),
    "cfc-batch-1": Case("cfc_capsnet", GRAYSCALE_SHAPE, 10, 1),
    "capsnet-batch-1": Case("capsnet", GRAYSCALE_SHAPE, 10, 1),
    "dw-batch-1": Case("dw_capsnet", RGB_SHAPE, 29, 1),
    "cfc-batch-16": Case("cfc_capsnet", GRAYSCALE_SHAPE, 10, 16),
    "dw-batch-16": Case("dw_capsnet", RGB_SHAPE, 29, 16),
    "cfc-batch-512": Case("cfc_capsnet", GRAYSCALE_SHAPE, 10, 512),
}
DEFAULT_CASES = list(CASES)[:6]
BACKEND = os.environ.get("KERAS_BACKEND", "tensorflow")
# A timed call has enough steps to last about this long, within these limits.
TARGET_SECONDS, MIN_STEPS, MAX_STEPS = 2, 3, 200


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_step_seconds(prepare):
    """`prepare(step_count)` returns a function that runs that many steps."""
    prepare(1)()
    step_count = min(MAX_STEPS, max(MIN_STEPS, round(TARGET_SECONDS / measure_seconds(prepare(1)))))
    return measure_seconds(prepare(step_count)) / step_count


def create_workloads(case, plain=False, policy="float32"):
    """For `fit` and `predict`, a function from a number of steps to a function that runs them."""
    import keras
    from plain import create_plain_models

    import caps_keras
    from caps_keras.models.cost import build_without_weights

    keras.config.set_dtype_policy(policy)
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (case.batch_size, *case.shape), dtype="uint8")
    labels = rng.integers(0, case.class_count, case.batch_size, dtype="int32")

    def create_network():
        keras.config.set_dtype_policy(policy)  # for this thread
        return caps_keras.create_model(case.model, case.shape, case.class_count, **case.options)

    if plain:
        model, classifier = create_plain_models(build_without_weights(create_network))
        one_hot = np.eye(case.class_count, dtype="float32")[labels]
        data = [images, one_hot], [one_hot, images / np.float32(255)]
    else:
        model = classifier = create_network()
        model.compile("adam")
        data = images, labels

    def repeat_batch(step_count):
        return keras.tree.map_structure(lambda x: np.concatenate([x] * step_count), data)

    def prepare_fit(step_count):
        return functools.partial(model.fit, *repeat_batch(step_count), batch_size=case.batch_size, verbose=0)

    def prepare_predict(step_count):
        x = keras.tree.flatten(repeat_batch(step_count))[0]
        return functools.partial(classifier.predict, x, batch_size=case.batch_size, verbose=0)

    return {"fit": prepare_fit, "predict": prepare_predict}


def measure_case(case, plain, policy):
    workloads = create_workloads(case, plain, policy)
    result = {name: measure_step_seconds(prepare) for name, prepare in workloads.items()}
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return result | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 2**30}


def measure_in_subprocess(name, implementation, backend, policy):
    command = [sys.executable, __file__, name, "--only", implementation, "--policy", policy]
    environment = {**os.environ, "KERAS_BACKEND": backend}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{name} failed with --only {implementation}:\n{process.stderr[-2000:]}")
    return json.loads(process.stdout.splitlines()[-1])


def format_row(name, arguments):
    library, plain = [], []
    for _ in range(arguments.rounds):
        library.append(measure_in_subprocess(name, "library", BACKEND, arguments.policy))
        backends = (backend for backend in arguments.plain if backend != "none")
        plain += [measure_in_subprocess(name, "plain", backend, arguments.policy) for backend in backends]
    cells = [name, str(CASES[name].batch_size)]
    for key, scale in [("fit", 1000), ("predict", 1000), ("peak", 1)]:
        values = [scale * min(run[key] for run in runs) for runs in (library, plain) if runs]
        cells.append(" / ".join(f"{value:.{0 if value >= 50 else 2}f}" for value in values))
        if plain:
            cells[-1] += f" ({values[1] / values[0]:.1f}x)"
    return f"| {' | '.join(cells)} |"


def print_table(arguments):
    print("| Case | Batch | `fit` ms: library / plain | `predict` ms | Peak GiB on the host |")
    print("| --- " * 5 + "|")
    for name in arguments.cases:
        print(format_row(name, arguments), flush=True)


def parse_arguments(description, default_cases):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=default_cases, metavar="CASE", help=", ".join(CASES))
    parser.add_argument(
        "--plain", nargs="+", default=[BACKEND], choices=["tensorflow", "jax", "torch", "none"]
    )
    parser.add_argument("--policy", default="float32", help="a Keras dtype policy")
    parser.add_argument("--rounds", type=int, default=1, help="the best of this many measurements counts")
    parser.add_argument("--only", choices=["library", "plain"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown case: {', '.join(sorted(unknown))}")
    return arguments


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, DEFAULT_CASES)
    if arguments.only:
        print(
            json.dumps(measure_case(CASES[arguments.cases[0]], arguments.only == "plain", arguments.policy))
        )
    else:
        print_table(arguments)
