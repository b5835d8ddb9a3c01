"""Batches of augmented crops and masks."""

import itertools
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.crops import crop_center_square
from .augment import augment_images
from .dataset import ImageDataset
from .mask_sampler import MaskSampler
from .settings import AugmentationSettings

Batch = tuple[Tensor, ...]  # images, masks, and the conditioning of a model that takes one
PREFETCH_COUNT = 4


def _stack_on_device(crops: list[Tensor], device: torch.device) -> Tensor:
    """Stack `crops` with one copy for each run on the same device. While the cache overflows, devices are mixed."""
    runs = (torch.stack(list(run)) for _, run in itertools.groupby(crops, lambda crop: crop.device))
    return torch.cat([run.to(device, non_blocking=True) for run in runs])


def _resize_crops(crops: Tensor, size: int) -> Tensor:
    """Convert N,H,W,3 uint8 `crops` to N,3,`size`,`size` in [0, 1]."""
    images = crops.permute(0, 3, 1, 2)
    if images.device.type != "cpu":  # only the CPU resizes uint8, which is much faster there than float
        images = images.float()
    return F.interpolate(images, (size, size), mode="bilinear", antialias=True) / 255


def create_validation_batch(dataset: ImageDataset, mask_sampler: MaskSampler) -> Batch:
    """Return center crops of the validation images, with the same masks in every run."""
    crops = torch.from_numpy(np.stack([crop_center_square(image.numpy()) for image in dataset.validation_images]))
    size = dataset.settings.size
    return _resize_crops(crops, size), mask_sampler.sample_masks(np.random.default_rng(0), len(crops), size).float()


class BatchLoader:
    """A context manager that prefetches batches in a thread.

    `DataLoader` workers could not share the image cache on the GPU, or change the batch shape between stages
    without losing it, and they exit on the signals after which the trainer finishes its step.
    """

    def __init__(
        self,
        dataset: ImageDataset,
        mask_sampler: MaskSampler,
        settings: AugmentationSettings,
        device: torch.device,
        seed: int = 0,
        start_step: int = 0,
    ) -> None:
        self.dataset, self.mask_sampler, self.settings, self.device = dataset, mask_sampler, settings, device
        # On MPS a second thread crashes, and a non-blocking copy from a temporary tensor may be corrupt.
        self.worker_device = torch.device("cpu") if device.type == "mps" else device
        self.images = dataset.iterate_epochs(seed + start_step, self.worker_device)
        self.rng = np.random.default_rng([seed, dataset.rank, start_step])
        self.executor = ThreadPoolExecutor(1)
        self.pending: deque[Future[tuple[list[Tensor], Batch]]] = deque()
        self.pending_shape = (0, 0)
        self.returned_images: list[Tensor] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.executor.shutdown(cancel_futures=True)
        self.images.close()

    def get_batch(self, batch_size: int, size: int) -> Batch:
        if (batch_size, size) != self.pending_shape:  # a new stage: reuse the images of the discarded batches
            images = [image for future in self.pending for image in future.result()[0]]
            self.returned_images, self.pending_shape = images + self.returned_images, (batch_size, size)
            self.pending.clear()
        while len(self.pending) < PREFETCH_COUNT:
            self.pending.append(self.executor.submit(self._create_batch, batch_size, size))
        return tuple(tensor.to(self.device) for tensor in self.pending.popleft().result()[1])

    def _create_batch(self, batch_size: int, size: int) -> tuple[list[Tensor], Batch]:
        """Return the source images, and the batch that is made from them."""
        settings, rng, device = self.settings, self.rng, self.worker_device
        size = int(rng.choice(settings.sizes)) if settings.sizes else size
        sources = [self.returned_images.pop() if self.returned_images else next(self.images) for _ in range(batch_size)]
        load_size = min(sources[0].shape[:2])
        crop_size = max(min(size, load_size), round(load_size * rng.uniform(min(settings.min_crop, 1), 1)))
        crops = []
        for source in sources:
            top, left = (rng.integers(length - crop_size + 1) for length in source.shape[:2])
            crops.append(source[top : top + crop_size, left : left + crop_size])
        images = augment_images(_resize_crops(_stack_on_device(crops, device), size), settings, rng)
        masks = self.mask_sampler.sample_masks(rng, -(-batch_size // settings.hole_reuse), size)
        masks = masks.to(device, non_blocking=True).repeat(settings.hole_reuse, 1, 1, 1)[:batch_size].float()
        return sources, (images.contiguous(memory_format=torch.channels_last), masks)
