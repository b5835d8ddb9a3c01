"""One model's stages on a downsampled image, for the dialog that compares all models."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from ..editing import EditRequest
from ..evaluation.pixel_metrics import compute_pixel_scores
from ..image_io import Photo, load_image
from ..pipeline.mask_dilation import dilate_mask_adaptively
from ..utils.boxes import Box, get_bounding_box
from ..utils.image_ops import dilate_mask, resize_mask_conservatively
from .backend import Backend
from .previews import downsample_to_rgb8, encode_jpeg_url

MAX_SIDE = 1280
DISPLAY_ASPECT = 3 / 2


def _get_display_box(mask: np.ndarray) -> Box:
    """Return a box of `DISPLAY_ASPECT` around the hole, shifted to lie inside the image if it fits."""
    hole_box = get_bounding_box(mask)
    hole_height, hole_width = mask[hole_box].shape
    height = 96 + 1.5 * max(hole_height, hole_width / DISPLAY_ASPECT)
    spans = []
    for span, length, image_length in zip(hole_box, (round(height), round(height * DISPLAY_ASPECT)), mask.shape):
        start = max(0, min((span.start + span.stop - length) // 2, image_length - length))
        spans.append(slice(start, start + length))
    return spans[0], spans[1]


def render_stages(
    backend: Backend, model: str, image: Photo, request: EditRequest, with_scores: bool
) -> dict[str, Any]:
    """Fill `request.mask`. Scores compare with `image`, which is the ground truth only for a generated mask."""
    assert request.mask is not None
    if request.grow == "auto":
        mask, _ = dilate_mask_adaptively(image.pixels, request.mask)
    else:
        mask = dilate_mask(request.mask, request.grow)
    rgb = downsample_to_rgb8(image, np.s_[:, :], math.ceil(max(mask.shape) / MAX_SIDE))
    mask = resize_mask_conservatively(mask, *rgb.shape[:2])
    if isinstance(request.protect, np.ndarray):
        request = replace(request, protect=resize_mask_conservatively(request.protect, *rgb.shape[:2]))
    start_time = time.perf_counter()
    result = backend.edit_image(model, load_image(rgb), replace(request, mask=mask, grow=0), stages=True)
    seconds = time.perf_counter() - start_time

    box = _get_display_box(mask)
    stages = [[name, encode_jpeg_url(stage.pixels[box])] for name, stage in result.stages.items() if "/" not in name]
    scores = compute_pixel_scores(result.photo.pixels, rgb) if with_scores else None
    return {"seconds": seconds, "scores": scores, "stages": stages, "notes": result.notes}
