"""Recall, false merges and speed of the safe split.

    python benchmarks/splits.py recall SOURCE [--part test] [--classes 5,6,7] [--letterbox]
    python benchmarks/splits.py split SOURCE [--sheet PAIRS.png]
    python benchmarks/splits.py frames SOURCE
    python benchmarks/splits.py speed {two_classes,grey,blank,video}

`recall` adds generated copies to a source and counts those that join their original's cluster. `split` times
the split and prints its account. `frames` takes a source whose files are in frame order, and compares splits
by the distance from each held-out frame to the nearest training frame. `speed` splits 100,000 images.
"""

import argparse
import dataclasses
import io
import time
import tracemalloc

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from caps_keras import datasets
from caps_keras.datasets import ImageData
from caps_keras.datasets.decoding import lazy
from caps_keras.datasets.duplicates.clusters import find_duplicates

EDITS = ("mirror", "crop", "rotate", "brighten", "reencode", "combined")


def load_source(source):
    data = datasets.stream(source, 32, min_side=28).cached()
    return dataclasses.replace(data, images=lazy.as_array(data.images))


def make_data(images, labels):
    return ImageData(images, labels, np.full(len(labels), "train"), tuple(map(str, range(labels.max() + 1))))


def edit_image(image, edit, rng):
    if edit == "mirror":
        return ImageOps.mirror(image)
    if edit == "crop":
        fraction = rng.uniform(0.8, 0.95)
        corner = rng.uniform(0, 1 - fraction, 2)
        box = np.concatenate([corner, corner + fraction]) * (image.size * 2)
        return image.resize(image.size, Image.Resampling.BILINEAR, box=tuple(box))
    if edit == "rotate":
        return image.rotate(rng.choice([-1, 1]) * rng.uniform(3, 15), Image.Resampling.BILINEAR)
    if edit == "brighten":
        return ImageEnhance.Brightness(image).enhance(rng.uniform(0.7, 1.3))
    if edit == "reencode":
        size = (image.width * 3 // 2, image.height * 3 // 2)
        image.resize(size, Image.Resampling.BILINEAR).save(file := io.BytesIO(), "JPEG", quality=75)
        return Image.open(file)
    for step in ("mirror", "crop", "rotate", "brighten")[rng.integers(2) :]:
        image = edit_image(image, step, rng)
    return image


def render_images(data, indices, edits, rng, letterbox=False):
    """`data.images[indices]` after `edits` (None for no edit), applied to the file if there is one."""
    rendered, size = [], data.image_shape[1::-1]
    for index, edit in zip(indices, edits, strict=True):
        if data.paths is None:
            image = Image.fromarray(data.images[index].squeeze())
        else:
            image = Image.open(data.paths[index]).convert("RGB")
        if letterbox:
            image = image.resize((128, 72), Image.Resampling.BILINEAR)
        if edit:
            image = edit_image(image, edit, rng)
        fit = ImageOps.pad if letterbox else Image.Image.resize
        rendered.append(np.asarray(fit(image, size, Image.Resampling.BILINEAR)).reshape(data.image_shape))
    return np.stack(rendered)


def measure_recall(arguments):
    data, rng = load_source(arguments.source).part(arguments.part), np.random.default_rng(1)
    if arguments.classes:
        data = data.take(
            np.flatnonzero(np.isin(np.take(data.class_names, data.labels), arguments.classes.split(",")))
        )
    sources = rng.permutation(len(data))[:3000]
    indices, edits = np.concatenate([np.arange(len(data)), sources]), np.resize(EDITS, len(sources))
    images = render_images(data, indices, [*[None] * len(data), *edits], rng, arguments.letterbox)
    clusters = find_duplicates(make_data(images, data.labels[indices])).clusters
    is_found, originals = clusters[sources] == clusters[len(data) :], clusters[: len(data)]
    print(*(f"{edit} {is_found[edits == edit].mean():.1%}" for edit in EDITS), sep=", ")
    merged_count = (np.bincount(originals)[originals] > 1).sum()
    print(
        f"{len(sources):,} copies. {merged_count:,} of {len(data):,} originals share a cluster with another."
    )


def time_split(data):
    start, cpu_start = time.perf_counter(), time.process_time()
    split = datasets.partition(data)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"{len(data):,} images in {seconds:.1f} s ({cpu_seconds:.1f} s of CPU time).", *split.method)
    print(f"The largest cluster has {np.bincount(split.duplicates.clusters).max():,} images.")
    return split


def measure_split(arguments):
    data = load_source(arguments.source)
    pairs = np.random.default_rng(0).permutation(time_split(data).duplicates.copy_pairs.T)[:60]
    if arguments.sheet:
        rows = np.resize(data.images[pairs.ravel()], (6, 20, *data.image_shape))
        Image.fromarray(np.vstack([np.hstack(row) for row in rows]).squeeze()).save(arguments.sheet)


def measure_frames(arguments):
    data = load_source(arguments.source)
    order = np.random.default_rng(0).permutation(len(data))
    parts, shuffled_parts = (datasets.partition(x).parts for x in (data, data.take(order)))
    print(f"Shuffling changes the part of {(parts[order] != shuffled_parts).sum()} images.")
    pixels = data.images.reshape(len(data), -1).astype("float32") / 255
    for name, (train, held) in {
        "random": datasets.random_split(data.labels, 0.15),
        "block": datasets.block_split(data.labels, 0.15),
        "safe": (np.flatnonzero(parts == "train"), np.flatnonzero(parts == "validation")),
    }.items():
        nearest = train[(np.square(pixels[train]).sum(1) - 2 * pixels[held] @ pixels[train].T).argmin(1)]
        gaps = np.array([np.abs(train[data.labels[train] == data.labels[i]] - i).min() for i in held])
        print(
            f"{name}: 1-NN accuracy {(data.labels[nearest] == data.labels[held]).mean():.1%}, "
            f"{(gaps == 1).mean():.1%} next to a training frame, median gap {np.median(gaps):.0f}"
        )


def generate_large_data(kind, rng):
    if kind == "grey":
        digits, clothes = load_source("mnist"), load_source("fashion_mnist")
        images = np.concatenate([digits.images[:30_000], clothes.images])
        return make_data(images, np.concatenate([digits.labels[:30_000], clothes.labels + 10]))
    data = load_source("cifar10")
    if kind == "video":  # 20 classes of 5 takes, each a cross-fade through 50 photos
        weights = np.linspace(0, 1, 20, endpoint=False)[:, None, None, None]
        fades = (
            data.images[index + index // 50] * (1 - weights) + data.images[index + index // 50 + 1] * weights
            for index in range(5000)
        )
        return make_data(np.concatenate([fade.astype("uint8") for fade in fades]), np.arange(100_000) // 5000)
    sources = rng.integers(len(data), size=40_000)
    if kind == "blank":  # half identical, half with sensor noise
        added = rng.integers(0, 4, (len(sources), *data.image_shape), "uint8")
        added[::2] = 0
    else:
        added = render_images(data, sources, np.resize(EDITS, len(sources)), rng)
    labels = np.concatenate([data.labels, data.labels[sources]])
    return make_data(np.concatenate([data.images, added]), labels % 2)


def measure_speed(arguments):
    data = generate_large_data(arguments.source, np.random.default_rng(0))
    if arguments.memory:
        tracemalloc.start()
    time_split(data)
    if arguments.memory:
        print(f"Peak memory, besides the images: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB.")


if __name__ == "__main__":
    commands = {
        "recall": measure_recall,
        "split": measure_split,
        "frames": measure_frames,
        "speed": measure_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("source")
    parser.add_argument("--part", default="train", help="the part to make copies of")
    parser.add_argument("--classes", help="the classes to make copies of")
    parser.add_argument("--letterbox", action="store_true", help="make the images 16:9, and letterbox them")
    parser.add_argument("--sheet", help="write a sample of the copy pairs to this image file")
    parser.add_argument("--memory", action="store_true", help="trace allocations, which slows the split")
    arguments = parser.parse_args()
    commands[arguments.command](arguments)
