"""How much longer the tuned path takes on JAX and PyTorch than on TensorFlow.

    python benchmarks/backends.py [CASE ...]

The cases are those of speed.py. Each backend keeps its model in a separate process, and the processes run
round-robin, so that a change in the machine's speed affects all three. Prints a Markdown table of medians.
"""

import multiprocessing
import os
import sys

import numpy as np
from speed import CASES, DEFAULT_CASES, create_workloads, measure_seconds

BACKENDS = ("tensorflow", "jax", "torch")
ROUND_COUNT, STEP_COUNT = 3, 3


def serve_timings(backend, name, pipe):
    os.environ |= {"KERAS_BACKEND": backend, "TF_CPP_MIN_LOG_LEVEL": "3"}
    workloads = [prepare(STEP_COUNT) for prepare in create_workloads(CASES[name]).values()]
    for workload in workloads:
        workload()
    pipe.send("ready")
    while True:
        pipe.send(measure_seconds(workloads[pipe.recv()]) / STEP_COUNT)


def measure_median_seconds(name):
    """Seconds a step: (fit and predict, backends)."""
    context = multiprocessing.get_context("spawn")
    pipes = []
    for backend in BACKENDS:
        parent_pipe, child_pipe = context.Pipe()
        context.Process(target=serve_timings, args=(backend, name, child_pipe), daemon=True).start()
        child_pipe.close()
        pipes.append(parent_pipe)
    for pipe in pipes:
        pipe.recv()

    def request_timing(pipe, workload_index):
        pipe.send(workload_index)
        return pipe.recv()

    rounds = [
        [[request_timing(pipe, index) for pipe in pipes] for index in (0, 1)] for _ in range(ROUND_COUNT)
    ]
    for process in multiprocessing.active_children():
        process.kill()
    return np.median(rounds, axis=0)


if __name__ == "__main__":
    print("| Case | `fit` ms on TensorFlow | JAX | PyTorch | `predict` ms on TensorFlow | JAX | PyTorch |")
    print("| --- " * 7 + "|")
    for name in sys.argv[1:] or DEFAULT_CASES:
        cells = [name]
        for default, *others in measure_median_seconds(name):
            cells += [f"{1000 * default:.0f}", *(f"{other / default:.1f}x" for other in others)]
        print(f"| {' | '.join(cells)} |", flush=True)
