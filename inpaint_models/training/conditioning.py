"""Batch sources that add a model's conditioning: the output of its prior, or a landmark map."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..models import InpaintModel, MAEPrior
from ..models.landmark_conditioning import render_landmark_map
from ..models.ops import gaussian_blur
from .augment import augment_images
from .batches import Batch, BatchLoader
from .dataset import HELD_OUT
from .labeled_faces import load_labeled_faces, sample_portraits
from .losses import crop_at_holes
from .settings import ConditioningSettings

PRIOR_CACHE_CAPACITY = 2048  # examples
YAW_PROBABILITY = 0.15  # that a labeled face gets an additional yaw


class BatchSource(Protocol):
    def get_batch(self, batch_size: int, size: int) -> Batch: ...


def generate_distractor_blobs(image: Tensor, mask: Tensor) -> Tensor:
    """Return, for each image, the residual of a soft blob in the interior of the hole, colored from another image.

    The prior predicts an object where the context suggests one, such as a bird on a branch. In training photos that
    is often right, but the user has asked to remove it, so the generator must learn to ignore such predictions.
    """
    small_mask = F.avg_pool2d(mask, 4)
    interior = (2.5 * gaussian_blur(small_mask, 13, 3, "replicate") - 1.5).clamp_min(0)
    noise = F.interpolate(torch.rand(len(image), 1, 5, 5, device=mask.device), small_mask.shape[2:], mode="bicubic")
    opacity = F.interpolate(interior * noise.clamp_min(0), mask.shape[2:], mode="bilinear") * mask
    return opacity * (image.roll(1, 0)[:, :, :1, :1] - image.mean((2, 3), keepdim=True))


class PriorBatches:
    """Adds the output of `prior`, which costs several times as much as a training step of the generator.

    So recent examples are cached, and each is used `prior_reuse` times on average, with a new flip, gain and crop.
    """

    def __init__(self, loader: BatchLoader, settings: ConditioningSettings, prior: MAEPrior) -> None:
        self.loader, self.settings, self.prior = loader, settings, prior
        self.cache: list[Tensor] = []  # 7,H,W: image, mask and conditioning
        self.batch_count = 0

    def get_batch(self, batch_size: int, size: int) -> Batch:
        compute = self._sample_cache if self.settings.prior_reuse > 1 else self._run_prior
        image, mask, conditioning = compute(batch_size, size)
        distractor_sample, dropout_sample = torch.rand(2, len(image), 1, 1, 1, device=image.device)
        has_distractor = (distractor_sample < self.settings.ghosts) & conditioning.any((1, 2, 3), keepdim=True)
        conditioning = conditioning + generate_distractor_blobs(image, mask) * has_distractor
        return image, mask, conditioning * (dropout_sample >= self.settings.prior_dropout)

    def _run_prior(self, batch_size: int, size: int) -> Batch:
        image, mask = self.loader.get_batch(batch_size, size)
        return image, mask, self.prior(image, mask)

    def _sample_cache(self, batch_size: int, size: int) -> Batch:
        reuse, augmentation = self.settings.prior_reuse, self.loader.settings
        # The first `reuse` batches all add examples, because the generator would overfit a very small cache.
        if self.batch_count < reuse or self.batch_count % reuse == 0:
            self.cache += torch.cat(self._run_prior(batch_size, self.loader.dataset.settings.size), 1).half().unbind()
            del self.cache[:-PRIOR_CACHE_CAPACITY]
        self.batch_count += 1
        examples = (self.cache[index] for index in torch.randperm(len(self.cache))[:batch_size].tolist())
        batch = torch.stack([x.flip(2) if augmentation.flip and torch.rand(()) < 0.5 else x for x in examples]).float()
        image, mask, conditioning = crop_at_holes(batch, batch[:, 3:4], size).split((3, 1, 3), 1)
        gain = torch.exp(-augmentation.colour_jitter * torch.rand(len(image), 3, 1, 1, device=image.device))
        return image * gain, mask, conditioning * gain


@dataclass
class MeshLandmarkBatches:
    """Adds the landmark map of the unmasked face. Inexact landmarks of a masked one would train blurry output."""

    loader: BatchSource
    model: Any

    def get_batch(self, batch_size: int, size: int) -> Batch:
        image, mask = self.loader.get_batch(batch_size, size)
        return image, mask, self.model.render_landmarks(image, torch.zeros_like(mask))


class LabeledLandmarkBatches:
    """Samples the faces of `labels_path`, whose landmarks are more exact than those of the model's mesh."""

    def __init__(self, loader: BatchLoader, labels_path: Path) -> None:
        self.loader, dataset = loader, loader.dataset
        held_out_indices = range(HELD_OUT.step * dataset.settings.validation_photos)[HELD_OUT]
        self.faces, _ = load_labeled_faces([dataset.source], [labels_path], held_out_indices.__contains__)
        self.augmentation = loader.settings.model_copy(update={"flip": False, "pose_jitter": 0, "collage": 0})

    def get_batch(self, batch_size: int, size: int) -> Batch:
        loader = self.loader
        image, landmarks = sample_portraits(self.faces, batch_size, size, loader.settings.pose_jitter, YAW_PROBABILITY)
        image = augment_images(image.to(loader.worker_device), self.augmentation, loader.rng).to(loader.device)
        mask = loader.mask_sampler.sample_masks(loader.rng, batch_size, size).to(loader.device).float()
        return image, mask, render_landmark_map(landmarks.to(loader.device), image, torch.zeros_like(mask))


def add_conditioning(
    loader: BatchLoader, settings: ConditioningSettings, model: InpaintModel, prior: MAEPrior | None
) -> BatchSource:
    """Return the source of the batches that `model` takes. This loads `prior`."""
    if not model.config.get("sketch"):
        if settings.landmarks:
            raise InputError("the setting `landmarks` is for a model with `sketch`")
        return PriorBatches(loader, settings, prior.load()) if prior else loader
    if settings.landmarks:
        return LabeledLandmarkBatches(loader, Path(settings.landmarks))
    return MeshLandmarkBatches(loader, model)
