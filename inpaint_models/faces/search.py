"""A coarse-to-fine search for faces that are partly hidden by holes.

The locator proposes faces around the holes at each scale, and then refines each proposal on an aligned view.
`zoom` is the number of image pixels per pixel of the locator's input.
"""

import cmath
import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import expit

from ..models.locator import INNER_FACE_BOX, REFINEMENT_SIDE, VIEW_SIZE
from ..models.onnx_graph import OnnxGraph
from ..utils.boxes import Box
from ..utils.image_ops import max_pool_mask
from .alignment import SimilarityTransform, create_portrait_grid, is_on_face
from .pyramid import ImagePyramid, View

MIN_ZOOM, ZOOM_STEP = 0.7, 2.3
WINDOW_MARGIN = 64  # locator pixels around a group of holes
MAX_WINDOW_AREA = 352**2  # a larger hole is not part of a face at that scale
MAX_WINDOW_COUNT = 24  # per scale
MAX_REFINEMENTS, TOLERANCE = 4, 0.1  # refinement has converged when the transform changes by less
MIN_PROPOSAL_CONFIDENCE, MIN_CONFIDENCE = 0.15, 0.8
MIN_LARGE_HOLE_CONFIDENCE = 0.97  # the long boundary of a hole that extends far beyond a face yields false positives
MIN_VISIBLE_FRACTION = 0.25  # of `INNER_FACE_BOX`
_CENTRAL_CELLS = [27, 28, 35, 36]  # of the 8 x 8 output for one view


class Detection(NamedTuple):
    transform: SimilarityTransform
    confidence: float


class FaceSearch:
    def __init__(self, pyramid: ImagePyramid, locator: OnnxGraph) -> None:
        self.pyramid, self.locator = pyramid, locator

    def find_faces(self, hole_box: Box) -> list[Detection]:
        """Return the faces that the holes in `hole_box` partly hide, by decreasing confidence."""
        detections, visited = list[Detection](), list[SimilarityTransform]()
        rows, columns = hole_box
        corners = np.add.outer([1j * rows.start, 1j * rows.stop], [columns.start, columns.stop])
        for level in reversed(range(math.ceil(math.log(min(self.pyramid.shape) / 48 / MIN_ZOOM, ZOOM_STEP)))):
            zoom = MIN_ZOOM * ZOOM_STEP**level
            larger_faces = (face for face, _ in detections if face.side > 3 * REFINEMENT_SIDE * zoom)
            if any(abs(face.from_image(corners)).max() < 0.45 for face in larger_faces):
                break  # one face contains every hole
            for proposal in self._propose_faces(hole_box, zoom):
                if not any(_is_duplicate(proposal, other) for other in visited):
                    visited.append(proposal)
                    if detection := self._confirm_proposal(proposal):
                        detections.append(detection)
                        visited.append(detection.transform)
        return suppress_overlaps(detections)

    def _run_locator(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        logits, poses = self.locator(self.pyramid.to_rgb(view.pixels), view.hole | view.outside)
        return expit(logits), poses

    def _plan_windows(self, hole_box: Box, zoom: float) -> list[tuple[float, float, int, int]]:
        """Return the x, y and size in locator pixels of a window around each group of holes that are not thin."""
        _, coverage, factor = self.pyramid.get_level(zoom)
        top, left = (span.start // factor for span in hole_box)
        solid = coverage[top : hole_box[0].stop // factor + 1, left : hole_box[1].stop // factor + 1] > 240
        if not solid.any():
            return []
        cell = round(8 * zoom / factor)
        groups = cv2.dilate(np.pad(max_pool_mask(solid, cell), 2).view(np.uint8), np.ones((5, 5), np.uint8))
        windows = []
        for column, row, *size, _ in cv2.connectedComponentsWithStats(groups)[2][1:].tolist():
            width, height = (32 * round(((n - 5) * cell * factor / zoom + 2 * WINDOW_MARGIN) / 32) for n in size)
            if width * height <= MAX_WINDOW_AREA:
                x = factor * (left + cell * (column - 2 + size[0] / 2))
                y = factor * (top + cell * (row - 2 + size[1] / 2))
                windows.append((x, y, width, height))
        return sorted(windows, key=lambda window: -window[2] * window[3])[:MAX_WINDOW_COUNT]

    def _propose_faces(self, hole_box: Box, zoom: float) -> list[SimilarityTransform]:
        """Return the candidate faces at `zoom`, by decreasing confidence."""
        proposals = list[Detection]()
        for x, y, width, height in self._plan_windows(hole_box, zoom):
            window = SimilarityTransform.from_square(x, y, width * zoom)
            scores, poses = self._run_locator(self.pyramid.sample_view(window, width, height))
            poses[:, :3] = zoom * (poses[:, :3] - (width / 2, height / 2, 0)) + (x, y, 0)
            for index in np.flatnonzero(scores > MIN_PROPOSAL_CONFIDENCE):
                proposals.append(Detection(SimilarityTransform.from_square(*poses[index].tolist()), scores[index]))
        return [face for face, _ in sorted(proposals, key=lambda proposal: -proposal.confidence)]

    def _refine_detection(self, face: SimilarityTransform) -> Detection:
        """Return the mean prediction of the central cells for an aligned view of `face`."""
        window = face.compose(0, VIEW_SIZE / REFINEMENT_SIDE)
        scores, poses = self._run_locator(self.pyramid.sample_view(window, VIEW_SIZE))
        x, y, side, rotation = poses[_CENTRAL_CELLS].mean(0).tolist()
        refined = window.compose(complex(x, y) / VIEW_SIZE - (0.5 + 0.5j), cmath.rect(side / VIEW_SIZE, rotation))
        return Detection(refined, float(scores[_CENTRAL_CELLS].mean()))

    def _is_partly_hidden(self, face: SimilarityTransform, min_visible_fraction: float) -> bool:
        view = self.pyramid.sample_view(face, 64)
        inner = tuple(slice(round(64 * (0.5 + low)), round(64 * (0.5 + high))) for low, high in INNER_FACE_BOX[::-1])
        has_hole = (view.hole & ~view.outside)[is_on_face(create_portrait_grid(64))].any()
        return bool(has_hole and np.mean(~(view.hole | view.outside)[inner]) >= min_visible_fraction)

    def _confirm_proposal(self, face: SimilarityTransform) -> Detection | None:
        if not self._is_partly_hidden(face.compose(0, 1.2), MIN_VISIBLE_FRACTION / 2):
            return None
        for _ in range(MAX_REFINEMENTS):
            previous, (face, confidence) = face, self._refine_detection(face)
            if confidence < MIN_PROPOSAL_CONFIDENCE:
                return None
            if previous.compute_distance(face) < TOLERANCE:
                break
        else:
            return None  # false positives rarely converge
        context = self.pyramid.sample_view(face.compose(0, 2), 32)
        is_large_hole = (context.hole & ~context.outside)[abs(create_portrait_grid(32)) > 0.28].mean() > 0.03
        if confidence < (MIN_LARGE_HOLE_CONFIDENCE if is_large_hole else MIN_CONFIDENCE):
            return None
        return Detection(face, confidence) if self._is_partly_hidden(face, MIN_VISIBLE_FRACTION) else None


def suppress_overlaps(detections: list[Detection]) -> list[Detection]:
    """Non-maximum suppression. Two adjacent people can also be detected as one large face."""
    kept = list[Detection]()
    for detection in sorted(detections, key=lambda detection: -detection.confidence):
        face = detection.transform
        if all(abs(face.center - other.center) > 0.33 * max(face.side, other.side) for other, _ in kept):
            kept.append(detection)
    return kept


def _is_duplicate(face: SimilarityTransform, other: SimilarityTransform) -> bool:
    return abs(other.from_image(face.center)) < 0.2 and 0.6 < face.side / other.side < 1.67
