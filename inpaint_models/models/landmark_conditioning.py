"""Rasterizes face landmarks to the conditioning of a model with `sketch`: lips, eyes, brows, nose and outline.

The mean of the plausible fills of a mouth is blurred, but the mean of their landmarks is a valid mouth. A generator
that is trained with the true landmarks draws sharp edges along the predicted ones.
Landmarks are N,K,2 fractions of the image's width and height.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .ops import full_precision

# Arcs of MediaPipe's face mesh, from left to right.
ARCS = {
    "lips top": (61, 185, 40, 39, 37, 0, 267, 269, 270, 409, 291),
    "opening top": (61, 78, 191, 80, 81, 82, 13, 312, 311, 310, 415, 308, 291),
    "opening bottom": (61, 78, 95, 88, 178, 87, 14, 317, 402, 318, 324, 308, 291),
    "lips bottom": (61, 146, 91, 181, 84, 17, 314, 405, 321, 375, 291),
    "left eye top": (33, 246, 161, 160, 159, 158, 157, 173, 133),
    "left eye bottom": (33, 7, 163, 144, 145, 153, 154, 155, 133),
    "right eye top": (362, 398, 384, 385, 386, 387, 388, 466, 263),
    "right eye bottom": (362, 382, 381, 380, 374, 373, 390, 249, 263),
    "left iris": (471, 469),
    "right iris": (476, 474),
    "left brow top": (46, 70, 63, 105, 66, 107, 55),
    "left brow bottom": (46, 53, 52, 65, 55),
    "right brow top": (285, 336, 296, 334, 293, 300, 276),
    "right brow bottom": (285, 295, 282, 283, 276),
    "nose top": (98, 64, 48, 49, 209, 198, 174, 188, 193, 168, 417, 412, 399, 420, 429, 279, 278, 294, 327),
    "nose tip": (98, 219, 218, 237, 44, 1, 274, 457, 438, 439, 327),
    "nose bottom": (98, 97, 2, 326, 327),
    "face top": (234, 127, 162, 21, 54, 103, 67, 109, 10, 338, 297, 332, 284, 251, 389, 356, 454),
    "face bottom": (
        234, 93, 132, 58, 172, 136, 150, 149, 176, 148, 152, 377, 400, 378, 379, 365, 397, 288, 361, 323, 454,
    ),
}  # fmt: skip
LANDMARKS = tuple(dict.fromkeys(index for arc in ARCS.values() for index in arc))
_OUTLINES = (
    ("lips top", "opening top"),
    ("opening top", "opening bottom"),
    ("opening bottom", "lips bottom"),
    *(
        (f"{part} top", f"{part} bottom")
        for part in ("left eye", "right eye", "left brow", "right brow", "nose", "face")
    ),
    ("nose tip", "nose bottom"),
)
CHANNEL_COUNT = 11  # of a landmark map: the `FaceMasks`, and a color
EDGE_WIDTH = 1.4  # pixels of antialiasing
MEDIAN_SKIN_COLOR = 0.78, 0.58, 0.48  # the median of the training portraits
# The other colors are ratios to the mean color of the face.
LIP_COLOR, BROW_COLOR = (0.97, 0.83, 0.9), (0.8, 0.78, 0.76)
# The log iris color is linear in `compute_iris_features`. scripts/fit_iris_color.py prints these weights.
IRIS_WEIGHTS = (
    (-0.63, -0.59, -0.6),
    (-0.14, -0.02, 0.02),
    (-0.15, -0.44, -0.06),
    (0.24, 0.27, -0.21),
    (0.25, 0.09, 0.18),
    (0.01, 0.25, -0.09),
    (-0.02, -0.07, 0.22),
)
# Factors on the estimated iris color: unchanged, bluer, darker, greener and browner.
IRIS_VARIANTS = (1, 1, 1), (1, 1.25, 1.45), (0.6, 0.5, 0.45), (0.95, 1.1, 0.95), (1.05, 0.85, 0.7)


def _swap_side(name: str) -> str:
    return name.replace("left", "right") if "left" in name else name.replace("right", "left")


_MIRROR = {a: b for name, arc in ARCS.items() for a, b in zip(arc, reversed(ARCS[_swap_side(name)]), strict=True)}
MIRRORED = [LANDMARKS.index(_MIRROR[index]) for index in LANDMARKS]  # the index of each landmark's mirror image


def get_landmark_indices(part: str) -> list[int]:
    """Return the indices into `LANDMARKS` of every arc whose name contains `part`."""
    return list(dict.fromkeys(LANDMARKS.index(index) for name, arc in ARCS.items() if part in name for index in arc))


def interpolate_arc(landmarks: Tensor, name: str, point_count: int) -> Tensor:
    """Return N,point_count,2 points on a cubic curve through the arc `name`."""
    knots = landmarks[:, get_landmark_indices(name)].mT[..., None]
    return F.interpolate(knots, (point_count, 1), mode="bicubic", align_corners=True)[..., 0].mT


class FaceMasks(NamedTuple):
    """The N,H,W antialiased coverage of each part."""

    upper_lip: Tensor
    opening: Tensor
    lower_lip: Tensor
    eyes: Tensor
    irises: Tensor
    brows: Tensor
    nose: Tensor  # 0.5, and 1 around the nostrils
    face: Tensor


def rasterize_landmarks(landmarks: Tensor, height: int, width: int, point_count: int = 64) -> FaceMasks:
    """Each arc has `point_count` points, and each segment adds or subtracts the pixels below it, by its direction."""
    landmarks = torch.stack([landmarks[..., 0] * width, landmarks[..., 1] * height], -1)
    xs, ys = (torch.arange(side, device=landmarks.device) + 0.5 for side in (width, height))

    def to_coverage(signed_distance: Tensor) -> Tensor:
        return (signed_distance / EDGE_WIDTH + 0.5).clamp(0, 1)

    def rasterize_disk(name: str) -> Tensor:
        start, end = landmarks[:, get_landmark_indices(name), :, None, None].unbind(1)
        center, radius = (start + end) / 2, (end - start).square().sum(1).sqrt() / 2
        return to_coverage(radius - ((xs - center[:, 0]) ** 2 + (ys[:, None] - center[:, 1]) ** 2).sqrt())

    pairs = ([interpolate_arc(landmarks, name, point_count) for name in pair] for pair in _OUTLINES)
    x, y = torch.stack([torch.cat([top, bottom.flip(1)], 1) for top, bottom in pairs], 1)[..., None].unbind(3)
    right, below = to_coverage(xs - x), to_coverage(ys - (y[:, :, 1:] + y[:, :, :-1]) / 2)
    coverage = (below.mT @ (right[:, :, :-1] - right[:, :, 1:])).clamp(0, 1)
    upper, opening, lower, left_eye, right_eye, left_brow, right_brow, nose, face, nostrils = coverage.unbind(1)
    irises = left_eye * rasterize_disk("left iris") + right_eye * rasterize_disk("right iris")
    eyes, brows = left_eye + right_eye, left_brow + right_brow
    return FaceMasks(upper, opening, lower, eyes, irises, brows, (nose + nostrils) / 2, face)


def compute_mean_color(image: Tensor, known: Tensor, part: Tensor, default: Tensor) -> Tensor:
    """Return the N,3 mean of the known pixels of `part`, blended to `default` if under a quarter of it is known."""
    weights = (part * known)[:, None]
    known_area = weights.sum((2, 3))
    default_weight = (part.sum((1, 2))[:, None] / 4 - known_area).clamp(min=1e-3)
    return ((image * weights).sum((2, 3)) + default_weight * default) / (known_area + default_weight)


def compute_iris_features(image: Tensor, known: Tensor, masks: FaceMasks) -> tuple[Tensor, Tensor]:
    """Return the N,3 skin color, and N,7 features: a constant, and the log colors of the skin and the brows."""
    skin = compute_mean_color(image, known, masks.face, image.new_tensor(MEDIAN_SKIN_COLOR))
    brows = compute_mean_color(image, known, masks.brows, skin * image.new_tensor(BROW_COLOR))
    return skin, F.pad((torch.cat([skin, brows], 1).clamp(min=0) + 0.02).log(), (1, 0), value=1.0)


def render_landmark_map(landmarks: Tensor, image: Tensor, mask: Tensor, iris_variant: int = 0) -> Tensor:
    """Return N,CHANNEL_COUNT,H,W: the `FaceMasks`, and the color of the lips and irises minus that of the skin.

    Each color is that of the part's known pixels. If both irises are hidden, theirs is estimated from the skin and
    the brows, and `iris_variant` is a cyclic index into `IRIS_VARIANTS`.
    """
    with full_precision(image):
        image, known = image.float(), 1 - mask[:, 0].float()
        masks = rasterize_landmarks(landmarks.to(image), *image.shape[2:])
        skin, features = compute_iris_features(image, known, masks)
        iris_ratio = (features @ image.new_tensor(IRIS_WEIGHTS)).exp()
        iris_ratio = iris_ratio * image.new_tensor(IRIS_VARIANTS[iris_variant % len(IRIS_VARIANTS)])
        # The default colors are desaturated with the skin, for a faded or gray image.
        saturation = (3 * (skin[:, :1] - skin[:, 2:]).abs() / (skin[:, :1] + 0.01)).clamp(max=1)
        lips, colors = masks.upper_lip + masks.lower_lip, []
        for part, ratio in ((lips, image.new_tensor(LIP_COLOR)), (masks.irises, iris_ratio)):
            default = skin * torch.lerp(ratio.mean(-1, keepdim=True), ratio, saturation)
            color = compute_mean_color(image, known, part, default)
            colors.append(part[..., None] * 4 * (color - skin)[:, None, None])
        return torch.cat([torch.stack(masks, 3), colors[0] + colors[1]], 3).permute(0, 3, 1, 2)  # channels last
