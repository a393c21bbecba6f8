"""The routing algorithms' equations in float64 NumPy, for one image, sharing no code with the package.

`votes` are (i, j, e). `positions` is the number of positions that share weights, or None if none do.
Each function returns the capsules (j, e) and the couplings (i, j).
"""

import numpy as np
from oracle import squash
from scipy.special import expit, softmax


def route_dynamically(votes, positions, iterations=3, softmax_over="outputs"):
    inputs, outputs, _ = votes.shape
    gain, b = 1, np.zeros((inputs, outputs))
    if positions:
        root = np.sqrt(inputs / positions)
        gain = outputs / (positions * root) if softmax_over == "outputs" else root
    for _ in range(iterations):
        c = softmax(b, axis=1 if softmax_over == "outputs" else 0)
        v = squash(gain * np.sum(c[..., None] * votes, axis=0))
        b = b + np.sum(votes * v, axis=-1)
    return v, c


def route_by_self_attention(votes, positions, priors):
    positions = positions or 1
    attention = np.einsum("ije,kje->ikj", votes, votes) / np.sqrt(votes.shape[-1])
    c = softmax(attention.sum(axis=1) / positions, axis=1)
    s = np.sum((c + np.tile(priors.T, (positions, 1)))[..., None] * votes, axis=0) / positions
    norm = np.linalg.norm(s, axis=-1, keepdims=True)
    return (1 - np.exp(-norm)) * s / norm, c


def route_by_inverted_attention(votes, gamma, beta, readout, bias):
    p = np.zeros(votes.shape[1:])
    for _ in range(3):
        r = softmax(np.sum(votes * p, axis=-1), axis=1)
        s = np.sum(r[..., None] * votes, axis=0)
        p = (s - s.mean(-1, keepdims=True)) / s.std(-1, keepdims=True) * gamma + beta
    return expit(p @ readout + bias)[:, None] * p / np.linalg.norm(p, axis=-1, keepdims=True), r


def route_by_em(votes, activations, beta_a, beta_u, children=None, input_count=None):
    """On windows: `votes` (w, i, j, e), and `children` (w, i) identifies each input across the windows."""
    children = np.arange(activations.size).reshape(activations.shape) if children is None else children
    likelihood = np.ones(votes.shape[:3])
    data_per_output = (input_count or activations.size) / (votes.shape[0] * votes.shape[2])
    for t in (1, 2, 3):
        totals = np.bincount(children.ravel(), likelihood.sum(-1).ravel())
        assignments = likelihood / totals[children][..., None]
        r = (assignments * activations[..., None])[..., None]
        amount = r.sum(1)
        mu = (r * votes).sum(1) / (amount + 1e-6)
        variance = (r * (votes - mu[:, None]) ** 2).sum(1) / (amount + 1e-6) + 0.01
        cost = (beta_u + np.log(np.sqrt(variance))) * amount / data_per_output
        a = expit(4 * t / 3 * (beta_a - cost.mean(-1, keepdims=True)))
        densities = np.exp(-((votes - mu[:, None]) ** 2) / (2 * variance[:, None]))
        likelihood = a[:, None, :, 0] * np.prod(densities / np.sqrt(2 * np.pi * variance[:, None]), axis=-1)
    return a * mu / np.linalg.norm(mu, axis=-1, keepdims=True), assignments


def route(name, u, weights, share_weights, **options):
    """`u` is (positions, types, d), and `weights` are the layer's."""
    u, (kernel, *others) = u.astype("float64"), (x.astype("float64") for x in weights)
    votes = np.einsum("ptd,tjde->ptje", u, kernel).reshape(-1, *kernel.shape[1::2])
    positions = len(u) if share_weights else None
    if name == "em":
        capsules, couplings = route_by_em(votes[None], np.linalg.norm(u, axis=-1).reshape(1, -1), *others)
        return capsules[0], couplings[0]
    if name == "self_attention":
        return route_by_self_attention(votes, positions, *others)
    if name == "inverted_attention":
        return route_by_inverted_attention(votes, *others)
    return route_dynamically(votes, positions, 1 if name == "uniform" else 3, **options)
