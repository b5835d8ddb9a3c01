"""Keeps a saturated background from bleeding into a face.

The generator adds a residual to a smooth interpolation of the hole's boundary, and does not remove a color that the
interpolation carries across the face's outline. So that color is subtracted from its input, and added to its output.
"""

import numpy as np

from ...utils.image_ops import fill_push_pull, gaussian_blur

MAX_CHROMA_DISTANCE = 0.03  # from the line segment between gray and the skin's chroma
# Fractions of the view's side.
OUTLINE_ERROR = 0.012
FALLOFF_SIGMA = 0.09


def estimate_background_chroma(pixels: np.ndarray, hole: np.ndarray, face_mask: np.ndarray) -> np.ndarray:
    """Return the chroma in excess of `MAX_CHROMA_DISTANCE` around `face_mask`, with the shape of `pixels`.

    It is interpolated in `hole`, and zero on the face.
    """
    excess = np.zeros_like(pixels)
    is_interior = gaussian_blur(face_mask, OUTLINE_ERROR * len(hole)) > 0.85
    if pixels.shape[2] < 3 or not (skin_mask := is_interior & ~hole).any():
        return excess
    chroma = pixels[..., :3] - pixels[..., :3].mean(2, keepdims=True)
    skin = np.median(chroma[skin_mask], 0)
    chroma -= (chroma @ skin / (skin @ skin + 1e-6)).clip(0, 1)[..., None] * skin
    chroma *= 1 - MAX_CHROMA_DISTANCE / np.linalg.norm(chroma, axis=2, keepdims=True).clip(MAX_CHROMA_DISTANCE)
    interpolated = fill_push_pull(chroma, hole | (face_mask > 0.5)) * (1 - gaussian_blur(face_mask, 1)[..., None])
    falloff = (5 * gaussian_blur(face_mask, FALLOFF_SIGMA * len(hole))).clip(0, 1)[..., None]
    excess[..., :3] = falloff * np.where(hole[..., None], interpolated, chroma * ~is_interior[..., None])
    return excess
