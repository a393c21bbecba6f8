"""What each head adds to a training step of `lite_capsnet`, on a batch of 128 images of 32x32x3.

    python benchmarks/heads.py

The models take turns, in a process with the settings of the commands. Prints the medians as a Markdown table.
"""

import timeit

import numpy as np

from caps_keras.cli.process import prepare_process

ROUND_COUNT = 15
CASES = [{}, {"decoder": None}, {"head": "softmax"}, {"tuned": False}, {"head": "cfc"}]

if __name__ == "__main__":
    prepare_process()
    import caps_keras

    random = np.random.default_rng(0)
    batch = random.integers(0, 256, (128, 32, 32, 3), "uint8"), random.integers(0, 10, 128)
    models = [caps_keras.create_model("lite_capsnet", (32, 32, 3), 10, **options) for options in CASES]
    for model in models:
        model.compile(caps_keras.ConvolutionMuon(0.015, weight_decay=0.05))
        model.train_on_batch(*batch)
    rounds = [
        [timeit.timeit(lambda model=model: model.train_on_batch(*batch), number=1) for model in models]
        for _ in range(ROUND_COUNT)
    ]
    print("| Options | ms a step |\n| --- | --- |")
    for options, seconds in zip(CASES, np.median(rounds, axis=0), strict=True):
        print(f"| `{options}` | {1000 * seconds:.0f} |")
