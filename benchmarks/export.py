"""Export models, and run the files in LiteRT and ONNX Runtime. Prints a Markdown table.

    python benchmarks/export.py SOURCE MODEL...

The images are up to 1,000 of the source's test part, or else of the block split's test images.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import caps_keras
from caps_keras import datasets
from caps_keras.inference.predictor import Predictor

MAX_IMAGES = 1000


def load_litert(file):
    run = Interpreter(str(file), num_threads=1).get_signature_runner()
    return lambda image: next(iter(run(images=image).values()))


def load_onnx(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return lambda image: session.run(None, {"images": image})[0]


FORMS = {
    "LiteRT": ("a.tflite", {}, load_litert),
    "LiteRT, quantised": ("b.tflite", {"quantize": True}, load_litert),
    "ONNX": ("c.onnx", {"format": "onnx"}, load_onnx),
}


def measure_rows(path, source, directory):
    model = caps_keras.open_model(path)
    data = Predictor(model).scan_source(source)[1]
    test = data.indices("test") if "test" in data.parts else datasets.block_split(data.labels)[1]
    chosen = test[np.linspace(0, len(test) - 1, min(len(test), MAX_IMAGES)).astype(int)]
    images, labels = data.images[chosen], data.labels[chosen]
    expected = model.predict(images, verbose=0)
    for form, (name, options, runtime) in FORMS.items():
        file = caps_keras.export(model, directory / name, **options)
        run, scores, seconds = runtime(file), [], []
        for image in images:
            start = time.perf_counter()
            scores.append(run(image[None])[0])
            seconds.append(time.perf_counter() - start)
        accuracies = (f"{np.mean(np.argmax(x, -1) == labels):.1%}" for x in (scores, expected))
        yield [
            f"`{model.name}`",
            str(model.image_shape[0]),
            form,
            f"{file.stat().st_size / 1e6:.2f}",
            f"{1000 * np.median(seconds):.2f}",
            f"{np.abs(scores - expected).max():.0e}",
            " / ".join(accuracies),
        ]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    print(
        "| Model | Pixels | Format | MB | ms an image | Largest error of a score | Accuracy: file / Keras |"
    )
    print("| --- " * 7 + "|")
    for path in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as directory:
            for row in measure_rows(path, sys.argv[1], Path(directory)):
                print(f"| {' | '.join(row)} |", flush=True)
