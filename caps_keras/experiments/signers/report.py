"""The table of `asl_new_signers`."""

from pathlib import Path

import pandas as pd

from caps_keras.reports import markdown

BEST_REPORTED = {"ASL-HG": "94.1%", "ASLNow": "82.9%"}


def render_findings(results: pd.DataFrame, caption: str, directory: Path) -> str:
    totals = results.groupby(["set", "model", "seed"], sort=False)[["images", "hands", "correct"]].sum()
    accuracies = (
        (100 * totals.correct / totals.images).groupby(["set", "model"], sort=False).agg(["mean", "std"])
    )
    deviations = accuracies["std"].map(lambda x: "" if pd.isna(x) else f" ± {x:.1f}")
    texts = accuracies["mean"].map("{:.1f}%".format) + deviations
    counts = totals.groupby("set", sort=False).first()
    table = pd.DataFrame(
        {
            "Images": counts.images.map("{:,}".format),
            "Hand found": (counts.hands / counts.images).map("{:.1%}".format),
        }
    ).join(texts.unstack()[results.model.unique()])
    table = table.assign(**{"Best reported": pd.Series(BEST_REPORTED)}).fillna("").rename_axis("Held-out set")
    note = (
        "Each figure is the accuracy on the 24 static letters after the last epoch: the mean and the "
        "standard deviation over the seeds. ASL-HG's signers are held out one at a time. ASL-HG and ASLNow "
        "come as landmarks, so they have only the hands that their makers found. The best reported figures "
        "are from `HenryYHong/ASL-Classification` on GitHub, with a random forest."
    )
    return markdown.render_results([markdown.format_table(table.reset_index()), note], directory)
