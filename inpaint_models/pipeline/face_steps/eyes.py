"""Replaces a generated eye with the mirror image of the visible one, at the image's resolution.

The copy is relit to match its surroundings. Its iris is shifted and mirrored back, so that both eyes have the same
gaze and their highlights are on the same side. Lengths are in portrait coordinates.
"""

import cv2
import numpy as np

from ...faces.alignment import SimilarityTransform, create_grid, create_portrait_grid, sample_image
from ...models.landmark_conditioning import MIRRORED, get_landmark_indices
from ...utils.image_ops import compute_distance_transform, gaussian_blur, get_max_value, quantize

IRIS_RADIUS = 0.0245
NEUTRAL_GAZE = -0.0038  # the x of an iris that looks straight ahead
REGION_RADII, REGION_CENTER = (0.11, 0.1), 0.01 - 0.033j  # the ellipse that is copied: lids, lashes and brow
LIGHTING_SIGMA = 0.03  # lower frequencies come from the target
GENERATED_WEIGHT = 0.2  # of a generated pixel in the lighting, relative to a known one
MIN_TARGET_HIDDEN, MIN_SOURCE_VISIBLE = 0.7, 0.95  # fractions of an eye's landmarks
MAX_WIDTH_RATIO = 1.25  # the eyes of a turned head differ by more
MAX_GAZE_OFFSET = 0.0055  # shifting an iris further distorts it
MAX_IRIS_BRIGHTNESS = 0.8  # relative to the skin; a brighter source is closed or occluded
MAX_RELIGHTING = 0.25  # the mean absolute log ratio; more means side light or hair over one eye


def _fade_out(distance: np.ndarray, start: float, end: float) -> np.ndarray:
    """A smoothstep from 1 at `start` to 0 at `end`."""
    fraction = ((end - distance) / (end - start)).clip(0, 1)
    return (fraction * fraction * (3 - 2 * fraction)).astype(np.float32)


class _Eye:
    """The left eye of `face`. Its own coordinates have their origin between its corners, and the nose at positive x."""

    def __init__(self, face: SimilarityTransform, landmarks: np.ndarray) -> None:
        top, bottom, iris = (landmarks[get_landmark_indices(f"left {x}")] for x in ("eye top", "eye bottom", "iris"))
        self.transform = face.compose(complex(face.from_image(top[[0, -1]].mean())), 1)
        self.top, self.bottom, self.iris = map(self.transform.from_image, (top, bottom, iris.mean()))
        self.width = abs(self.top[-1] - self.top[0])

    def sample(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        return sample_image(image, self.transform.to_image(points))

    def sample_mask(self, mask: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return floats, with 0 outside the image."""
        points = self.transform.to_image(points)
        return sample_image(mask.view(np.uint8), points, cv2.BORDER_CONSTANT, cv2.INTER_NEAREST).astype(np.float32)

    def compute_coverage(self, mask: np.ndarray) -> float:
        return float(self.sample_mask(mask, np.stack([self.top, self.bottom, (self.top + self.bottom) / 2])).mean())

    def compute_opening_mask(self, points: np.ndarray) -> np.ndarray:
        top, bottom = (np.interp(points.real, lid.real, lid.imag) for lid in (self.top, self.bottom))
        return _fade_out(np.maximum(top - points.imag, points.imag - bottom), -0.003, 0.003)

    def has_visible_iris(self, image: np.ndarray) -> bool:
        grid = create_portrait_grid(6)
        iris, cheek = self.sample(image, self.iris + 0.02 * grid), self.sample(image, 0.07j + 0.05 * grid)
        return bool(np.median(iris.mean(2)) < MAX_IRIS_BRIGHTNESS * np.median(cheek.mean(2)))

    def render_opposite_gaze(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Sample `image` at `points`, with the iris reflected about its neutral position."""
        opening, gaze = self.compute_opening_mask(points), 2 * NEUTRAL_GAZE - self.iris.real
        # The iris moves rigidly, and the sclera stretches.
        target_x, source_x = (np.array([-0.06, x - IRIS_RADIUS, x + IRIS_RADIUS, 0.06]) for x in (gaze, self.iris.real))
        eye = self.sample(image, points + opening * np.interp(points.real, target_x, source_x - target_x))
        offsets = points - complex(gaze, self.iris.imag)
        iris_points = self.iris - offsets.conjugate()
        weight = opening * self.compute_opening_mask(iris_points) * _fade_out(abs(offsets) / IRIS_RADIUS, 0.6, 0.9)
        return (eye + (self.sample(image, iris_points) - eye) * weight[..., None]).clip(0, 1)


def _estimate_lighting(image: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """Return the weighted low frequencies of `image`."""
    weights = weights.astype(np.float32)[..., None]
    return (gaussian_blur(image * weights, sigma) / (gaussian_blur(weights, sigma) + 1e-6)).clip(0.02, 0.95)


def mirror_eye(
    pixels: np.ndarray, hole: np.ndarray, target_mask: np.ndarray, face: SimilarityTransform, landmarks: np.ndarray
) -> None:
    """Modify `pixels`, which has no alpha, in `target_mask`, if that covers one eye and the other is outside `hole`."""
    eyes = _Eye(face, landmarks), _Eye(face.mirror(), landmarks[MIRRORED])
    source, target = sorted(eyes, key=lambda eye: eye.compute_coverage(target_mask))
    if (
        target.compute_coverage(target_mask) < MIN_TARGET_HIDDEN
        or source.compute_coverage(~hole) < MIN_SOURCE_VISIBLE
        or max(source.width, target.width) > MAX_WIDTH_RATIO * min(source.width, target.width)
        or abs(source.iris.real - NEUTRAL_GAZE) > MAX_GAZE_OFFSET
    ):
        return
    image = pixels.astype(np.float32) / (max_value := get_max_value(pixels.dtype))
    if not source.has_visible_iris(image):
        return
    hull = cv2.convexHull(np.stack([landmarks.real, landmarks.imag], 1).astype(np.int32))
    known_face = cv2.fillConvexPoly(np.zeros(hole.shape, np.uint8), hull, 1).view(bool) & ~hole
    box = target.transform.compose(REGION_CENTER, 2 * (max(REGION_RADII) + LIGHTING_SIGMA)).get_bounding_box(hole.shape)
    points, generated, target_mask = target.transform.from_image(create_grid(box)), image[box], target_mask[box]

    # The geometric mean of the two widths, since the target's is an estimate.
    source_points = points.real * (source.width / target.width) ** 0.5 + 1j * points.imag
    mirrored, opening = source.render_opposite_gaze(image, source_points), source.compute_opening_mask(source_points)
    known = source.sample_mask(known_face, source_points)

    # Only skin counts, so that neither the generated iris nor the background leaves a tint.
    skin = known * (1 - _fade_out(np.hypot(points.real / 0.06, points.imag / 0.025), 0.9, 1.4))
    weights = skin * (GENERATED_WEIGHT * target_mask + known_face[box])
    before, after = (_estimate_lighting(x, weights, LIGHTING_SIGMA * face.side) for x in (mirrored, generated))
    if np.abs(np.log(after / before)[target_mask]).mean() > MAX_RELIGHTING:
        return
    gain = (after / (1 - after) * (1 - before) / before).clip(1 / 3, 3)  # on the odds, which preserves 0 and 1
    gain += opening[..., None] * (gain.mean(2, keepdims=True) ** 0.5 - gain)  # the eye keeps its hue
    relit = gain * mirrored / (1 + (gain - 1) * mirrored)

    offsets = points - REGION_CENTER
    alpha = _fade_out(np.hypot(offsets.real / REGION_RADII[0], offsets.imag / REGION_RADII[1]), 0.7, 1)
    edge_distance = compute_distance_transform(target_mask & (known > 0)) / face.side
    alpha *= np.maximum(opening, 1 - _fade_out(edge_distance, 0, 0.012))
    blended = (generated + (relit - generated) * alpha[..., None]).clip(0, 1)
    pixels[box][target_mask] = quantize(max_value * blended, pixels.dtype)[target_mask]
