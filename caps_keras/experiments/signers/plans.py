"""The experiment's entry in the catalogue."""

from caps_keras.experiments import signers
from caps_keras.experiments.plan import Experiment

EXPERIMENTS = (
    Experiment(
        "asl_new_signers",
        "Hand landmarks against pixels, on signers whom no model has seen",
        "data/signers",
        None,
        lambda *x: signers.report.render_findings(*x),
        ("models", "weights", "epochs", "repeats"),
        lambda *x: signers.study.run_study(*x),
    ),
)
