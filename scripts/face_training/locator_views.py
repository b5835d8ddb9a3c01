"""Synthesizes the locator's training views: a background and two composited layers, with masks and known poses.

Each layer shows a face or a negative. Both get the same outlines, lighting and masks, so that only the content
distinguishes them. A pose is x, y, side and rotation. Synthesis runs on the device without synchronizing with it.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from inpaint_models.models.locator import INNER_FACE_BOX, PORTRAIT_SIDES, REFINEMENT_SIDE, VIEW_SIZE
from inpaint_models.training.labeled_faces import IMAGE_SIZE

from .degradations import relight_images, simulate_camera
from .locator_data import FACE, HARD_NEGATIVE, LabeledImages
from .mipmaps import LEVEL_COUNT, Mipmaps

# The probabilities of a layer's subject: a portrait, a face in a scene, a hard negative, a random crop of a scene,
# or a detail of a portrait.
_BACKGROUND_SUBJECTS, _OVERLAY_SUBJECTS = (0.12, 0.17, 0.12, 0.48, 0.11), (0.52, 0.06, 0.06, 0.28, 0.08)
# x, y and two radii of holes over each eye, both eyes, the nose, the mouth, the lower face, each half and the forehead.
_FACE_PARTS = (
    (96, 120, 25, 17), (160, 120, 25, 17), (96, 120, 25, 17), (160, 120, 25, 17), (128, 120, 66, 22),
    (128, 120, 66, 22), (128, 150, 26, 28), (128, 189, 40, 22), (128, 189, 40, 22), (128, 195, 62, 45),
    (80, 150, 40, 70), (176, 150, 40, 70), (128, 70, 80, 40),
)  # fmt: skip


class ViewBatch(NamedTuple):
    image: Tensor  # N,3,VIEW_SIZE,VIEW_SIZE
    mask: Tensor  # N,1,VIEW_SIZE,VIEW_SIZE
    labels: Tensor  # N,K,5: a pose in the view's pixels, and a class
    visibility: Tensor  # N,K: the visible fraction of each inner face


def _rotate_points(points: Tensor, angle: Tensor) -> Tensor:
    x, y, cos, sin = points[..., 0], points[..., 1], angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], -1)


def _to_local(pose: Tensor, points: Tensor) -> Tensor:
    """Convert N,P,2 `points` to the coordinates of each of N poses, whose square is from -0.5 to 0.5."""
    return _rotate_points(points - pose[:, None, :2], -pose[:, 3:4]) / pose[:, None, 2:3]


def _from_local(pose: Tensor, points: Tensor) -> Tensor:
    return _rotate_points(points * pose[:, None, 2:3], pose[:, 3:4]) + pose[:, None, :2]


def _list_subjects(images: LabeledImages) -> list[Tensor]:
    """Return rows of a pose and an image index for each of the five kinds of subject. An empty kind gets a fallback."""
    index = torch.arange(len(images.labels)).view(-1, 1, 1).expand(-1, images.labels.shape[1], 1)
    rows = torch.cat([images.labels[..., :4], index], -1)
    portraits, scenes = rows[: images.portrait_count, 0], rows[images.portrait_count :]
    is_usable, classes = (scenes[..., 0] > 0) & (scenes[..., 2] > 0.14), images.labels[images.portrait_count :, :, 4]
    faces, negatives = (scenes[is_usable & (classes == label_class)] for label_class in (FACE, HARD_NEGATIVE))
    faces, negatives = faces if len(faces) else portraits, negatives if len(negatives) else scenes[:, 0]
    return [portraits, faces, negatives, scenes[:, 0], portraits]


class ViewSynthesizer:
    """Creates batches of `count` views. The first dimension of every random tensor is `count`."""

    def __init__(self, images: LabeledImages, mask_pool: Tensor, count: int, device: torch.device) -> None:
        self.count, self.device = count, device
        self.subjects = [rows.to(device) for rows in _list_subjects(images)]
        self.mipmaps = Mipmaps(images.pixels.to(device))
        self.labels, self.mask_pool = images.labels.to(device), mask_pool.to(device)
        coordinates = torch.arange(VIEW_SIZE, device=device) + 0.5
        self.grid = torch.cartesian_prod(coordinates, coordinates).flip(1)[None]
        self.inner_face_grid = torch.cartesian_prod(
            *(torch.linspace(*span, 7, device=device) for span in INNER_FACE_BOX)
        )[None]
        self.face_parts = ((torch.tensor(_FACE_PARTS) - torch.tensor([128, 128, 0, 0])) / 256).to(device)

    def _uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self.count, *shape, device=self.device).uniform_(low, high)

    def _log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self._uniform(math.log(low), math.log(high), *shape).exp()

    def _normal(self, std: float, *shape: int) -> Tensor:
        return std * torch.randn(self.count, *shape, device=self.device)

    def _bernoulli(self, probability: float | Tensor) -> Tensor:
        return self._uniform(0, 1, 1) < probability

    def _sample_rows(self, rows: Tensor) -> Tensor:
        return rows[torch.randint(len(rows), (self.count,), device=self.device)]

    def _sample_pose(self, max_side: float, close_up_probability: float) -> Tensor:
        """Return a pose in the view. A close-up is near the pose at which the detector refines a detection."""
        angle = torch.where(self._bernoulli(0.2), self._uniform(-0.9, 0.9, 1), self._normal(0.2, 1))
        pose = torch.cat(
            [self._uniform(16, VIEW_SIZE - 16, 2), self._log_uniform(PORTRAIT_SIDES[0], max_side, 1), angle], 1
        )
        close_up = [
            VIEW_SIZE / 2 + self._normal(5, 2),
            REFINEMENT_SIDE * self._normal(0.13, 1).exp(),
            self._normal(0.12, 1),
        ]
        return torch.where(self._bernoulli(close_up_probability), torch.cat(close_up, 1), pose)

    def _sample_subject(self, probabilities: tuple[float, ...], target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each layer's image index, the pose in that image that maps to `target`, and whether it is a face."""
        sample, row = self._uniform(0, 1, 1), self._sample_rows(self.subjects[0])
        for kind in range(1, len(probabilities)):
            row = torch.where(sample > sum(probabilities[:kind]), self._sample_rows(self.subjects[kind]), row)
        is_detail = sample > sum(probabilities[:4])
        scale = torch.where(is_detail, self._log_uniform(0.2, 0.9, 1), self._log_uniform(0.5, 2.4, 1))
        random_pose = F.pad(torch.cat([self._uniform(0.15, 0.85, 2), target[:, 2:3] * scale / IMAGE_SIZE], 1), (0, 1))
        source = torch.where((sample > sum(probabilities[:3])) | (row[:, :1] < 0), random_pose, row[:, :4])
        return row[:, 4].long(), source, sample <= sum(probabilities[:2])

    def _sample_outline(self, points: Tensor, center: Tensor, radii: Tensor, roughness: float) -> Tensor:
        """Return the N,P normalized distances of `points`, which are 1 on a noisy superellipse."""
        power = torch.where(self._bernoulli(0.3), self._uniform(3, 10, 1), 2)
        distance = (((points - center[:, None]) / radii[:, None]).abs().clamp(max=20) ** power[..., None]).sum(-1)
        noise = F.interpolate(self._normal(1, 1, 9, 9), VIEW_SIZE, mode="bilinear").flatten(1)
        return distance ** (1 / power) * (noise * self._uniform(0, roughness, 1)).exp()

    def _render_layer(self, probabilities: tuple[float, ...], target: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the pixels, their signed distances to the source's border, the labels, and whether it is a face."""
        index, source, is_face = self._sample_subject(probabilities, target)
        mirror = F.pad(1 - 2.0 * self._bernoulli(0.5), (0, 1), value=1)[:, None]
        stretch = F.pad(self._normal(0.04, 1), (0, 1)).exp()[:, None]
        points = _from_local(source, _to_local(target, self.grid) * mirror * stretch)
        level = (IMAGE_SIZE * source[:, 2:3] / target[:, 2:3]).log2() + self._uniform(0, 0.9, 1)
        pixels = self.mipmaps.sample_bilinear(index[:, None], points, level.clamp(0, LEVEL_COUNT - 1).long())
        pixels = pixels.mT.reshape(-1, 3, VIEW_SIZE, VIEW_SIZE).contiguous()
        source_labels = self.labels[index]
        centers = _from_local(target, _to_local(source, source_labels[..., :2]) * mirror / stretch)
        sides = source_labels[..., 2] * target[:, 2:3] / source[:, 2:3]
        angles = target[:, 3:] + mirror[..., 0] * (source_labels[..., 3] - source[:, 3:])
        labels = torch.cat([centers, torch.stack([sides, angles, source_labels[..., 4]], -1)], -1)
        return relight_images(pixels), 0.5 - (points - 0.5).abs().amax(-1), labels, is_face

    def _sample_mask(self, pose: Tensor) -> Tensor:
        """Return N,P booleans: a mask from the pool, and holes over face parts or the whole head at `pose`."""
        points, pool_mask = _to_local(pose, self.grid), self._sample_rows(self.mask_pool).float()
        grid = 2 * _to_local(self._sample_pose(3 * VIEW_SIZE, 0.3), self.grid).view(-1, VIEW_SIZE, VIEW_SIZE, 2)
        mask = (F.grid_sample(pool_mask, grid, align_corners=False).flatten(1) > 0.5) & self._bernoulli(0.4)
        for probability in (0.6, 0.15):
            part = self._sample_rows(self.face_parts)
            radii = part[:, 2:] * self._log_uniform(0.45, 1.8, 1) * self._normal(0.15, 2).exp()
            distance = self._sample_outline(points, part[:, :2] + self._normal(0.025, 2), radii, 0.2)
            mask |= (distance < 1) & self._bernoulli(probability)
        head = self._sample_outline(points, self._normal(0.04, 2), self._uniform(0.3, 0.62, 2), 0.15) < 1
        return mask | (head & self._bernoulli(0.1))

    def create_batch(self) -> ViewBatch:
        mask_pose = self._sample_pose(PORTRAIT_SIDES[1], 0.4)
        image, background_distance, labels, is_face = self._render_layer(_BACKGROUND_SUBJECTS, mask_pose)
        layer_labels, layer_weights = [labels], [torch.ones_like(background_distance)]
        for probability, max_side, close_up_probability in ((0.7, PORTRAIT_SIDES[1], 0.4), (0.25, 90, 0)):
            target = self._sample_pose(max_side, close_up_probability)
            pixels, border_distance, labels, _ = self._render_layer(_OVERLAY_SUBJECTS, target)
            is_present = self._bernoulli(probability * (1 - 0.85 * is_face))
            radii = torch.cat([self._uniform(0.3, 0.62, 1), self._uniform(0.42, 0.65, 1)], 1)
            distance = self._sample_outline(_to_local(target, self.grid), self._normal(0.02, 2), radii, 0.12)
            alpha = torch.minimum(1 - distance, 2 * border_distance) / self._log_uniform(0.02, 0.25, 1)
            alpha = alpha.clamp(0, 1) * is_present
            image = torch.lerp(image, pixels, alpha.view(-1, 1, VIEW_SIZE, VIEW_SIZE))
            layer_labels.append(labels)
            layer_weights = [*(weight * (1 - alpha) for weight in layer_weights), alpha]
            if close_up_probability:
                mask_pose = torch.where(is_present, target, mask_pose)

        mask = self._sample_mask(mask_pose) | (background_distance < 0)  # the detector also masks outside the image
        visibility = []
        for labels, weight in zip(layer_labels, layer_weights):
            points = _from_local(labels.flatten(0, 1), self.inner_face_grid).view(self.count, labels.shape[1], -1, 2)
            visible = (weight * ~mask).view(-1, 1, VIEW_SIZE, VIEW_SIZE)
            visibility.append(F.grid_sample(visible, 2 * points / VIEW_SIZE - 1, align_corners=False)[:, 0].mean(-1))
        mask = mask.view(-1, 1, VIEW_SIZE, VIEW_SIZE).float()
        return ViewBatch(simulate_camera(image), mask, torch.cat(layer_labels, 1), torch.cat(visibility, 1))
