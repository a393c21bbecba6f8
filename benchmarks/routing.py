"""Each routing algorithm's training time against its plain einsum form, which stores the votes.

    python benchmarks/routing.py [CASE ...]

Times the outputs and gradients of one `CapsuleLayer`, compiled as `fit` compiles it, on the backend that
KERAS_BACKEND names and the implementation of its device. Prints a Markdown table of milliseconds.
"""

import sys
import timeit

import numpy as np

from caps_keras.cli.process import prepare_process

BATCH_SIZE = 128
# The shape of an image's input capsules, and the output capsules. Three axes mean shared weights.
CASES = {
    "shared-10": ((16, 8, 16), 10),
    "shared-30": ((16, 8, 16), 30),
    "sequence": ((200, 1, 16), 10),
    "unshared": ((288, 8), 10),
}


def measure_step(shape, outputs, routing, tuned):
    import keras
    from keras import ops

    from caps_keras import layers

    layer = layers.CapsuleLayer(outputs, 16, routing=routing, share_weights=len(shape) == 3, tuned=tuned)
    u = np.random.default_rng(0).normal(0, shape[-1] ** -0.5, (BATCH_SIZE, *shape)).astype("float32")
    layer.build(u.shape)
    inputs = [ops.convert_to_tensor(x) for x in (u, *layer.get_weights())]

    def compute_loss(u, *weights):
        return ops.sum(ops.square(layer.stateless_call(list(weights), [], u)[0]))

    step = ops.grad(compute_loss, tuple(range(len(inputs))))
    if keras.backend.backend() == "jax":
        import jax

        step = jax.jit(step)
    elif keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        step = tf.function(step, autograph=False, jit_compile=bool(tf.config.list_physical_devices("GPU")))
    times = timeit.repeat(lambda: [ops.convert_to_numpy(x) for x in step(*inputs)], repeat=3, number=1)
    return 1000 * min(times)


if __name__ == "__main__":
    prepare_process()
    from caps_keras.layers.routing import Routing

    print(f"| Plain / tuned | {' | '.join(f'`{name}`' for name in Routing.algorithms)} |")
    print("| --- " * (len(Routing.algorithms) + 1) + "|")
    for case in sys.argv[1:] or CASES:
        times = [
            [measure_step(*CASES[case], name, tuned) for tuned in (False, True)]
            for name in Routing.algorithms
        ]
        cells = (f"{plain:.1f} / {tuned:.1f} ({plain / tuned:.1f}x)" for plain, tuned in times)
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
