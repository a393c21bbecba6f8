"""MultiMNIST: two overlapping digits of different classes (Sabour, Frosst and Hinton 2017, section 6.1)."""

import numpy as np

from caps_keras.datasets.readers.downloads import load_tfds
from caps_keras.datasets.record import ImageData, ImageHeader

MAX_SHIFT = 4
# The paper makes 1,000 images from each digit of either part.
IMAGES_PER_DIGIT = {"train": 4, "test": 2}
NOTE = (
    f"The images are generated: {IMAGES_PER_DIGIT['train']} from each of MNIST's training digits and "
    f"{IMAGES_PER_DIGIT['test']} from each test digit, each with a second digit of the same part."
)


def load_multimnist(resize: str | None) -> ImageData:
    mnist = load_tfds("mnist", lambda native_size: native_size, None)
    random, generated = np.random.default_rng(0), []
    for name, count in IMAGES_PER_DIGIT.items():
        part = mnist.part(name)
        generated.append(overlay_digits(part.images[:], part.labels, count, random))
    images, pairs = map(np.concatenate, zip(*generated, strict=True))
    return ImageData(
        images,
        np.eye(mnist.num_classes, dtype="uint8")[pairs].max(1),
        np.repeat(list(IMAGES_PER_DIGIT), [len(part_images) for part_images, _ in generated]),
        mnist.class_names,
        (NOTE,),
        layout="Pairs of overlapping MNIST digits.",
        resize=resize or "crop",
        header=ImageHeader(*images.shape[1:], 8),  # type: ignore[call-arg]
    )


def overlay_digits(
    digits: np.ndarray, labels: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`count` images from each digit, and their labels (n, 2). Overlapping pixels add, up to 255."""
    first = np.tile(np.arange(len(digits)), count)
    second = np.empty_like(first)
    for label in np.unique(labels):
        is_label = labels[first] == label
        second[is_label] = random.choice(np.flatnonzero(labels != label), is_label.sum())
    _, height, width, channels = digits.shape
    images = np.zeros((len(first), height + 2 * MAX_SHIFT, width + 2 * MAX_SHIFT, channels), "uint8")
    for indices in (first, second):
        offsets = random.integers(0, 2 * MAX_SHIFT + 1, (2, len(indices)))
        for top, left in np.unique(offsets, axis=1).T:
            rows = np.flatnonzero((offsets[0] == top) & (offsets[1] == left))
            region = np.s_[rows, top : top + height, left : left + width]
            images[region] += np.minimum(digits[indices[rows]], 255 - images[region])
    return images, labels[np.stack([first, second], axis=1)]
