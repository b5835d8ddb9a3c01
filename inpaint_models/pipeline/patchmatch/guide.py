"""Prepares a compact generator's prediction as the guide of PatchMatch."""

from dataclasses import replace

import cv2
import numpy as np

from ...utils.image_ops import compute_distance_transform, fill_push_pull, resize_mask_conservatively
from ..generator import GeneratorPrediction
from .diffusion import smooth_low_frequency_artifacts

UNSHARP_AMOUNT = 2  # deep in the hole
UNSHARP_SIGMA = 3.5


def estimate_uncertainty(prediction: GeneratorPrediction, hole: np.ndarray) -> np.ndarray:
    """Return the model's uncertainty, or else an estimate that grows with depth and with the contrast around `hole`."""
    if prediction.uncertainty is not None:
        return prediction.uncertainty
    hole = resize_mask_conservatively(hole, *prediction.image.shape[:2])
    variance = fill_push_pull(prediction.image**2, hole) - fill_push_pull(prediction.image, hole) ** 2
    contrast, depth = np.sqrt(np.maximum(variance.mean(2), 0)), compute_distance_transform(hole)
    return np.dstack([contrast * (depth + 2) / (depth + 10), 0.8 * contrast * (depth + 1) / (depth + 16)])


def prepare_guide(prediction: GeneratorPrediction, hole: np.ndarray, steps: frozenset[str]) -> GeneratorPrediction:
    """Apply the steps "stains" and "contrast".

    The generator fades a line where it is uncertain, and PatchMatch would then drop it. "contrast" restores it with
    an unsharp mask, whose change is limited to the uncertainty.
    """
    if "patchmatch" not in steps:
        return prediction
    image = smooth_low_frequency_artifacts(prediction.image, hole) if "stains" in steps else prediction.image
    uncertainty = estimate_uncertainty(prediction, hole)
    amount = UNSHARP_AMOUNT * ("contrast" in steps) * np.minimum(compute_distance_transform(hole) / 16, 1)[..., None]
    change = amount * (image - cv2.GaussianBlur(image, (0, 0), UNSHARP_SIGMA).reshape(image.shape))
    limit = uncertainty[..., :1] + 1e-6
    return replace(prediction, image=(image + limit * np.tanh(change / limit)).clip(0, 1), uncertainty=uncertainty)
