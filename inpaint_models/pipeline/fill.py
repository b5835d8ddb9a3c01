"""The fill loop: extract, generate, refine and paste each crop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..utils.image_ops import copy_where, dilate_mask, get_max_value, quantize, resize
from .crop import Crop
from .generator import Generator, GeneratorPrediction
from .patchmatch import GUIDED, PatchMatchConfig, refine_texture
from .protection import Protection, unite_masks
from .scene_crop import plan_scene_crops
from .solvers import apply_solvers
from .state import InpaintState
from .steps import GRAPHICS_STEPS

# Called before each crop, with that crop and those after it. An exception that it raises ends the fill.
ProgressCallback = Callable[[Sequence[Crop]], None]


def fill_crops(state: InpaintState, crops: list[Crop], progress_callback: ProgressCallback | None) -> None:
    while crops:
        if progress_callback:
            progress_callback(crops)
        crop, *crops = crops  # which releases the arrays of the previous crop
        crop.extract()
        if not crop.target_mask.any():  # an overlapping face has filled it
            continue
        prediction = crop.predict()
        _refine(crop, prediction)
        crop.postprocess()
        stages = {name: _upsample(stage, crop.pixels) for name, stage in prediction.stages.items() if state.keep_stages}
        for image_box, box in crop.tiles:
            state.paste(image_box, crop.target_mask[box], crop.pixels[box], {k: v[box] for k, v in stages.items()})


def fill_scene(
    state: InpaintState,
    generator: Generator,
    protection: Protection,
    progress_callback: ProgressCallback | None,
    guided_config: PatchMatchConfig = GUIDED,
) -> None:
    """Fill all remaining holes: with a solver where one applies, and otherwise with `generator`."""
    subjects = protection.subjects
    touches_subject = subjects is not None and (dilate_mask(state.holes, 1) & subjects).any()
    apply_solvers(
        state.pixels, state.holes, state.seed, state.steps - GRAPHICS_STEPS if touches_subject else state.steps
    )
    if not state.holes.any():
        return
    if is_cutout := state.transparent_mask is not None:  # its alpha is flat artwork, whatever its colors are
        alpha, unsolved = state.pixels[..., -1:].copy(), state.holes.copy()
        apply_solvers(alpha, unsolved, state.seed, state.steps & GRAPHICS_STEPS)
        solved = state.holes & ~unsolved
    if subjects is not None and (on_subjects := state.holes & subjects).any():
        # The same with the roles swapped: the subjects are the only source, and the rest of the hole is hidden.
        state.holes, background = on_subjects, state.holes & ~subjects
        swapped = Protection(background, unite_masks(~subjects, protection.excluded))
        fill_crops(state, plan_scene_crops(state, generator, guided_config, swapped), progress_callback)
        state.holes = background
    if state.holes.any():
        fill_crops(state, plan_scene_crops(state, generator, guided_config, protection), progress_callback)
    if is_cutout:
        state.pixels[solved, -1:] = alpha[solved]


def _refine(crop: Crop, prediction: GeneratorPrediction) -> None:
    """Write the fill into `crop.pixels`: by PatchMatch where that applies, and otherwise by upsampling."""
    state, pixels, target_mask = crop.state, crop.pixels, crop.target_mask
    is_gray = _has_equal_channels(pixels)
    has_full_detail = crop.keeps_detail and prediction.image.shape[1] >= pixels.shape[1]
    options: Any = {
        "hidden_mask": crop.hidden_mask,
        "excluded_mask": crop.excluded_mask,
        "config": crop.patchmatch_config,
    }
    is_refined = (
        "patchmatch" in state.steps
        and not has_full_detail
        and refine_texture(
            pixels, crop.hole, target_mask, prediction, seed=state.seed, threads=torch.get_num_threads(), **options
        )
    )
    if not is_refined:
        copy_where(pixels, _upsample(prediction.image, pixels), target_mask)
    if is_gray:
        pixels[target_mask, :3] = quantize(pixels[target_mask, :3].mean(1, keepdims=True), pixels.dtype)


def _upsample(image: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Convert the floats `image` to the size and dtype of `like`."""
    resized = resize(image, like.shape[0], like.shape[1], cubic=True).clip(0, 1)
    return quantize(resized * get_max_value(like.dtype), like.dtype)


def _has_equal_channels(pixels: np.ndarray) -> bool:
    """Return whether `pixels` is gray stored as RGB. A subsample rejects most photos early."""
    return pixels.shape[2] > 2 and all((p[..., :2] == p[..., 1:3]).all() for p in (pixels[::16, ::16], pixels))
