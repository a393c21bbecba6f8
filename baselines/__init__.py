"""Transfer-learning baselines: a frozen ImageNet backbone under an MLP or an LSTM head."""

from baselines.backbones import BACKBONES, WeightsError, create_extractor
from baselines.features import Features, compute_fingerprint, extract_features, get_batch_size
from baselines.heads import HEADS, Head
from baselines.model import Baseline, create_baseline, list_baselines, parse_name

__all__ = [
    "BACKBONES",
    "HEADS",
    "Baseline",
    "Features",
    "Head",
    "WeightsError",
    "compute_fingerprint",
    "create_baseline",
    "create_extractor",
    "extract_features",
    "get_batch_size",
    "list_baselines",
    "parse_name",
]
