"""Continues flat artwork: each outline that ends at the hole as a polynomial, and each region in its palette color."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.polynomial import Polynomial

from ...utils.image_ops import compute_distance_transform
from .context import COLOR_TOLERANCE, MAX_COLOR_COUNT, HoleContext, compute_color_distance, dilate_with_square

MAX_SEGMENT_COUNT = 16
MAX_FIT_ERROR = 0.4  # root mean square, in pixels. Rasterization alone gives 0.29
SUBPIXEL_OFFSETS = np.array([(-3, -1), (-1, 3), (3, 1), (1, -3)]) / 8
Segment = tuple[int, np.ndarray]  # of an outline: a bit set of its two palette indices, and its N,2 points


@dataclass(frozen=True)
class Curve:
    """A polynomial in the coordinate system of the principal `axes` of its points."""

    axes: np.ndarray
    polynomial: Polynomial
    error: float

    def is_below(self, points: np.ndarray) -> np.ndarray:
        v, u = (points @ self.axes).T
        return v > self.polynomial(u)


def _fit_curve(points: np.ndarray, max_degree: int) -> Curve | None:
    """Return the curve of the lowest degree that fits `points`, if any does."""
    axes = np.linalg.eigh(np.cov(points.T))[1]
    v, u = (points @ axes).T
    if np.ptp(u) < 4:
        return None
    polynomials = [Polynomial.fit(u, v, degree) for degree in range(1, min(max_degree, len(u) // 6) + 1)]
    curves = [Curve(axes, polynomial, float(np.std(polynomial(u) - v))) for polynomial in polynomials]
    min_error = min((curve.error for curve in curves), default=np.inf)
    return next((curve for curve in curves if curve.error < min(MAX_FIT_ERROR, min_error + 0.03)), None)


def _extract_palette(context: HoleContext) -> np.ndarray | None:
    """Return the flat colors around the hole, if every other boundary pixel is a blend of two of them."""
    image = context.image
    gradient = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)).reshape(image.shape)
    remaining = image[context.compute_ring(4) & (compute_color_distance(gradient) <= 1)]
    colors: list[np.ndarray] = []
    while len(remaining) > 4 and len(colors) <= MAX_COLOR_COUNT:
        values, counts = np.unique(remaining[:: len(remaining) // 500 + 1], axis=0, return_counts=True)
        colors.append(values[counts.argmax()])
        remaining = remaining[compute_color_distance(remaining, colors[-1]) > 3 * COLOR_TOLERANCE]
    if not 2 <= len(colors) <= MAX_COLOR_COUNT:
        return None
    boundary = image[context.compute_ring(1)]
    if np.mean(np.min([compute_color_distance(boundary, color) for color in colors], 0) <= 2) < 0.7:
        return None
    errors = []
    for first, second in itertools.combinations(colors, 2):
        weights = ((boundary - first) @ (second - first) / np.square(second - first).sum()).clip(-0.2, 1.2)
        errors.append(compute_color_distance(first + weights[:, None] * (second - first), boundary))
    return np.array(colors) if np.min(errors, 0).max() < 12 * COLOR_TOLERANCE else None


def _label_pixels(context: HoleContext, palette: np.ndarray) -> np.ndarray:
    """Return each pixel's palette index, or -1. A blended pixel must be near two pure colors, and takes the closer."""
    distances = np.array([compute_color_distance(context.image, color) for color in palette])
    for distance in distances:
        distance[~dilate_with_square((distance <= 3 * COLOR_TOLERANCE) & ~context.hole, 3)] = np.inf
    has_label = (distances.min(0) <= 3 * COLOR_TOLERANCE) | (np.isfinite(distances).sum(0) > 1)
    return np.where(has_label & ~context.hole, distances.argmin(0), -1)


def _find_segments(labels: np.ndarray, target_mask: np.ndarray) -> list[Segment]:
    """Return the outlines that end at `target_mask`, with their points in order of distance from it."""
    distance_map, pair_batches, point_batches = compute_distance_transform(~target_mask), [], []
    for dy, dx in ((0, 1), (1, 0)):
        first, second = labels[: len(labels) - dy, : labels.shape[1] - dx], labels[dy:, dx:]
        is_edge = (first != second) & (first >= 0) & (second >= 0)
        pair_batches.append((1 << first[is_edge]) | (1 << second[is_edge]))
        point_batches.append(np.argwhere(is_edge) + np.divide((dy, dx), 2))
    color_pairs, edge_points, segments = np.concatenate(pair_batches), np.concatenate(point_batches), []
    for color_pair in np.unique(color_pairs).tolist():
        points, edge_map = edge_points[color_pairs == color_pair], np.zeros(labels.shape, np.uint8)
        indices = tuple(points.astype(int).T)
        edge_map[indices] = 1
        components, distances = cv2.connectedComponents(edge_map)[1][indices], distance_map[indices]
        for component in np.unique(components[distances < 2]):
            selected = components == component
            segments.append((color_pair, points[selected][np.argsort(distances[selected], kind="stable")]))
    return segments


def _fit_segments(segments: list[Segment]) -> list[Curve]:
    """Join pairs of segments that lie on one curve, and extrapolate the others."""
    unpaired: dict[int, tuple[np.ndarray, Curve]] = {}
    for index, (_, points) in enumerate(segments):
        for count in (len(points), len(points) // 2, len(points) // 4):  # the far part may contain a corner
            if count >= 6 and (curve := _fit_curve(points[:count], 2)):
                unpaired[index] = points[:count], curve
                break
    joins = [
        (curve, first, second)
        for first, second in itertools.combinations(unpaired, 2)
        if segments[first][0] == segments[second][0]
        and (curve := _fit_curve(np.concatenate([unpaired[first][0], unpaired[second][0]]), 4))
    ]
    curves = []
    for curve, first, second in sorted(joins, key=lambda join: (join[0].polynomial.degree(), join[0].error)):
        if first in unpaired and second in unpaired:
            curves.append(curve)
            del unpaired[first], unpaired[second]
    return curves + [curve for _, curve in unpaired.values()]


def continue_outlines(context: HoleContext) -> np.ndarray | None:
    if not context.has_flat_colors or (palette := _extract_palette(context)) is None:
        return None
    labels = _label_pixels(context, palette)
    if (labels[context.compute_ring(1)] < 0).any():  # such as a thin line
        return None
    segments = _find_segments(labels, context.target_mask)
    if len(segments) > MAX_SEGMENT_COUNT or not (curves := _fit_segments(segments)):
        return None

    def find_regions(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct region codes, with a bit for the side of each curve, and each point's index in them."""
        codes = np.sum([curve.is_below(points) << bit for bit, curve in enumerate(curves)], 0)
        return np.unique(codes, return_inverse=True)

    ring = context.compute_ring(2)
    ring_codes, indices = find_regions(np.argwhere(ring))
    votes = np.zeros((len(ring_codes), len(palette) + 1), int)  # the last column counts unlabeled pixels
    np.add.at(votes, (indices, labels[ring]), 1)
    region_labels = votes[:, :-1].argmax(1)
    if np.count_nonzero(region_labels[indices] != labels[ring]) > 2 * len(segments):
        return None
    points, image = np.argwhere(context.target_mask), context.image.copy()
    image[context.target_mask] = 0
    for offset in SUBPIXEL_OFFSETS:
        codes, indices = find_regions(points + offset)
        nearest = np.bitwise_count(codes[:, None] ^ ring_codes).argmin(1)  # a region may not touch the ring
        image[context.target_mask] += palette[region_labels[nearest]][indices] / len(SUBPIXEL_OFFSETS)
    return image
