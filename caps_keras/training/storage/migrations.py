"""Bringing the `settings.json` of an earlier format up to date, and the defaults that its work keeps."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from caps_keras.models.spec import ModelSpec

# Version 1 stretched images, read no videos, split frames by file name, hashed a backbone's weights for 224
# pixels, and had other default models. Version 2 trained the ASL experiments for fixed numbers of epochs,
# and decoded images as version 1 did whenever it stretched them.
# Both had the first revision of EM routing, wider pixel ranges, and MobileNetV2 as the default backbone.
DATA_VERSION = 3
# Format 1 may lack any of these keys.
_RECIPE_1 = {
    "max_shift": 0,
    "hard_epochs": 0,
    "weight_decay": 0,
    "decay": 0,
    "stop_at": 0,
    "start_epoch": 0,
    "distortion": None,
}
_RECIPE_1 |= dict.fromkeys(("mirror", "balanced", "muon", "mixed_precision"), False)
_NETWORK_1 = {"image_size": None, "source": None, "repeat": 0}


def _migrate_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    if "networks" in settings:
        networks = [_NETWORK_1 | x | {"recipe": _RECIPE_1 | x["recipe"]} for x in settings["networks"]]
        return settings | {"networks": networks, "data version": 1}
    recipe = _RECIPE_1 if settings.get("command") == "train" else {}
    return recipe | settings | ({"data version": 1, "resize": "stretch"} if "split" in settings else {})


def _migrate_format_2(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | ({"networks": sort_networks(settings["networks"])} if "networks" in settings else {})


def sort_networks(networks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """An experiment's settings do not depend on the order of its runs."""
    return sorted(networks, key=lambda network: repr(network["tags"]))


# To add or change a setting, append a function from the last format to the new one.
MIGRATIONS = (_migrate_format_1, _migrate_format_2)
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    settings = dict(record["settings"])
    for migrate in MIGRATIONS[record["format"] - 1 :]:
        settings = migrate(settings)
    return record | {"format": max(record["format"], FORMAT_VERSION), "settings": settings}


def get_data_version(settings: Mapping[str, Any]) -> int:
    """The version that the work with these stored `settings` began with, and keeps to its end."""
    return int(settings.get("data version", DATA_VERSION))


def migrate_read_options(options: dict[str, Any], data_version: int) -> dict[str, Any]:
    options = ({"resize": "stretch", "fps": 0} if data_version == 1 else {}) | options
    options |= {"legacy_range": True} if data_version < 3 else {}
    return options | (
        {"legacy_decoding": True} if data_version < 3 and options.get("resize") == "stretch" else {}
    )


def migrate_spec(spec: "ModelSpec", data_version: int) -> "ModelSpec":
    """`spec` with the defaults that work of `data_version` began with."""
    if data_version < 3 and "routing" in spec.list_options():
        spec = dataclasses.replace(spec, build=_keep_first_routing_revision(spec.build))
    if data_version < 3 and "backbone" in spec.list_options():
        training = spec.training._replace(image_budget=8_000, epoch_range=(6, 20), epochs_per_class=0.4)
        spec = dataclasses.replace(
            spec, options={**spec.options, "backbone": "mobilenet_v2"}, training=training
        )
    if data_version > 1:
        return spec
    options = {**spec.options, **spec.cfc_options, **({"weights": "keras"} if spec.backbone else {})}
    size = 128 if spec.name == "backbone_capsnet" else spec.size
    return dataclasses.replace(spec, options=options, size=size)


def _keep_first_routing_revision(build: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(build)
    def build_model(*arguments: Any, **options: Any) -> Any:
        model = build(*arguments, **options)
        for layer in filter(lambda layer: hasattr(layer, "algorithm"), model.layers):
            layer.algorithm.revision = 1
        return model

    return build_model


def migrate_comparison(models: Sequence[str], data_version: int) -> Sequence[str]:
    """The default `models` of a comparison of `data_version`."""
    return ("lite_capsnet", "mobilenet_v2_mlp") if data_version == 1 else models
