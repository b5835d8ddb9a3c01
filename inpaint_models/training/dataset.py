"""The decoded training and validation images of one process."""

import hashlib
import itertools
import logging
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from datasets.distributed import split_dataset_by_node
from torch import Tensor

from ..data.sources import File, iterate_files, open_stream
from ..errors import InputError
from ..image_io import load_rgb
from ..messages import Message
from ..utils.image_ops import resize
from ..utils.prefetch import prefetch_map
from .settings import DatasetSettings

logger = logging.getLogger(__name__)
HELD_OUT = slice(9, None, 10)  # the validation images among the first files, if there is no `validation_split`
MIN_SHARDS_PER_PROCESS = 4


def _get_file_id(file: File) -> str:
    return str(file) if isinstance(file, Path) else hashlib.sha256(file.getbuffer()).hexdigest()


class ImageDataset:
    """The images of process `rank`, as H,W,3 uint8 tensors whose shorter side is `load_size`."""

    def __init__(self, settings: DatasetSettings, rank: int = 0, process_count: int = 1) -> None:
        if settings.data is None:
            raise InputError(Message("training_needs_data", "the setting data is required"))
        self.settings, self.source, self.rank, self.process_count = settings, settings.data, rank, process_count
        self.stream = open_stream(self.source, settings.split)
        self.skipped_ids: set[str] = set()
        self.held_out_ids: set[str] = set()

        count, split = settings.validation_photos, settings.validation_split
        with closing(iterate_files(open_stream(self.source, split) if split else self.stream)) as files:
            first_files = list(itertools.islice(files, count if split else HELD_OUT.step * count))
        self.validation_images = [] if split else list(self._decode_files(first_files[HELD_OUT]))
        if self.validation_images:
            self.held_out_ids = set(map(_get_file_id, first_files[HELD_OUT]))
            return
        self.validation_images = list(self._decode_files(first_files[:count]))
        if not self.validation_images:
            raise InputError(f"none of the first {len(first_files[:count])} files of {self.source} is a readable image")
        if not split:
            logger.warning("Too few photos to hold any out: validation uses training photos.")

    def _decode_file(self, file: File) -> Tensor | None:
        load_size = self.settings.load_size or self.settings.size
        try:
            image = load_rgb(file, load_size)
        except InputError as error:
            if _get_file_id(file) not in self.skipped_ids:
                logger.warning("Skipping a photo: %s", error)
            self.skipped_ids.add(_get_file_id(file))
            return None
        scale = load_size / min(image.shape[:2])
        return torch.tensor(resize(image, round(image.shape[0] * scale), round(image.shape[1] * scale), cubic=True))

    def _decode_files(self, files: Iterable[File]) -> Iterator[Tensor]:
        thread_count = min(8, os.cpu_count() or 1)
        return (image for image in prefetch_map(self._decode_file, files, thread_count) if image is not None)

    def iterate_epoch(self, seed: int) -> Iterator[Tensor]:
        """Yield each training image of this process once, shuffled by `seed`."""
        # With "auto" and an uneven split every process reads all shards. With few shards that is better balanced.
        strategy = "shards" if self.stream.num_shards >= MIN_SHARDS_PER_PROCESS * self.process_count else "auto"
        stream = split_dataset_by_node(self.stream, self.rank, self.process_count, strategy)
        with closing(iterate_files(stream.shuffle(seed=seed, buffer_size=1000))) as files:
            yield from self._decode_files(file for file in files if _get_file_id(file) not in self.held_out_ids)

    def iterate_epochs(self, first_seed: int, cache_device: torch.device) -> Generator[Tensor, None, None]:
        """Yield images endlessly. If an epoch fits in `cache_gb`, it is kept on `cache_device` and read only once."""
        cache: list[Tensor] | None = []
        free_bytes = self.settings.cache_gb * 2**30
        for seed in itertools.count(first_seed):
            if cache:
                yield from (cache[index] for index in np.random.default_rng(seed).permutation(len(cache)))
                continue
            image = None
            for image in self.iterate_epoch(seed):
                free_bytes -= image.numel()
                if cache is not None and free_bytes >= 0:
                    cache.append(image := image.to(cache_device, non_blocking=True))
                else:
                    cache = None
                yield image
            if image is None:
                raise InputError(f"process {self.rank} of {self.process_count} has no readable photo to train on")
