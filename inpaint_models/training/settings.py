"""The settings of a training run. docs/training.md describes each field, and presets.toml holds the presets.

Users and checkpoints see the flat `Settings`. Each part of the trainer receives one of its base classes.
"""

import logging
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from ..errors import InputError
from ..hub.released import VGG16

logger = logging.getLogger(__name__)
SIZE_MULTIPLE = 16  # the stride of a generator's coarsest stage
PRESETS: dict[str, dict[str, Any]] = tomllib.loads((Path(__file__).parent / "presets.toml").read_text("utf-8"))
RESUMABLE = object()  # annotates a field that a resumed run may change


class _StrictModel(BaseModel, extra="forbid"):
    pass


class Stage(_StrictModel):
    share: NonNegativeFloat  # fraction of the run, normalized over all stages
    size: PositiveInt | None = None  # crop size; by default the run's
    depth: PositiveInt | None = None  # number of generator stages that run; by default all
    frozen: list[str] = []  # submodules that are not updated
    batch_size: PositiveInt | None = None
    only: list[str] = []  # the active losses; all if empty


class DatasetSettings(_StrictModel):
    data: Annotated[str | None, RESUMABLE] = None
    split: str = "train"
    validation_split: str | None = None
    validation_photos: PositiveInt = 64
    size: PositiveInt = 256
    load_size: PositiveInt | None = None
    cache_gb: Annotated[NonNegativeFloat, RESUMABLE] = 2.0


class MaskSettings(_StrictModel):
    masks: dict[str, NonNegativeFloat]
    mask_data: Annotated[str | None, RESUMABLE] = None


class AugmentationSettings(_StrictModel):
    sizes: list[PositiveInt] = []
    min_crop: PositiveFloat = 1.0
    flip: bool = True
    colour_jitter: NonNegativeFloat = 0.0
    saturation_jitter: NonNegativeFloat = 0.0
    shadow_jitter: NonNegativeFloat = 0.0
    pose_jitter: NonNegativeFloat = 0.0
    degraded: NonNegativeFloat = 0.0
    collage: NonNegativeFloat = 0.0
    hole_reuse: PositiveInt = 1


class ConditioningSettings(_StrictModel):
    landmarks: Annotated[str | None, RESUMABLE] = None
    prior_reuse: PositiveInt = 5
    prior_dropout: NonNegativeFloat = 0.0
    ghosts: NonNegativeFloat = 0.25


class OptimizerSettings(_StrictModel):
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: Annotated[PositiveFloat, RESUMABLE] = 1e-3
    discriminator_rate: Annotated[PositiveFloat, RESUMABLE] = 1e-4
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0.0
    warmup: NonNegativeFloat = 0.0
    decay: NonNegativeFloat = 0.0
    clip: NonNegativeFloat = 1.0
    ema: NonNegativeFloat = 0.999
    precision: Annotated[Literal["auto", "no", "bf16"], RESUMABLE] = "auto"

    def get_rate_factor(self, progress: float) -> float:
        """Return the learning-rate factor: it rises linearly during `warmup`, and falls during the last `decay`."""
        warmup_factor = 0.02 + progress / self.warmup if self.warmup else 1.0
        decay_factor = 0.02 + (1 - progress) / self.decay if self.decay else 1.0
        return min(1.0, warmup_factor, decay_factor)


class LossSettings(_StrictModel):
    losses: dict[str, NonNegativeFloat]
    discriminator: dict[str, Any] = {}
    vgg: Annotated[str, RESUMABLE] = VGG16
    vgg_layers: PositiveInt | None = None
    vgg_crop: PositiveInt | None = None
    vgg_images: PositiveInt | None = None
    perceptual_form: Literal["paper", "authors", "unit"] = "paper"
    backbone: Annotated[str, RESUMABLE] = "timm/resnet18.tv_in1k"
    head_width: PositiveInt = 64
    head_depth: PositiveInt = 1
    judged_size: PositiveInt | None = None
    r1_every: PositiveInt = 1
    pixel_factor: NonNegativeFloat = 512.0
    soft_mask_kernel: PositiveInt = 71


class Settings(
    LossSettings, OptimizerSettings, ConditioningSettings, AugmentationSettings, MaskSettings, DatasetSettings
):
    paper: str
    stages: list[Stage]
    preset: str = ""
    model: dict[str, Any] = {}
    init_from: str | None = None
    max_steps: Annotated[PositiveInt | None, RESUMABLE] = None
    max_minutes: Annotated[PositiveFloat | None, RESUMABLE] = None
    batch_size: Annotated[PositiveInt, RESUMABLE] = 16
    accumulate: Annotated[PositiveInt, RESUMABLE] = 1
    seed: NonNegativeInt = 0
    log_every: Annotated[PositiveInt, RESUMABLE] = 20
    save_minutes: Annotated[PositiveFloat, RESUMABLE] = 5.0

    def select[Group: BaseModel](self, group: type[Group]) -> Group:
        """Return only the fields of the base class `group`."""
        return group(**self.model_dump(include=set(group.model_fields)))

    def round_crop_sizes(self) -> Self:
        """Return a copy with every crop size rounded up to a multiple of `SIZE_MULTIPLE`, and at least twice it."""

        def round_size(size: int) -> int:
            if (rounded := SIZE_MULTIPLE * max(2, -(-size // SIZE_MULTIPLE))) != size:
                logger.warning("Crops of %d pixels are trained at %d, a multiple of %d.", size, rounded, SIZE_MULTIPLE)
            return rounded

        stages = [stage.model_copy(update={"size": stage.size and round_size(stage.size)}) for stage in self.stages]
        sizes = list(map(round_size, self.sizes))
        return self.model_copy(update={"size": round_size(self.size), "sizes": sizes, "stages": stages})

    def get_stage_index(self, progress: float) -> int:
        """Return the index of the stage that contains `progress`, which is from 0 to 1."""
        stage_end, total = 0.0, sum(stage.share for stage in self.stages)
        for index, stage in enumerate(self.stages):
            stage_end += stage.share
            if progress * total < stage_end:
                return index
        return len(self.stages) - 1


def load_preset(name: str) -> dict[str, Any]:
    """Return the values of a preset, merged over those of its `base`."""
    if name not in PRESETS:
        raise InputError(f"the presets are {', '.join(PRESETS)}, not {name!r}")
    values = {**PRESETS[name], "preset": name}
    return {**load_preset(values.pop("base")), **values} if "base" in values else values


def build_settings(values: dict[str, Any], overrides: Iterable[str] = ()) -> Settings:
    """Validate `values` after applying `overrides`, such as `losses.perceptual=0` or `stages.0.share=0.5`."""
    try:
        values = Settings(**values).model_dump()
        for override in overrides:
            _apply_override(values, override)
        return Settings.model_validate(values)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
        raise InputError(f"bad setting {'; '.join(problems)}") from error


def _apply_override(values: Any, override: str) -> None:
    try:
        path, text = override.split("=", 1)
        *parent_keys, last_key = (int(key) if key.isdigit() else key for key in path.split("."))
        for key in parent_keys:
            values = values[key]
        values[last_key] = text if text == "no" else yaml.safe_load(text)  # YAML parses `no` as false
    except (ValueError, LookupError, TypeError, yaml.YAMLError) as error:
        raise InputError(f"cannot apply the setting {override!r}; the form is name=value") from error
