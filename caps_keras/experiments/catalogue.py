"""Every experiment, by its name."""

from caps_keras.experiments.cfc import plans as cfc
from caps_keras.experiments.dw import plans as dw
from caps_keras.experiments.heads import plans as heads
from caps_keras.experiments.signers import plans as signers

EXPERIMENTS = {x.name: x for study in (dw, cfc, heads, signers) for x in study.EXPERIMENTS}
