"""Generated images with known copies and frames."""

import numpy as np
from PIL import Image
from scipy import ndimage

from caps_keras.datasets import ImageData

BILINEAR = Image.Resampling.BILINEAR


def make_photos(count, seed=0, shape=(32, 32, 3)):
    """Independent images with structure at two scales."""
    noise = np.random.default_rng(seed).normal(size=(2, count, *shape))
    fine, coarse = (
        ndimage.gaussian_filter(x, s, axes=(1, 2)) for x, s in zip(noise, (1.2, 3.5), strict=True)
    )
    return (120 + 50 * fine + 330 * coarse).clip(0, 255).astype("uint8")


def make_video(frame_count, seed=0):
    """A disc that moves along an arc, in front of a static background with sensor noise."""
    angles = np.linspace(0, 4.5, frame_count)[:, None, None]
    rows, columns = np.mgrid[:32, :32] - 16
    opacity = (7 - np.hypot(rows - 9 * np.sin(angles), columns - 9 * np.cos(angles))).clip(0, 1)[..., None]
    noise = np.random.default_rng(seed).normal(0, 2, (frame_count, 32, 32, 3))
    return (make_photos(1, seed) * (1 - opacity) + 20 * opacity + noise).clip(0, 255).astype("uint8")


def make_data(images, labels, **fields):
    labels = np.asarray(labels)
    class_count = labels.shape[1] if labels.ndim == 2 else labels.max() + 1
    fields = {"parts": np.full(len(labels), "train"), **fields}
    return ImageData(np.asarray(images), labels, class_names=tuple(map(str, range(class_count))), **fields)


def make_variants(photos, count, seed=0):
    """`count` variants of each photo: rotated by up to 10 degrees, brightened, and mirrored half the time."""
    rng, variants = np.random.default_rng(seed), []
    for photo in np.repeat(photos, count, 0):
        image = Image.fromarray(photo).resize((96, 96), BILINEAR).rotate(rng.uniform(-10, 10), BILINEAR)
        pixels = np.asarray(image.resize(photo.shape[:2], BILINEAR))[:, :: rng.choice([-1, 1])]
        variants.append((pixels * rng.uniform(0.8, 1.2)).clip(0, 255))
    return np.array(variants, "uint8")


def make_tracks(track_count, seed=0, frame_count=30):
    """One sign in front of a background for each track, zoomed in on with jitter as in GTSRB."""
    rng, frames = np.random.default_rng(seed), []
    sign = np.asarray(Image.fromarray(make_photos(1, 1000 + seed)[0]).resize((128, 128), BILINEAR))
    is_sign = (np.hypot(*(np.mgrid[:128, :128] - 64)) < 24)[..., None]
    for background in make_photos(track_count, seed):
        pixels = np.asarray(Image.fromarray(background).resize((128, 128), BILINEAR))
        scene = Image.fromarray(np.where(is_sign, sign * rng.uniform(0.6, 1), pixels).astype("uint8"))
        for radius in np.linspace(58, 30, frame_count):
            x, y = 64 + rng.uniform(-3, 3, 2)
            frame = scene.resize((32, 32), BILINEAR, (x - radius, y - radius, x + radius, y + radius))
            frames.append((np.asarray(frame) + rng.normal(0, 2, (32, 32, 3))).clip(0, 255))
    return np.array(frames, "uint8")


def make_patches(labels, side=6, noise=30, seed=0):
    """Each class's own patch at a random position on dark noise."""
    rng = np.random.default_rng(seed)
    patches = rng.integers(60, 256, (max(labels) + 1, side // 2, side // 2, 3)).repeat(2, 1).repeat(2, 2)
    images = rng.integers(0, noise, (len(labels), 32, 32, 3), "uint8")
    for image, label, (top, left) in zip(
        images, labels, rng.integers(0, 33 - side, (len(labels), 2)), strict=True
    ):
        image[top : top + side, left : left + side] = patches[label]
    return images


def make_fixed_camera(labels, seed=0):
    """One noisy background, with an object at a random position for each label that is present."""
    rng = np.random.default_rng(seed)
    images = make_photos(1, seed) + rng.normal(0, 1.5, (len(labels), 32, 32, 3))
    for row, label in zip(*np.nonzero(labels), strict=True):
        top, left = rng.integers(0, 24, 2)
        images[row, top : top + 8, left : left + 8] = 255 * np.eye(3)[label % 3]
    return images.clip(0, 255).astype("uint8")
