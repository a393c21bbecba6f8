"""The zoo and the baselines, with their sizes and cost."""

from pathlib import Path

import pandas as pd

from caps_keras import checks

# `count_model_sizes` for the default arguments, so that those need no backend. A test keeps it current.
DEFAULT_TABLE, DEFAULT_CLASS_COUNT = Path(__file__).parents[1] / "models" / "trained" / "sizes.csv", 10
COUNT_COLUMNS = ["weights", "head_weights", "decoder_weights", "multiply_adds"]


def describe_models(num_classes: int = DEFAULT_CLASS_COUNT, size: int | None = None) -> pd.DataFrame:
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
    is_default = (num_classes, size) == (DEFAULT_CLASS_COUNT, None)
    return pd.read_csv(DEFAULT_TABLE).convert_dtypes() if is_default else count_model_sizes(num_classes, size)


def count_model_sizes(num_classes: int, size: int | None) -> pd.DataFrame:
    """`describe_models`, by building each model without weights."""
    import baselines
    from caps_keras.models import get_spec, list_models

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
    counts = built[COUNT_COLUMNS].map(lambda count: f"{count:,}" if count else "-")
    table = pd.concat([built[["model", "size"]], counts], axis=1)
    table.columns = ["Model", "Pixels", "Weights", "Of them in the head", "Decoder", "Multiply-adds an image"]
    text = table.to_markdown(index=False, tablefmt="simple", colalign=["left", *["right"] * 5])
    return "\n".join(
        [text, *(f"{row.model}: {row.problem}" for row in models.drop(built.index).itertuples())]
    )
