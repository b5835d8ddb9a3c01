"""Random masks for training, evaluation and the app. A mask is a boolean H,W array that is true in the hole.

Lengths are for an image of 256 pixels unless stated otherwise, and scale with the shorter side.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from ..errors import InputError

IntRange = tuple[int, int]  # inclusive
MaskFunction = Callable[[Generator, int, int], np.ndarray]  # of `rng`, `height` and `width`


def _sample_int(rng: Generator, bounds: IntRange) -> int:
    return int(rng.integers(bounds[0], bounds[1] + 1))


@dataclass(frozen=True)
class LamaMasks:
    """LaMa's masks, which CF-CGAN uses: either strokes or boxes."""

    stroke_count: IntRange
    segment_length: IntRange
    stroke_width: IntRange
    box_probability: float = 0.0
    box_count: IntRange = (1, 1)
    box_side: IntRange = (30, 150)
    margin: int = 0
    max_fraction: float = 0.5  # a larger hole is sampled again
    reference_size: int = 256

    def __call__(self, rng: Generator, height: int, width: int) -> np.ndarray:
        draw = self._draw_boxes if rng.random() < self.box_probability else self._draw_strokes
        for _ in range(100):  # in an image of a few pixels every hole may be too large
            canvas = np.zeros((height, width), np.uint8)
            draw(rng, canvas, min(height, width) / self.reference_size)
            if np.count_nonzero(canvas) <= self.max_fraction * canvas.size:
                break
        return canvas.view(bool)

    def _draw_strokes(self, rng: Generator, canvas: np.ndarray, scale: float) -> None:
        height, width = canvas.shape
        for stroke_index in range(_sample_int(rng, self.stroke_count)):
            x, y = int(rng.integers(width)), int(rng.integers(height))
            for _ in range(_sample_int(rng, (1, 5))):
                angle = (0.01 + _sample_int(rng, (0, 3))) * (1 if stroke_index % 2 else -1)
                length = scale * _sample_int(rng, self.segment_length)
                end_x = min(max(round(x + length * math.sin(angle)), 0), width)
                end_y = min(max(round(y + length * math.cos(angle)), 0), height)
                cv2.line(canvas, (x, y), (end_x, end_y), 1, max(1, round(scale * _sample_int(rng, self.stroke_width))))
                x, y = end_x, end_y

    def _draw_boxes(self, rng: Generator, canvas: np.ndarray, scale: float) -> None:
        margin = int(scale * self.margin)
        for _ in range(_sample_int(rng, self.box_count)):
            slices = []
            for length in canvas.shape:
                side = max(1, round(scale * _sample_int(rng, self.box_side)))
                start = _sample_int(rng, (margin, length - margin - side))
                slices.append(slice(start, start + side))
            canvas[tuple(slices)] = 1


_LAMA_TEST_MASKS = {  # below 512 pixels, and from 512
    "thin": (LamaMasks((4, 51), (10, 49), (5, 14)), LamaMasks((4, 71), (10, 109), (5, 24), reference_size=512)),
    "medium": (
        LamaMasks((4, 6), (10, 109), (5, 54), 0.23, (1, 5), (10, 50)),
        LamaMasks((4, 11), (10, 209), (5, 104), 0.23, (1, 5), (30, 150), reference_size=512),
    ),
    "thick": (
        LamaMasks((1, 6), (10, 209), (5, 104), 0.23, (1, 3), (30, 150), 10),
        LamaMasks((1, 6), (10, 459), (5, 254), 0.23, (1, 4), (30, 300), 10, reference_size=512),
    ),
}


def _draw_lama_test_mask(name: str, rng: Generator, height: int, width: int) -> np.ndarray:
    return _LAMA_TEST_MASKS[name][1 if min(height, width) >= 512 else 0](rng, height, width)


def draw_strokes(rng: Generator, height: int, width: int) -> np.ndarray:
    """Return DeepFill's zigzag brush strokes."""
    canvas = np.zeros((height, width), np.uint8)
    mean_length = math.hypot(height, width) / 8
    for _ in range(_sample_int(rng, (1, 3))):
        min_angle, max_angle = 2 * math.pi / 5 + rng.uniform(0, 2 * math.pi / 15, 2) * (-1, 1)
        points = [rng.uniform(0, (width, height))]
        for segment_index in range(_sample_int(rng, (4, 11))):
            angle = rng.uniform(min_angle, max_angle) * (1 if segment_index % 2 else -1)
            length = np.clip(rng.normal(mean_length, mean_length / 2), 0, 2 * mean_length)
            end = points[-1] + length * np.array([math.cos(angle), math.sin(angle)])
            points.append(np.clip(end, 0, (width, height)))
        thickness = max(1, round(_sample_int(rng, (12, 39)) * min(height, width) / 256))
        cv2.polylines(canvas, [np.array(points, np.int32)], False, 1, thickness)
    return canvas.view(bool)[:: rng.choice((-1, 1)), :: rng.choice((-1, 1))].copy()


def draw_box(rng: Generator, height: int, width: int) -> np.ndarray:
    """Return DeepFill's box: half of each side, minus a random inset."""
    mask, slices = np.zeros((height, width), bool), []
    for length in mask.shape:
        start, inset = _sample_int(rng, (0, length - length // 2)), _sample_int(rng, (0, length // 16))
        slices.append(slice(start + inset, start + length // 2 - inset))
    mask[tuple(slices)] = True
    return mask


def draw_centered_square(fraction: float, _: Generator, height: int, width: int) -> np.ndarray:
    """Return the hole of CF-CGAN's identity test, which covers `fraction` of a square image."""
    mask, side = np.zeros((height, width), bool), max(1, round(math.sqrt(fraction) * min(height, width)))
    top, left = (height - side) // 2, (width - side) // 2
    mask[top : top + side, left : left + side] = True
    return mask


def _draw_blob(rng: Generator) -> np.ndarray:
    """Return a 128×128 silhouette whose radius is a random Fourier series."""
    angles = np.linspace(0, 2 * math.pi, 48, endpoint=False)
    radius = np.exp(sum(rng.normal(0, 0.35 / k) * np.cos(k * angles + rng.uniform(0, 7)) for k in range(2, 8)))
    outline = np.stack([np.cos(angles), np.sin(angles)], 1) * (radius / radius.max())[:, None]
    return cv2.fillPoly(np.zeros((128, 128), np.uint8), [(64 + 63 * outline).astype(np.int32)], 1).view(bool)


def _paste_silhouette(rng: Generator, canvas: np.ndarray, silhouette: np.ndarray, x: float, y: float) -> None:
    """Draw `silhouette` on `canvas` at a random scale and rotation, centered on `x`, `y`."""
    scale = rng.uniform(0.25, 0.8) * min(canvas.shape) / max(silhouette.shape)
    center = (silhouette.shape[1] / 2, silhouette.shape[0] / 2)
    transform = cv2.getRotationMatrix2D(center, rng.normal(0, 15), scale)
    transform[:, 2] += (x - center[0], y - center[1])
    canvas |= cv2.warpAffine(silhouette.view(np.uint8), transform, canvas.shape[::-1])


def draw_objects(rng: Generator, height: int, width: int, silhouettes: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Return one to three of `silhouettes`, or random blobs if there are none, slightly dilated."""
    canvas = np.zeros((height, width), np.uint8)
    for _ in range(_sample_int(rng, (1, 3))):
        silhouette = silhouettes[int(rng.integers(len(silhouettes)))] if silhouettes else _draw_blob(rng)
        _paste_silhouette(rng, canvas, silhouette, *rng.uniform(0.1, 0.9, 2) * (width, height))
    kernel_size = 1 + 2 * round(rng.uniform(0, 0.025) * min(height, width))
    return cv2.dilate(canvas, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size, kernel_size))).view(bool)


def draw_border(rng: Generator, height: int, width: int) -> np.ndarray:
    """Return a strip along one edge, or a blob that crosses an edge."""
    quarter_turns = _sample_int(rng, (0, 3))
    canvas = np.zeros((width, height) if quarter_turns % 2 else (height, width), np.uint8)
    if rng.random() < 0.5:
        canvas[: math.ceil(rng.uniform(0.03, 0.4) * len(canvas))] = 1
    else:
        blob = _draw_blob(rng)
        _paste_silhouette(rng, canvas, blob, rng.uniform(0, canvas.shape[1]), rng.uniform(0, 0.1) * len(canvas))
    return np.rot90(canvas.view(bool), quarter_turns).copy()


# x, y and two radii in an aligned portrait: each eye, both eyes, the nose, the mouth and the lower face.
_FACE_PARTS = (
    (96, 120, 25, 17), (160, 120, 25, 17), (128, 120, 66, 20),
    (128, 150, 26, 28), (128, 189, 40, 20), (128, 185, 62, 45),
)  # fmt: skip


def draw_face_parts(rng: Generator, height: int, width: int) -> np.ndarray:
    """Return one or two ellipses or rounded boxes near the features of an aligned portrait."""
    x, y = np.linspace(0, 256, width), np.linspace(0, 256, height)[:, None]
    mask = np.zeros((height, width), bool)
    for *center, radius_x, radius_y in rng.choice(_FACE_PARTS, _sample_int(rng, (1, 2))):
        center_x, center_y = rng.normal(center, 4)
        radii, power = rng.uniform(0.8, 1.5, 2) * (radius_x, radius_y), rng.choice((2, 2, 8))
        mask |= ((x - center_x) / radii[0]) ** power + ((y - center_y) / radii[1]) ** power < 1
    return mask


def _create_union(*functions: MaskFunction) -> MaskFunction:
    return lambda rng, height, width: np.logical_or.reduce([draw(rng, height, width) for draw in functions])


_LARGE = LamaMasks((1, 6), (10, 209), (5, 104), 0.5, (1, 4), (30, 150), 10, max_fraction=0.95)
KINDS: dict[str, MaskFunction] = {
    "large": _LARGE,
    **{name: partial(_draw_lama_test_mask, name) for name in _LAMA_TEST_MASKS},
    "deepfill": _create_union(draw_strokes, draw_box),
    "strokes": draw_strokes,
    "box": draw_box,
    "object": draw_objects,
    "border": draw_border,
    "face": draw_face_parts,
    "huge": _create_union(_LARGE, draw_strokes, draw_box),
    **{f"centre-{percent}": partial(draw_centered_square, percent / 100) for percent in (5, 10, 15, 20, 30, 40)},
}


def get_mask_sampler(kind: str) -> MaskFunction:
    if kind not in KINDS:
        raise InputError(f"the mask kinds are {', '.join(KINDS)}, not {kind!r}")
    return KINDS[kind]


def sample_mask_with_fraction(kind: str, height: int, width: int, fraction: float, seed: int) -> np.ndarray:
    """Return a mask of `kind` that covers `fraction` of the image: the closest of 24 samples, dilated or eroded."""
    if not 0 < fraction < 1:
        raise InputError(f"the hole fraction is between 0 and 1, not {fraction}")
    rng, scale = np.random.default_rng(seed), min(1.0, 1024 / max(height, width))
    shape = max(8, round(height * scale)), max(8, round(width * scale))
    mask = min((get_mask_sampler(kind)(rng, *shape) for _ in range(24)), key=lambda m: abs(m.mean() - fraction))
    inside, outside = (cv2.distanceTransform(m.view(np.uint8), cv2.DIST_C, 3) for m in (mask, ~mask))
    signed_distance = cv2.GaussianBlur(inside - outside, (0, 0), 1)
    return cv2.resize(signed_distance, (width, height)) >= float(np.quantile(signed_distance, 1 - fraction))
