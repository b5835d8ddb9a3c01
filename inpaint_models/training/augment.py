"""Random augmentation of a batch of square N,3,S,S images in [0, 1], on their device."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .collage import create_collages, to_device_tensor
from .settings import AugmentationSettings

POSE_JITTER_SKIP_PROBABILITY = 0.3
SHADOW_JITTER_PROBABILITY = 0.35


def _jitter_pose(images: Tensor, std: float, rng: np.random.Generator) -> Tensor:
    """Apply a random similarity transform, which simulates an error of face alignment."""
    count = len(images)
    angle, log_scale, x, y = rng.normal(0, std, (4, count)) * (rng.random(count) > POSE_JITTER_SKIP_PROBABILITY)
    cos, sin = np.exp(log_scale) * np.cos(angle), np.exp(log_scale) * np.sin(angle)
    transforms = np.stack([cos, -sin, x / 2, sin, cos, y / 2], 1).reshape(count, 2, 3)
    grid = F.affine_grid(to_device_tensor(transforms, images), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)


def _degrade_images(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Downsample by a factor of up to 6, add noise, and upsample again."""
    count, _, size, _ = images.shape
    small = F.interpolate(images, max(1, round(size / 6 ** rng.random())), mode="bilinear", antialias=True)
    noise = to_device_tensor(rng.standard_normal((1, 1, *small.shape[2:])), images)
    small = small + noise * to_device_tensor(rng.uniform(-0.02, 0.02, (count, 1, 1, 1)), images)
    return F.interpolate(small, size, mode="bicubic")


def _tint_shadows(images: Tensor, std: float, rng: np.random.Generator) -> Tensor:
    """Add a tint that is strongest at a brightness of 1/3, as film or mixed lighting does."""
    count, gray = len(images), images.mean(1, keepdim=True)
    tint = rng.normal(0, std, (count, 3, 1, 1)) * (rng.random((count, 1, 1, 1)) < SHADOW_JITTER_PROBABILITY)
    return images + to_device_tensor(tint, images) * (27 / 4 * gray * (1 - gray) ** 2)


def augment_images(images: Tensor, settings: AugmentationSettings, rng: np.random.Generator) -> Tensor:
    count = len(images)
    per_image = (count, 1, 1, 1)
    if settings.flip:
        images = torch.where(to_device_tensor(rng.random(per_image), images) < 0.5, images.flip(3), images)
    if settings.pose_jitter:
        images = _jitter_pose(images, settings.pose_jitter, rng)
    if degraded_count := min(count, round(settings.degraded * count)):
        images[:degraded_count] = _degrade_images(images[:degraded_count], rng)
    if settings.saturation_jitter:
        saturation = to_device_tensor(rng.normal(1, settings.saturation_jitter, per_image).clip(0), images)
        images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
    if settings.shadow_jitter:
        images = _tint_shadows(images, settings.shadow_jitter, rng)
    images = images.clamp(0, 1)
    if settings.colour_jitter:
        log_gamma = rng.standard_normal(per_image) + 0.4 * rng.standard_normal((count, 3, 1, 1))
        images = images ** to_device_tensor(np.exp(settings.colour_jitter * log_gamma), images)
    if collage_count := min(count, round(settings.collage * count)):  # the last images: `vgg_images` takes the first
        images[-collage_count:] = create_collages(images[-collage_count:], rng)
    return images
