"""Faces with landmark labels, and randomly posed portraits of them. Points are complex numbers, x + iy."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.crops import crop_center_square
from ..data.sources import iterate_files, open_stream
from ..errors import InputError
from ..faces.alignment import SimilarityTransform, get_alignment_keypoints
from ..image_io import load_rgb
from ..models.landmark_conditioning import LANDMARKS, MIRRORED, get_landmark_indices
from ..utils.prefetch import prefetch_map

IMAGE_SIZE = 256
MIN_PORTRAIT_SIDE = 0.2  # as a fraction of the image's side. The labels of a smaller face are too inexact


class LabeledFaces(NamedTuple):
    images: list[Tensor]  # H,W,3 uint8
    poses: Tensor  # N,2: the portrait's center and top edge, as fractions of the image's side
    landmarks: Tensor  # N,len(LANDMARKS), in the portrait's coordinates


def load_center_crops(source: str) -> list[np.ndarray]:
    """Return the center square of every image of `source` at `IMAGE_SIZE`, which is what the labels refer to."""
    files = iterate_files(open_stream(source, "train"))
    return list(prefetch_map(lambda file: crop_center_square(load_rgb(file), IMAGE_SIZE), files, 4))


def _read_labels(path: Path) -> list[list[np.ndarray]]:
    """Return the landmarks of each face of each image."""
    try:
        labels = json.loads(path.read_bytes())
        return [[np.array(mesh)[list(LANDMARKS)] @ (1, 1j) for mesh in meshes] for meshes in labels]
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"{path} is not a file of meshes from scripts/label_faces.py: {error}") from error


def load_labeled_faces(
    sources: list[str], label_paths: list[Path], is_held_out: Callable[[int], bool]
) -> tuple[LabeledFaces, LabeledFaces]:
    """Return the training faces, and the faces of the images for whose index `is_held_out` is true."""
    splits: tuple[list[tuple[Tensor, list[complex], np.ndarray]], ...] = [], []
    for source, path in zip(sources, label_paths, strict=True):
        labels, images = _read_labels(path), load_center_crops(source)
        if len(labels) != len(images):
            raise InputError(f"{path} labels {len(labels)} photos, but {source} has {len(images)}")
        for index, (image, meshes) in enumerate(zip(images, labels)):
            for points in meshes:
                if (
                    pose := SimilarityTransform.from_keypoints(get_alignment_keypoints(points))
                ).side > MIN_PORTRAIT_SIDE:
                    face = torch.tensor(image), [pose.center, pose.scale], pose.from_image(points)
                    splits[is_held_out(index)].append(face)
    if not all(splits):
        raise InputError("too few faces are labeled for a training and a validation split")
    training_faces, validation_faces = (
        LabeledFaces(list(images), *(torch.tensor(np.array(rows), dtype=torch.cfloat) for rows in (poses, landmarks)))
        for images, poses, landmarks in (zip(*split) for split in splits)
    )
    return training_faces, validation_faces


def _compute_head_depth(points: Tensor) -> Tensor:
    """Return the depth of a generic head, positive towards the camera, and near 0 at the eyes and the mouth."""
    x, y = points.real, points.imag
    skull = (-(((x / 0.3) ** 2 + ((y - 0.05) / 0.55) ** 2) ** 1.5)).exp()
    nose = (-((x / 0.06) ** 2) - ((y - 0.1) / 0.08) ** 2).clamp(min=-20).exp()
    return 0.3 * (skull - 0.92) + 0.09 * nose


def _undo_yaw(points: Tensor, yaw: Tensor) -> Tensor:
    """Map `points` of a head that is rotated by `yaw` radians to the unrotated head."""
    return points + points.real * (1 / yaw.cos() - 1) - yaw.tan() * _compute_head_depth(points)


def sample_portraits(
    faces: LabeledFaces, count: int, size: int, jitter_std: float, yaw_probability: float
) -> tuple[Tensor, Tensor]:
    """Return `count` portraits with an alignment error of about `jitter_std`, and their landmarks in [0, 1].

    Non-frontal faces are rare, so they are oversampled, and a synthetic yaw is added with `yaw_probability`.
    """

    def sample_bernoulli(probability: float) -> Tensor:
        return torch.rand(count, 1) < probability

    def sample_jitter() -> Tensor:
        return jitter_std * (0.5 + sample_bernoulli(0.4)) * torch.randn(count, 1, dtype=torch.cfloat)

    asymmetry = faces.landmarks[:, get_landmark_indices("face")].real.mean(1).abs()
    face_indices = torch.multinomial(0.04 + asymmetry, count, replacement=True)
    (center, edge), landmarks = faces.poses[face_indices, :, None].unbind(1), faces.landmarks[face_indices]
    is_mirrored = sample_bernoulli(0.5)
    yaw = (torch.rand(count, 1) - 0.5) * 0.9 * sample_bernoulli(yaw_probability)
    shift, scale = 0.44 * sample_jitter(), sample_jitter().exp()

    coordinates = torch.linspace(-0.5, 0.5, size // 4 + 1) * (1 - 1 / size)  # a coarse grid, for speed
    points = _undo_yaw(shift + scale * (coordinates + 1j * coordinates[:, None]).flatten(), yaw)
    points = 2 * (center + edge * torch.where(is_mirrored, -points.conj(), points)) - (1 + 1j)
    grid = torch.view_as_real(points).mT.unflatten(2, (len(coordinates), -1))
    grid = F.interpolate(grid, size, mode="bilinear", align_corners=True).permute(0, 2, 3, 1)
    images = torch.stack([faces.images[index] for index in face_indices.tolist()]).permute(0, 3, 1, 2) / 255
    portraits = F.grid_sample(images, grid, "bicubic", "reflection", align_corners=False).clamp(0, 1)

    unrotated = landmarks = torch.where(is_mirrored, -landmarks[:, MIRRORED].conj(), landmarks)
    for _ in range(12):  # invert `_undo_yaw` by fixed-point iteration
        landmarks = landmarks + 0.7 * (unrotated - _undo_yaw(landmarks, yaw))
    return portraits, torch.view_as_real((landmarks - shift) / scale) + 0.5
