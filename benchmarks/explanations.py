"""How often each map of `explain` finds the region that decides an image's class. Prints a Markdown table.

    python benchmarks/explanations.py OUT [MODEL...]

Each generated image has one of three shapes in a random quarter, and a disc of a random colour in each other
quarter. A map finds the shape if its maximum lies in that quarter, so chance is 25%.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import caps_keras

SIDE, TRAIN_COUNT, TEST_COUNT, EPOCHS = 64, 600, 300, 5
MODELS = ("lite_capsnet", "lite_softmax", "cfc_capsnet", "backbone_capsnet", "mobilenet_v2_mlp")


def generate_images(count, seed):
    """The images, their classes, and the index of each shape's quarter."""
    random, images = np.random.default_rng(seed), []
    labels, quarters = random.integers(3, size=count), random.integers(4, size=count)
    for label, target in zip(labels, quarters, strict=True):
        draw = ImageDraw.Draw(image := Image.fromarray(random.integers(0, 70, (SIDE, SIDE, 3), "uint8")))
        for quarter in range(4):
            y, x = (SIDE * (0.25 + 0.5 * np.array(divmod(quarter, 2))) + random.uniform(-4, 4, 2)).tolist()
            color = tuple(random.integers(130, 256, 3).tolist())
            if quarter != target:
                draw.circle((x, y), 8, color)
            elif label < 2:
                draw.regular_polygon((x, y, 11), 3 + int(label), fill=color)
            else:
                draw.line([x - 9, y - 9, x + 9, y + 9, x, y, x - 9, y + 9, x + 9, y - 9], color, 4)
        images.append(np.asarray(image))
    return np.stack(images), labels, quarters


def find_quarter(values):
    enlarged = np.asarray(Image.fromarray(values).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    row, column = np.unravel_index(enlarged.argmax(), enlarged.shape)
    return 2 * (row >= SIDE / 2) + (column >= SIDE / 2) if values.any() else -1


def main(out, *models):
    train, (images, labels, quarters) = generate_images(TRAIN_COUNT, 0)[:2], generate_images(TEST_COUNT, 1)
    print("| Model | Accuracy | Grad-CAM | Coupling map |\n| --- | --- | --- | --- |")
    for name in models or MODELS:
        epochs = 4 * EPOCHS if name == "cfc_capsnet" else EPOCHS
        run = caps_keras.train(train, Path(out, name), name, verbose=False, epochs=epochs, split="random")
        explanations = caps_keras.explain(run.model, images)
        cells = [f"{np.mean([int(x.label) for x in explanations] == labels):.0%}"]
        for maps in ([x.grad_cam for x in explanations], [x.couplings for x in explanations]):
            cells.append(
                "" if maps[0] is None else f"{np.mean(list(map(find_quarter, maps)) == quarters):.0%}"
            )
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
