"""The papers' equations in float64 NumPy, sharing no code with the package."""

import numpy as np


def squash(s):
    squared = np.sum(s * s, axis=-1, keepdims=True)
    return squared / (1 + squared) * s / np.sqrt(squared)


def routing(u, kernel, iterations=3, softmax_over="outputs"):
    """The output capsules (batch, j, e) and the last couplings (batch, i, j)."""
    votes = np.einsum("bid,ijde->bije", u.astype("float64"), kernel.astype("float64"))
    logits = np.zeros(votes.shape[:3])
    for _ in range(iterations):
        couplings = np.exp(logits)
        couplings /= couplings.sum(axis=2 if softmax_over == "outputs" else 1, keepdims=True)
        v = squash(np.sum(couplings[..., None] * votes, axis=1))
        logits = logits + np.sum(votes * v[:, None], axis=-1)
    return v, couplings


def windows(x, kernel_size, strides=(1, 1)):
    """(batch, row, column, channel, kernel row, kernel column)."""
    view = np.lib.stride_tricks.sliding_window_view(x.astype("float64"), kernel_size, axis=(1, 2))
    return view[:, :: strides[0], :: strides[1]]


def conv(x, kernel, strides=(1, 1)):
    return np.tensordot(
        windows(x, kernel.shape[:2], strides), kernel.astype("float64"), ((4, 5, 3), (0, 1, 2))
    )


def conv_gradients(x, kernel, strides, dy):
    dy, dx = dy.astype("float64"), np.zeros(x.shape)
    for row, column in np.ndindex(kernel.shape[:2]):
        met = dx[:, row :: strides[0], column :: strides[1]][:, : dy.shape[1], : dy.shape[2]]
        met += dy @ kernel[row, column].T
    d_kernel = np.tensordot(windows(x, kernel.shape[:2], strides), dy, ((0, 1, 2), (0, 1, 2)))
    return dx, d_kernel.transpose(1, 2, 0, 3)


def cfc(x, kernel, bias, size):
    axes = tuple(range(1, x.ndim - 1))
    view = np.lib.stride_tricks.sliding_window_view(x.astype("float64"), (size,) * len(axes), axes)
    chunks = np.moveaxis(view, x.ndim - 1, -1).reshape(len(x), len(kernel), -1)
    return np.einsum("bmf,mfd->bmd", chunks, kernel) + bias


def margin_loss(present, lengths, positive=0.9, negative=0.1, weight=0.5):
    short, long = np.maximum(0, positive - lengths), np.maximum(0, lengths - negative)
    return np.sum(present * short**2 + weight * (1 - present) * long**2, axis=-1)


def spread_loss(present, lengths, margin):
    return np.array(
        [
            sum(max(0, margin - (t - i)) ** 2 for t in row[is_present > 0] for i in row[is_present == 0])
            for is_present, row in zip(present, lengths.astype("float64"), strict=True)
        ]
    )
