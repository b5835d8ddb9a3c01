"""Resolves the settings of a run from a preset or a checkpoint, explicit options, and `name=value` overrides."""

from collections.abc import Sequence
from typing import Any

from ..errors import InputError
from ..models import InpaintModel
from .recipes import get_recipe_class
from .settings import RESUMABLE, Settings, build_settings, load_preset

DEFAULT_PRESET = "cf-cgan-scenes"


def _clear_stage_batch_sizes(values: dict[str, Any]) -> dict[str, Any]:
    return {**values, "stages": [{**stage, "batch_size": None} for stage in values["stages"]]}


def _merge_settings(values: dict[str, Any], options: dict[str, Any], overrides: Sequence[str]) -> Settings:
    if options.keys() & {"max_steps", "max_minutes"}:  # an explicit limit replaces both of the preset's
        values = {**values, "max_steps": None, "max_minutes": None}
    if "batch_size" in options or any(override.startswith("batch_size=") for override in overrides):
        values = _clear_stage_batch_sizes(values)
    return build_settings({**values, **options}, overrides)


def _load_fine_tuning_preset(source: str) -> dict[str, Any]:
    model = InpaintModel.from_pretrained(source)
    paper = model.paper.name.lower()
    values = load_preset(get_recipe_class(paper).select_fine_tuning_preset(model.config))
    if model.config["subject"] == "faces":  # it takes only whole aligned portraits
        values |= {"load_size": None, "min_crop": 1.0, "collage": 0.0}
    return values | {"paper": paper, "model": {}}


def plan_new_run(options: dict[str, Any], overrides: Sequence[str]) -> Settings:
    """Return the settings of a new run. With `init_from` and no `preset`, the model selects a fine-tuning preset."""
    if "init_from" in options and "preset" not in options:
        return _merge_settings(_load_fine_tuning_preset(options["init_from"]), options, overrides)
    values = load_preset(options.get("preset", DEFAULT_PRESET))
    if "init_from" in options:
        additions = get_recipe_class(values["paper"]).addable_model_arguments
        values["model"] = {name: value for name, value in values.get("model", {}).items() if name in additions}
    return _merge_settings(values, options, overrides)


def plan_resumed_run(saved_values: dict[str, Any], options: dict[str, Any], overrides: Sequence[str]) -> Settings:
    """Return the settings of a resumed run. Only fields that are `RESUMABLE` may differ from `saved_values`."""
    settings = _merge_settings(saved_values, options, overrides)
    old, new = (_clear_stage_batch_sizes(each.model_dump()) for each in (build_settings(saved_values), settings))
    for name, field in Settings.model_fields.items():
        if RESUMABLE not in field.metadata and old[name] != new[name]:
            raise InputError(f"the checkpoint was trained with {name} = {old[name]!r}, not {new[name]!r}")
    return settings
