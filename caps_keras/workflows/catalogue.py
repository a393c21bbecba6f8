"""The zoo and the baselines, with their sizes and cost."""

import pandas as pd

import baselines
from caps_keras import checks
from caps_keras.models import cost, get_spec, list_models


def describe_models(num_classes: int = 10, size: int | None = None) -> pd.DataFrame:
    """List the zoo's models and the baselines with their sizes and cost, for RGB images.

    Args:
        num_classes: The number of classes to build them for.
        size: The side of the zoo's images. By default each model has its usual one.

    Returns:
        Rows of `model`, `size`, `weights`, `head_weights`, `decoder_weights` and `multiply_adds`. A model
        that cannot be built at that size has the reason in `problem`.

    Raises:
        InputError: If `num_classes` is below 2.

    Examples:
        `caps_keras.describe_models(29).set_index("model").weights`
    """
    checks.validate_integer("num_classes", num_classes, minimum=2)
    sides = {name: size or get_spec(name).size for name in list_models()}
    sides |= {name: get_spec(name).size for name in ("hand_capsnet", *baselines.list_baselines())}
    rows = []
    for name, side in sides.items():
        try:
            rows.append(
                {
                    "model": name,
                    "size": side,
                    **get_spec(name).count_sizes((side, side, 3), num_classes)._asdict(),
                }
            )
        except ValueError as error:
            rows.append({"model": name, "size": side, "problem": str(error)})
    return pd.DataFrame(rows).convert_dtypes()


def format_models(models: pd.DataFrame) -> str:
    built = models[models.weights.notna()]
    counts = built[list(cost.Sizes._fields)].map(lambda count: f"{count:,}" if count else "-")
    table = pd.concat([built[["model", "size"]], counts], axis=1)
    table.columns = ["Model", "Pixels", "Weights", "Of them in the head", "Decoder", "Multiply-adds an image"]
    text = table.to_markdown(index=False, tablefmt="simple", colalign=["left", *["right"] * 5])
    return "\n".join(
        [text, *(f"{row.model}: {row.problem}" for row in models.drop(built.index).itertuples())]
    )
