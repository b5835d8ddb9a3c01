"""The pipeline component that finds partly hidden faces."""

from pathlib import Path

import numpy as np

from ..hub import released
from ..models.mesh import SIDE
from ..models.onnx_graph import NetworkBundle
from ..utils.boxes import Box
from .alignment import SimilarityTransform, get_alignment_keypoints
from .pyramid import ImagePyramid
from .search import FaceSearch

MAX_ALIGNMENTS, TOLERANCE = 3, 0.04  # alignment has converged when the transform changes by less


class FaceDetector(NetworkBundle):
    network_names = released.LOCATOR, released.MESH

    def __init__(self, directory: Path = released.DIRECTORY) -> None:
        super().__init__(directory)

    def detect_faces(self, pyramid: ImagePyramid, hole_box: Box) -> list[SimilarityTransform]:
        """Return the alignment of each face that the holes in `hole_box` partly hide."""
        search = FaceSearch(pyramid, self.get_network(released.LOCATOR))
        return [self._align_face(pyramid, face) for face, _ in search.find_faces(hole_box)]

    def detect_landmarks(self, pyramid: ImagePyramid, face: SimilarityTransform) -> np.ndarray:
        """Return the image coordinates of the landmarks of `face`, including the hidden ones."""
        view = pyramid.sample_view(face, SIDE)
        (landmarks,) = self.get_network(released.MESH)(pyramid.to_rgb(view.pixels), view.hole)
        return face.to_image((landmarks - 0.5).view(np.complex64)[:, 0])

    def _align_face(self, pyramid: ImagePyramid, face: SimilarityTransform) -> SimilarityTransform:
        for _ in range(MAX_ALIGNMENTS):
            keypoints = get_alignment_keypoints(self.detect_landmarks(pyramid, face))
            previous, face = face, SimilarityTransform.from_keypoints(keypoints)
            if previous.compute_distance(face) < TOLERANCE:
                break
        return face
