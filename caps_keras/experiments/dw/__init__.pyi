from . import capsules_vs_baselines as capsules_vs_baselines
from . import dw_vs_sc as dw_vs_sc
from . import learning_curve as learning_curve
from . import mlp_vs_lstm as mlp_vs_lstm
