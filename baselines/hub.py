"""timm's ImageNet weights from the Hugging Face hub. They are under the Apache-2.0 licence."""

import itertools

import keras
import numpy as np

# Each repository and commit, whose weights never change and need no network once they are cached.
MOBILENET_V2 = ("timm/mobilenetv2_100.ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481")
EFFICIENTNET_B0 = ("timm/efficientnet_b0.ra_in1k", "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a")
PARTS = ("weight", "bias", "running_mean", "running_var")
BLOCK_COUNTS = (1, 2, 3, 4, 3, 3, 1)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TORCH_EPSILON = 1e-5


def load_efficientnet_b0(model: keras.Model) -> None:
    """Fill `model`, whose layers have timm's names."""
    tensors = _download_tensors(*EFFICIENTNET_B0)
    for layer in (layer for layer in model.layers if layer.weights):
        first, *others = (
            tensors[f"{layer.name.replace('-', '.')}.{part}"] for part in PARTS[: len(layer.weights)]
        )
        layer.set_weights([_convert_kernel(first, layer) if first.ndim == 4 else first, *others])


def load_mobilenet_v2(model: keras.Model) -> None:
    """Fill `keras.applications.MobileNetV2`, which has no top and takes pixels from -1 to 1."""
    tensors = _download_tensors(*MOBILENET_V2)
    # timm's input is an affine function of Keras's, which the first convolution and normalisation absorb.
    gains, offsets = 0.5 / np.array(IMAGENET_STD), (0.5 - np.array(IMAGENET_MEAN)) / IMAGENET_STD
    stem = tensors["conv_stem.weight"]
    tensors["bn1.running_mean"] = tensors["bn1.running_mean"] - stem.sum((2, 3)) @ offsets
    tensors["conv_stem.weight"] = stem * gains[:, None, None]
    pairs = itertools.batched((layer for layer in model.layers if layer.weights), 2)
    for (convolution, norm), (name, norm_name) in zip(pairs, _list_modules(), strict=True):
        convolution.set_weights([_convert_kernel(tensors[f"{name}.weight"], convolution)])
        gamma, beta, mean, variance = (tensors[f"{norm_name}.{part}"] for part in PARTS)
        gamma = gamma * np.sqrt((variance + norm.epsilon) / (variance + TORCH_EPSILON))
        norm.set_weights([gamma, beta, mean, variance])


def _download_tensors(repository: str, revision: str) -> dict[str, np.ndarray]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return dict(load_file(hf_hub_download(repository, "model.safetensors", revision=revision)))


def _convert_kernel(kernel: np.ndarray, layer: keras.layers.Layer) -> np.ndarray:
    """PyTorch's (filters, channels, height, width) for `layer`: a plain, depthwise or dense one."""
    return kernel.transpose(2, 3, 1, 0).reshape(layer.weights[0].shape)


def _list_modules() -> list[tuple[str, str]]:
    """timm's names of each convolution and its normalisation, in the network's order."""
    modules = [("conv_stem", "bn1")]
    for stage, count in enumerate(BLOCK_COUNTS):
        names = ("conv_pw", "conv_dw", "conv_pwl") if stage else ("conv_dw", "conv_pw")
        for block, (index, name) in itertools.product(range(count), enumerate(names, 1)):
            modules.append((f"blocks.{stage}.{block}.{name}", f"blocks.{stage}.{block}.bn{index}"))
    return [*modules, ("conv_head", "bn2")]
