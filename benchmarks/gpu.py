"""Check the `gpu` implementation against the reference on this machine's GPU, then time it.

    KERAS_BACKEND=jax python benchmarks/gpu.py [CASE ...] [--plain BACKEND ...] [--policy mixed_bfloat16]

The arguments are those of speed.py, which does the timing. Exits with 1 if there is no GPU or a check fails.
"""

import multiprocessing
import sys

import numpy as np
import speed

BATCH_SIZE = 16
# A GPU's float32 products round their factors to 11 bits (TF32), in both implementations.
TOLERANCE = 5e-3
# The operation, the shapes of an example and of the kernel, and the strides.
CHECKS = [
    ("conv", (31, 31, 3), (9, 9, 3, 512), (1, 1)),
    ("conv", (23, 23, 256), (9, 9, 256, 256), (2, 2)),
    ("depthwise_conv", (23, 23, 512), (9, 9, 512, 1), (2, 2)),
    ("depthwise_conv", (51, 51, 512), (9, 9, 512, 1), (2, 2)),
]


def measure_error(name, example_shape, kernel_shape, strides):
    """The largest error of the output and the two gradients, relative to the reference's norm."""
    import keras
    from keras import ops

    from caps_keras.ops import gpu, reference

    rng = np.random.default_rng(0)
    inputs = [
        ops.convert_to_tensor(0.2 * rng.standard_normal(shape, "float32"))
        for shape in ((BATCH_SIZE, *example_shape), kernel_shape)
    ]

    def compute_results(implementation, inputs):
        def run_operation(x, kernel):
            return getattr(implementation, name)(x, kernel, strides)

        gradients = ops.grad(lambda *inputs: ops.sum(ops.exp(run_operation(*inputs) / 10)), (0, 1))
        return [run_operation(*inputs), *gradients(*inputs)]

    def run_compiled(implementation):
        if keras.backend.backend() == "jax":
            import jax

            return jax.jit(compute_results, static_argnums=0)(implementation, inputs)
        return compute_results(implementation, inputs)

    errors = [
        float(ops.norm(ops.ravel(actual - expected)) / ops.norm(ops.ravel(expected)))
        for actual, expected in zip(run_compiled(gpu), run_compiled(reference), strict=True)
    ]
    return np.max(errors)  # unlike `max`, it propagates NaN


def run_checks():
    from caps_keras.ops.dispatch import select_implementation
    from caps_keras.ops.hardware import format_device_message

    print(format_device_message())
    if select_implementation() != "gpu":
        sys.exit("The backend has no GPU to check.")
    for check in CHECKS:
        error = measure_error(*check)
        print(f"{check[0]} of {check[1]} with {check[2]}: relative error {error:.1e}", flush=True)
        if not error <= TOLERANCE:
            sys.exit(f"The relative error {error:.1e} exceeds the tolerance of {TOLERANCE}.")


if __name__ == "__main__":
    arguments = speed.parse_arguments(__doc__, speed.DEFAULT_CASES)
    # A separate process releases the GPU's memory before the timing starts.
    checks = multiprocessing.get_context("spawn").Process(target=run_checks)
    checks.start()
    checks.join()
    if checks.exitcode:
        sys.exit(1)
    speed.print_table(arguments)
