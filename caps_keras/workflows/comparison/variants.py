"""From the arguments `models` and `vary` to the list of what `compare` trains."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from caps_keras.datasets.decoding import cache
from caps_keras.errors import InputError, format_names
from caps_keras.models import get_spec
from caps_keras.training import planning
from caps_keras.training.options import AUTO, TrainOptions
from caps_keras.training.planning import ModelChoice

type Models = Sequence[ModelChoice] | Mapping[str, ModelChoice | Mapping[str, Any]]
MAX_VARIANTS, MAX_DIRECTORY_NAME = 256, 150
# The options that determine the split or the process, which all variants share.
SHARED_OPTIONS = {"seed", "split", "distribute", "callbacks", "tensorboard"}
TRAINING_OPTIONS = {field.name for field in dataclasses.fields(TrainOptions)} - {"model_options"}


class Variant(NamedTuple):
    """`base_name` is its name without the values of `vary`."""

    name: str
    base_name: str
    model: ModelChoice
    options: TrainOptions

    @property
    def directory_name(self) -> str:
        values = quote(self.name.removeprefix(self.base_name), safe=" =").replace(" ", ",")
        name = quote(self.base_name, safe="") + values
        return name if len(name) <= MAX_DIRECTORY_NAME else f"{name[:100]}-{cache.compute_fingerprint(name)}"


def list_variants(
    models: Models,
    vary: Mapping[str, Sequence[Any]],
    shared: TrainOptions,
    select_model: Callable[[set[str]], str],
) -> list[Variant]:
    """Each model with each combination of the values of `vary` that apply to it.

    `select_model` gives the model for `"auto"`, from the names of its options.

    Raises:
        InputError: If an option applies to no model, or there are under 2 or over `MAX_VARIANTS` variants.
    """
    for name, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"`vary` needs a list of values for {name!r}, not {values!r}.")
    variants, unused = list[Variant](), {*shared.model_options, *vary}
    for base_name, model, own in _parse_models(models):
        if fixed := SHARED_OPTIONS & {*own, *vary}:
            raise InputError(f"All variants share `{min(fixed)}`, so it cannot vary.")
        if model == AUTO:
            model = select_model({*shared.model_options, *vary, *own} - TRAINING_OPTIONS)
            base_name = model if base_name == AUTO else base_name
        accepted = _list_accepted_options(model)
        if unknown := own.keys() - accepted:
            raise InputError(f"{base_name} does not accept the option {min(unknown)!r}.")
        unused -= accepted - own.keys()
        defaults = {key: value for key, value in shared.model_options.items() if key in accepted}
        axes = {key: values for key, values in sorted(vary.items()) if key in accepted - own.keys()}
        for values in itertools.islice(itertools.product(*axes.values()), MAX_VARIANTS + 1):
            point = dict(zip(axes, values, strict=True))
            name = " ".join([base_name, *(f"{key}={value}" for key, value in point.items())])
            options = _replace_options(shared, defaults | own | point)
            variants.append(Variant(name, base_name, model, options))
    names = [variant.name for variant in variants]
    if unused:
        models_text = format_names(list(dict.fromkeys(x.base_name for x in variants)))
        raise InputError(f"None of {models_text} has the option {min(unused)!r}.")
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(f"The models need different names, but they are {format_names(names)}.")
    if not 2 <= len(variants) <= MAX_VARIANTS:
        raise InputError(
            f"Compare from 2 to {MAX_VARIANTS} variants: name them with `models`, or pass `vary`."
        )
    return variants


def _parse_models(models: Models) -> Iterator[tuple[str, ModelChoice, dict[str, Any]]]:
    """Each entry's name, model and options."""
    if isinstance(models, str) or not isinstance(models, Sequence | Mapping):
        raise InputError(
            f"`models` must be a list or a dictionary, not an object of type {type(models).__name__}."
        )
    if not isinstance(models, Mapping):
        yield from ((planning.get_model_name(model), model, {}) for model in dict.fromkeys(models))
        return
    for name, entry in models.items():
        own = dict(entry) if isinstance(entry, Mapping) else {"model": entry}
        planning.get_model_name(model := own.pop("model", AUTO))  # which validates it
        yield str(name), model, {**own.pop("model_options", {}), **own}


def _list_accepted_options(model: ModelChoice) -> set[str]:
    if not isinstance(model, str):
        return set(TRAINING_OPTIONS)
    spec = get_spec(model)
    return spec.list_options() | (TRAINING_OPTIONS - set(spec.ignored_options))


def _replace_options(shared: TrainOptions, values: dict[str, Any]) -> TrainOptions:
    training = {key: value for key, value in values.items() if key in TRAINING_OPTIONS}
    return dataclasses.replace(
        shared, **training, model_options={key: values[key] for key in values if key not in training}
    )
