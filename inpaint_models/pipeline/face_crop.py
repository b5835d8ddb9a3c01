"""Crops of the holes on faces, which the generator sees aligned as its training portraits were."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from ..faces import FaceDetector
from ..faces.alignment import (
    SimilarityTransform,
    create_grid,
    is_in_ellipse,
    is_on_face,
    normalize_landmarks,
    sample_image,
)
from ..faces.pyramid import ImagePyramid
from ..models.landmark_conditioning import MIRRORED, rasterize_landmarks, render_landmark_map
from ..utils.boxes import get_bounding_box, get_box_shape, to_relative_box
from ..utils.image_ops import dilate_mask, resize
from .crop import Crop
from .face_steps.background import estimate_background_chroma
from .face_steps.eyes import mirror_eye
from .generator import Generator, GeneratorPrediction
from .patchmatch import FACES
from .state import InpaintState

HEAD_ELLIPSE = 0.03j, 0.36, 0.47  # the center and radii of what the face model fills, relative to the portrait's side
MIN_OCCLUSION = 0.25  # of a face's area, from which the hole is taken to hide its hair and ears too
OUTLINE_MARGIN = 0.015  # of the portrait's side, for the error of the landmarks


class FaceCrop(Crop):
    """The bounding box of `face`. With `is_portrait` every hole in it is filled, and otherwise those on the head."""

    def __init__(
        self,
        state: InpaintState,
        generator: Generator,
        detector: FaceDetector,
        face: SimilarityTransform,
        is_portrait: bool,
        subjects: np.ndarray | None,
    ) -> None:
        super().__init__(state, generator, FACES)
        self.detector, self.is_portrait, self.size = detector, is_portrait, generator.model.config["sample_size"]
        self.box = face.get_bounding_box(state.holes.shape)
        self.subjects = None if subjects is None else subjects[self.box]
        self.crop_box = to_relative_box(self.box, self.box)
        self.tiles = [(self.box, self.crop_box)]
        self.face = replace(face, center=face.center - complex(self.box[1].start, self.box[0].start))
        self.pixel_count, self.generator_pixel_count = int(np.prod(get_box_shape(self.box))), self.size**2

    def extract(self) -> None:
        self.pixels, self.hole = self.state.pixels[self.box], self.state.holes[self.box].copy()
        self.window = _jitter_face(self.face, self.state.seed)
        pyramid = ImagePyramid(self.pixels, self.hole, self.state.has_alpha)
        self.view, landmarks = (
            pyramid.sample_view(self.window, self.size),
            self.detector.detect_landmarks(pyramid, self.window),
        )
        self.landmarks = landmarks[MIRRORED] if self.window.is_mirrored else landmarks
        self.view_landmarks = normalize_landmarks(self.window.to_view(landmarks, self.size), self.size)
        self.target_mask = self.hole if self.is_portrait else self._select_face_holes()

    def _select_face_holes(self) -> np.ndarray:
        """A hole that only touches the face is filled inside its outline. One that hides more, as far as the head."""
        outline = cv2.convexHull(np.stack([self.landmarks.real, self.landmarks.imag], 1).astype(np.int32))
        face = cv2.fillConvexPoly(np.zeros(self.hole.shape, np.uint8), outline, 1).view(bool)
        head_holes = _select_head_holes(self.hole, self.face)
        if np.count_nonzero(face & self.hole) > MIN_OCCLUSION * np.count_nonzero(face):
            return head_holes
        if self.subjects is not None:
            return head_holes & (face | self.subjects)
        return head_holes & dilate_mask(face, round(OUTLINE_MARGIN * self.face.side))

    def predict(self) -> GeneratorPrediction:
        state, size, window, view = self.state, self.size, self.window, self.view
        normalized, conditioner = self.view_landmarks, None
        if self.generator.model.config.get("sketch"):
            conditioner = partial(render_landmark_map, normalized, iris_variant=state.seed)
        chroma = np.zeros_like(view.pixels)
        if "background_chroma" in state.steps:
            face_mask = rasterize_landmarks(normalized, size, size).face[0].numpy()
            chroma = estimate_background_chroma(view.pixels, view.hole, face_mask)
        prediction = self.generator.predict((view.pixels - chroma).clip(0, 1), view.hole, conditioner)

        shape = tuple(max(1, round(length * size / self.face.side)) for length in self.hole.shape)
        points = window.to_view(create_grid(self.crop_box, shape), size)

        def warp_to_crop(image: np.ndarray) -> np.ndarray:
            return sample_image((resize(image, size, size) + chroma).clip(0, 1), points)

        stages = {name: warp_to_crop(stage) for name, stage in prediction.stages.items() if state.keep_stages}
        return GeneratorPrediction(warp_to_crop(prediction.image), stages, None)

    def postprocess(self) -> None:
        if "eye" in self.state.steps:
            colors = self.pixels[..., :-1] if self.state.has_alpha else self.pixels
            mirror_eye(colors, self.hole, self.target_mask, self.face, self.landmarks)


def _jitter_face(face: SimilarityTransform, seed: int) -> SimilarityTransform:
    """The generator is deterministic, so a nonzero `seed` shifts its input slightly, and an odd one mirrors it."""
    if not seed:
        return face
    x, y, zoom, rotation = np.random.default_rng(seed % 2**64).uniform(-1, 1, 4).tolist()
    return (face.mirror() if seed % 2 else face).compose(0.012 * complex(x, y), 1 + 0.04 * complex(zoom, rotation))


def _select_head_holes(holes: np.ndarray, face: SimilarityTransform) -> np.ndarray:
    """Return the connected components of `holes` within `HEAD_ELLIPSE` that touch the face."""
    points = face.from_image(create_grid((slice(0, holes.shape[0]), slice(0, holes.shape[1]))))
    head = holes & is_in_ellipse(points, *HEAD_ELLIPSE)
    count, labels = cv2.connectedComponents(head.view(np.uint8))
    return (np.bincount(labels[head & is_on_face(points)], minlength=count) > 0)[labels]


def plan_face_crops(
    state: InpaintState, generator: Generator, detector: FaceDetector, is_portrait: bool, subjects: np.ndarray | None
) -> list[Crop]:
    height, width = state.holes.shape
    if is_portrait:
        faces = [SimilarityTransform.from_square(width / 2, height / 2, max(height, width))]
    else:
        pyramid = ImagePyramid(state.pixels, state.holes, state.has_alpha)
        faces = detector.detect_faces(pyramid, get_bounding_box(state.holes))
    return [FaceCrop(state, generator, detector, face, is_portrait, subjects) for face in faces]
