"""Affine alignment of image pairs, by the inverse compositional Lucas-Kanade algorithm."""

import numpy as np

from caps_keras.datasets.duplicates.batches import map_batches
from caps_keras.datasets.duplicates.thumbnails import PLANE_SIZE, resample_planes

# The border is not compared: a crop removes it, and a rotation fills its corners.
MARGIN, RADIUS = 4, 14.5
CENTRE = (PLANE_SIZE - 1) / 2
BATCH_SIZE = 128
# Gradients below this fraction of the largest are background, and noise if above MIN_NOISE grey levels.
BACKGROUND_LEVEL, MIN_NOISE = 0.15, 0.1
MIN_BACKGROUND_FRACTION, MIN_AGREEMENT = 0.75, 0.5


def build_grid(window: slice) -> np.ndarray:
    """Homogeneous coordinates (3, n), relative to the centre, of the pixels in `window` on both axes."""
    rows, columns = np.mgrid[window, window].reshape(2, -1) - CENTRE
    return np.stack([rows, columns, np.ones_like(rows)]).astype("float32")


def sample_planes(planes: np.ndarray, warps: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Bilinear samples of `planes` (n, height, width) at `warps @ grid`, clamped to the border."""
    points = (warps[:, :2].transpose(1, 0, 2).reshape(-1, 3) @ grid).reshape(2, len(planes), -1) + CENTRE
    clipped = points.clip(0, PLANE_SIZE - 1.001)
    corner = np.floor(clipped)
    down, right = clipped - corner
    index = (corner[0] * PLANE_SIZE + corner[1]).astype(int) + PLANE_SIZE**2 * np.arange(len(planes))[:, None]
    flat = planes.ravel()
    a, b, c, d = (flat[offset:].take(index) for offset in (0, 1, PLANE_SIZE, PLANE_SIZE + 1))
    top = a + right * (b - a)
    return np.asarray(top + down * (c + right * (d - c) - top))


def align_pairs(
    planes: np.ndarray, pairs: np.ndarray, warps: np.ndarray, stride: int, sigma: float, step_count: int
) -> list[np.ndarray]:
    """Refine the `warps` (n, 3, 3) that map `planes[pairs[0]]` onto `planes[pairs[1]]`.

    The planes are blurred by `sigma` and compared at every `stride`-th pixel.

    Returns:
        The warps; each pair's error, which is 1 minus the correlation of the aligned planes' gradients; and
        whether it shows one small object on two draws of noise.
    """
    if not len(warps):
        return [warps, np.empty(0), np.empty(0, bool)]

    def align_rows(rows: slice) -> tuple[np.ndarray, ...]:
        first, second = resample_planes(planes[pairs[:, rows]].astype("float32"), PLANE_SIZE, sigma)
        return _align_batch(first, second, warps[rows].astype("float32"), stride, step_count)

    return map_batches(align_rows, len(warps), BATCH_SIZE * stride)


def _align_batch(
    sources: np.ndarray, planes: np.ndarray, warps: np.ndarray, stride: int, step_count: int
) -> tuple[np.ndarray, ...]:
    before, window, after = (
        slice(MARGIN + stride // 2 + shift, PLANE_SIZE - MARGIN + shift, stride) for shift in (-1, 0, 1)
    )
    count, templates, grid = len(sources), sources[:, window, window].copy(), build_grid(window)
    vertical = sources[:, after, window] - sources[:, before, window]
    horizontal = sources[:, window, after] - sources[:, window, before]
    # A plane is regressed on the template's derivatives by the 6 affine parameters and by its gain.
    basis = np.empty((count, 7, grid.shape[1]), "float32")
    np.multiply(vertical.reshape(count, 1, -1), grid / 2, out=basis[:, :3])
    np.multiply(horizontal.reshape(count, 1, -1), grid / 2, out=basis[:, 3:6])
    basis[:, 6] = templates.reshape(count, -1)
    is_central = np.square(grid[:2]).sum(0) <= RADIUS**2
    basis -= (basis @ is_central.astype("float32"))[..., None] / int(is_central.sum())
    basis *= is_central
    hessian = basis @ basis.mT
    inverse = np.linalg.inv(hessian * (1 + 1e-2 * np.eye(7)) + np.eye(7)).astype("float32")
    for _ in range(step_count):
        values = sample_planes(planes, warps, grid)
        solution = (inverse @ (basis @ values[..., None]))[..., 0]
        step = (solution[:, :6] / np.maximum(solution[:, 6:7], 0.1)).reshape(count, 2, 3)
        warps -= warps[:, :, :2] @ step.clip([-0.2, -0.2, -3], [0.2, 0.2, 3])
    values = sample_planes(planes, warps, grid).reshape(templates.shape)
    is_inside = (is_central & (np.square(warps[:, :2] @ grid).sum(1) <= RADIUS**2)).reshape(templates.shape)
    first, second = (_compute_gradients(array, is_inside) for array in (templates, values))
    norms = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
    scale = np.abs(warps[:, 0, 0] * warps[:, 1, 1] - warps[:, 0, 1] * warps[:, 1, 0])
    is_valid = (is_inside.mean((1, 2)) > 0.55) & (scale > 0.4) & (scale < 2.5)
    errors = np.where(is_valid, 1 - np.vecdot(first, second) / (norms + 1e-3), 1)
    return warps, errors, _has_independent_noise(first, second) if stride == 1 else np.zeros(count, bool)


def _has_independent_noise(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    magnitudes = np.maximum(np.abs(first), np.abs(second))
    is_background = magnitudes < BACKGROUND_LEVEL * magnitudes.max(1, keepdims=True)
    first, second, counts = first * is_background, second * is_background, is_background.sum(1)
    # Signs give the faint noise the same weight as the flanks of the object's edges.
    is_noise = np.minimum(np.abs(first), np.abs(second)) > MIN_NOISE
    agreement = (np.sign(first * second) * is_noise).sum(1) / is_noise.sum(1).clip(1)
    is_small_object = counts > MIN_BACKGROUND_FRACTION * first.shape[1]
    return np.asarray(is_small_object & (is_noise.sum(1) > counts / 4) & (agreement < MIN_AGREEMENT))


def _compute_gradients(values: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
    vertical = np.diff(values, axis=1) * (is_inside[:, 1:] & is_inside[:, :-1])
    horizontal = np.diff(values, axis=2) * (is_inside[:, :, 1:] & is_inside[:, :, :-1])
    return np.hstack([vertical.reshape(len(values), -1), horizontal.reshape(len(values), -1)])
