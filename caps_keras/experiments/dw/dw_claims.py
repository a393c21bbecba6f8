"""What Phong and Ribeiro report, and whether each experiment's results on the random split agree."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from caps_keras import metrics
from caps_keras.experiments import claims
from caps_keras.experiments.claims import Claim

# 70% of half of the ASL Alphabet.
TRAINING_IMAGE_COUNT = 30_450
# Each Mini network reaches the accuracy of one head on MobileNetV1, after this many epochs.
MINI_ACCURACIES, MINI_EPOCHS = {"DW": 0.9928, "SC": 0.9986}, {"DW": 17, "SC": 18}
HEAD_ACCURACIES = {"mlp": MINI_ACCURACIES["DW"], "lstm": MINI_ACCURACIES["SC"]}
# The share of the weights that DW saves, by the suffix of the zoo's names, and by panel and kernel size.
SAVINGS = {"": 0.40, "_mini": 0.21, "_max": 0.25}
FORMS: dict[object, str] = {("a", 9): "", ("c", 5): "_mini", ("d", 9): "_max"}
KERNEL_SIZE_COUNT = 4


def judge_dw_vs_sc(networks: pd.DataFrame) -> Iterator[Claim]:
    forms = [FORMS.get(key) for key in zip(networks.panel, networks.kernel_size, strict=True)]
    networks = networks.assign(form=forms)
    yield _judge_savings(networks)
    networks = networks[networks.split == "random"]
    mini, networks = networks[networks.form == "_mini"], networks[networks.schedule == "short"]
    dw, sc = (networks[networks.convolution == kind] for kind in MINI_ACCURACIES)
    for panel in "abd":
        statement = f"Panel ({panel}): DW is as accurate as SC, or more"
        yield claims.judge_parity(statement, dw[dw.panel == panel], sc[sc.panel == panel])
    yield claims.judge_lead(
        "Panel (c): SC is more accurate than DW", sc[sc.panel == "c"], dw[dw.panel == "c"]
    )
    yield _judge_stability(networks)
    yield from judge_mini_accuracies(mini)


def judge_mini_accuracies(networks: pd.DataFrame) -> Iterator[Claim]:
    networks = _select_longest_schedule(networks)
    for kind, accuracy in MINI_ACCURACIES.items():
        rows = networks[(networks.convolution == kind) & (networks.split == "random")]
        is_protocol = _has_paper_data(rows) and bool((rows.epoch >= MINI_EPOCHS[kind]).all())
        statement = f"{kind} Mini reaches {accuracy:.2%}"
        yield claims.judge_accuracy(statement, rows, accuracy, is_protocol and not rows.is_narrow.any())


def judge_mlp_vs_lstm(networks: pd.DataFrame) -> Iterator[Claim]:
    networks = networks[networks.split == "random"]
    for fraction, rows in networks.groupby("fraction", sort=False):
        amount = "all" if fraction == "1" else fraction
        lstm, mlp = (rows[rows["head"] == head] for head in ("lstm", "mlp"))
        yield claims.judge_lead(f"On {amount} of the data, the LSTM head beats the MLP head", lstm, mlp)
    mobilenet, inception = (networks[networks.backbone == name] for name in ("mobilenet_v1", "inception_v3"))
    yield claims.judge_lead("MobileNetV1 beats InceptionV3", mobilenet, inception)
    for head, accuracy in HEAD_ACCURACIES.items():
        rows = mobilenet[(mobilenet["head"] == head) & (mobilenet.fraction == "1")]
        statement = f"MobileNetV1 with the {head.upper()} head reaches {accuracy:.2%}"
        yield claims.judge_accuracy(statement, rows, accuracy, _has_paper_data(rows))


def judge_capsules_vs_baselines(networks: pd.DataFrame) -> Iterator[Claim]:
    names = networks.model.str.extract(r"^(dw|sc)_capsnet(.*)")
    networks = networks.assign(convolution=names[0].str.upper(), form=names[1])
    yield _judge_savings(networks)
    sizes = networks.groupby("model")[["head_weights", "full_weights"]].first()
    sizes = sizes.reindex(["mobilenet_v1_lstm", "sc_capsnet_mini"])
    ratio = sizes.head_weights.iloc[0] / sizes.full_weights.iloc[1]
    yield claims.judge_ratio("MobileNetV1's LSTM head is 3 to 4 times as large as SC Mini", ratio, 3)
    networks = networks[networks.split == "random"]
    capsules = networks[networks.form.notna() & (networks.schedule == "short")]
    mini = _select_longest_schedule(networks[networks.form == "_mini"])
    is_dw_max = capsules.model == "dw_capsnet_max"
    yield claims.judge_lead(
        "DW Max beats the other capsule networks", capsules[is_dw_max], capsules[~is_dw_max]
    )
    mobilenets = networks[networks.model.str.startswith("mobilenet")]
    claim = claims.judge_parity("The Mini networks are as accurate as a MobileNet", mini, mobilenets)
    is_decisive = claim.verdict is claims.Verdict.HELD or not mini.is_narrow.any()
    yield claim.require(is_decisive, "the capsule networks are narrowed")
    yield from judge_mini_accuracies(mini)


def format_saving(saving: float, form: str | None) -> str:
    return f"{saving:.0%} fewer" + (f" (paper: {SAVINGS[form]:.0%})" if form in SAVINGS else "")


def _select_longest_schedule(networks: pd.DataFrame) -> pd.DataFrame:
    return networks[networks.schedule == "long"] if (networks.schedule == "long").any() else networks


def _has_paper_data(networks: pd.DataFrame) -> bool:
    return bool((networks.train_images >= TRAINING_IMAGE_COUNT).all())


def _judge_savings(networks: pd.DataFrame) -> Claim:
    statement = "DW saves 40% of the weights, 21% as Mini and 25% as Max"
    weights = networks.groupby(["form", "convolution"]).full_weights.first().unstack()
    weights = weights.reindex(index=list(SAVINGS), columns=list(MINI_ACCURACIES)).dropna()
    if weights.empty:
        return Claim(statement)
    savings = (1 - weights.DW / weights.SC).to_dict()
    holds = all(saving >= claims.RATIO_TOLERANCE * SAVINGS[form] for form, saving in savings.items())
    texts = (f"{saving:.0%}{form.title().replace('_', ' as ')}" for form, saving in savings.items())
    return claims.judge_condition(statement, holds, f"{', '.join(texts)}, at full width")


def _judge_stability(networks: pd.DataFrame) -> Claim:
    statement = "DW depends less on the kernel size than SC"
    networks = networks[
        networks.groupby(["convolution", "panel"]).panel.transform("size") == KERNEL_SIZE_COUNT
    ]
    if networks.empty:
        return Claim(statement, evidence="No panel has all four kernel sizes")
    panels = networks.groupby(["convolution", "panel"]).test_accuracy
    deviations = panels.std().groupby("convolution").mean()
    evidence = f"Standard deviations of {100 * deviations.DW:.2f} and {100 * deviations.SC:.2f} points"
    if not claims.can_pair(networks):
        return claims.judge_condition(statement, deviations.DW < deviations.SC, evidence)
    # The delta method: to first order, a standard deviation is a weighted sum of the accuracies.
    weights = ((networks.test_accuracy - panels.transform("mean")) / panels.transform("std")).fillna(0)
    terms = networks.is_correct * (weights / (KERNEL_SIZE_COUNT - 1) / networks.panel.nunique())
    sc, dw = (np.sum(list(terms[networks.convolution == kind]), 0) for kind in ("SC", "DW"))
    difference, margin = metrics.estimate_accuracy_difference(sc, dw)
    verdict = claims.judge_interval(difference, margin, 0, 0)
    return Claim(
        statement,
        verdict,
        f"{evidence}, a difference of {100 * difference:+.2f} ± {100 * margin:.2f}, paired",
    )
