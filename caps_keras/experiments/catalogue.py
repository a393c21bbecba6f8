"""Every experiment, by its name."""

from caps_keras.experiments import (
    affnist,
    asl_capsules_vs_baselines,
    asl_dw_vs_sc,
    asl_learning_curve,
    asl_mlp_vs_lstm,
    capsules_vs_softmax,
    cfc_kernel_and_dim,
    cfc_primary_capsules,
    cfc_same_budget,
    cfc_vs_capsnet,
    routing_comparison,
)

_DW_PAPER = (asl_dw_vs_sc, asl_mlp_vs_lstm, asl_capsules_vs_baselines, asl_learning_curve)
_CFC_PAPER = (cfc_primary_capsules, cfc_kernel_and_dim, cfc_same_budget, cfc_vs_capsnet, affnist)
EXPERIMENTS = {
    experiment.name: experiment
    for experiment in (
        *(module.EXPERIMENT for module in (*_DW_PAPER, *_CFC_PAPER)),
        *capsules_vs_softmax.EXPERIMENTS,
        routing_comparison.EXPERIMENT,
    )
}
