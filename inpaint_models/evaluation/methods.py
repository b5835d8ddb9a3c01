"""The methods that are scored. Each maps a case to an H,W,3 uint8 image."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch

from ..errors import InputError
from ..image_io import load_rgb
from ..image_io.listing import find_images
from ..pipeline import InpaintPipeline
from ..utils.image_ops import quantize
from .cases import Case, crop_to_size

Method = Callable[[Case], np.ndarray]


def fill_telea(case: Case) -> np.ndarray:
    return cv2.inpaint(case.image * ~case.mask[..., None], case.mask.view(np.uint8), 3, cv2.INPAINT_TELEA)


def fill_patchmatch(case: Case) -> np.ndarray:
    from patchmatch import patch_match

    return patch_match.inpaint(case.image * ~case.mask[..., None], case.mask.astype(np.uint8), patch_size=3)


BASELINES: dict[str, dict[str, Method]] = {
    "telea": {"Telea": fill_telea},
    "patchmatch": {"PatchMatch": fill_patchmatch},
}


def create_model_methods(source: str, device: torch.device, portrait: bool | None, size: int) -> dict[str, Method]:
    """Return the pipeline of `source` and, unless it combines two models, its generator alone on the whole image.

    `portrait` applies only to a face model. None means true for a single face model and a nonzero `size`.
    """
    pipeline = InpaintPipeline.from_pretrained(source, device=device)
    has_face_model = pipeline.face_model is not None
    is_combined = has_face_model and not pipeline.expect_faces
    is_portrait = has_face_model and (bool(size) and not is_combined if portrait is None else portrait)

    def run_pipeline(case: Case) -> np.ndarray:
        # `grow` and `protect` would read the ground truth under the mask.
        return pipeline.fill(case.image, case.mask, grow=0, protect=None, portrait=is_portrait).photo.pixels

    def run_generator(case: Case) -> np.ndarray:
        generator = pipeline.get_generator(pipeline.face_model or pipeline.scene_model)
        return quantize(255 * generator.predict(case.image, case.mask).image, case.image.dtype)

    return {source: run_pipeline} | ({} if is_combined else {f"{source}, generator only": run_generator})


def load_precomputed_results(directory: Path, suffix: str, size: int) -> dict[str, Method]:
    """Return a method that reads another tool's result, which is named as the case with `suffix`."""
    paths = {path.relative_to(directory).with_suffix("").as_posix(): path for path in find_images(directory)}

    def read_result(case: Case) -> np.ndarray:
        if (path := paths.get(case.name + suffix)) is None:
            raise InputError(f"{directory} has no result named {case.name + suffix}")
        result = crop_to_size(load_rgb(path), size)
        if result.shape != case.image.shape:
            raise InputError(f"{path} has the shape {result.shape}, but its photo has {case.image.shape}")
        return result

    return {suffix.strip("_-") or directory.resolve().name: read_result}
