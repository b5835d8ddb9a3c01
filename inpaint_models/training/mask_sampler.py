"""Random training masks, from the generated kinds and the user's own masks."""

import itertools
from contextlib import closing

import cv2
import numpy as np
import torch
from torch import Tensor

from ..data import masks
from ..data.sources import iterate_files, open_stream
from ..errors import InputError
from ..image_io import read_mask, resize_mask
from ..messages import Message
from ..utils.boxes import get_bounding_box
from .settings import MaskSettings

MAX_USER_MASKS = 4096


def _downsample_mask(mask: np.ndarray, max_side: int) -> np.ndarray:
    scale = min(1.0, max_side / max(mask.shape))
    size = max(1, round(mask.shape[1] * scale)), max(1, round(mask.shape[0] * scale))
    return cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0


class MaskSampler:
    """Samples the kinds of `settings.masks` by their weights. User masks are stored at no more than `max_side`."""

    def __init__(self, settings: MaskSettings, max_side: int) -> None:
        weights = {kind: weight for kind, weight in settings.masks.items() if weight}
        if settings.mask_data:
            with closing(iterate_files(open_stream(settings.mask_data, "train"))) as files:
                user_masks = map(read_mask, itertools.islice(files, MAX_USER_MASKS))
                self.user_masks = [_downsample_mask(mask, max_side) for mask in user_masks if mask.any()]
            if not self.user_masks:
                raise InputError(f"every mask in {settings.mask_data} is empty")
            self.silhouettes = [mask[get_bounding_box(mask)].copy() for mask in self.user_masks]
            weights.setdefault("own", sum(weights.values()) or 1)
        elif "own" in weights or not weights:
            raise InputError(Message("training_needs_masks", "masks={masks} requires mask_data", masks=settings.masks))
        self.generators = [self._draw_user_mask if kind == "own" else masks.get_mask_sampler(kind) for kind in weights]
        self.probabilities = np.array(list(weights.values())) / sum(weights.values())

    def _draw_user_mask(self, rng: np.random.Generator, height: int, width: int) -> np.ndarray:
        if rng.random() < 0.3:  # at its original position, as for a watermark
            return resize_mask(self.user_masks[rng.integers(len(self.user_masks))], height, width)
        return masks.draw_objects(rng, height, width, self.silhouettes)

    def sample_masks(self, rng: np.random.Generator, count: int, size: int) -> Tensor:
        """Return a boolean tensor of shape `count`,1,`size`,`size`."""
        indices = rng.choice(len(self.generators), count, p=self.probabilities)
        return torch.from_numpy(np.stack([self.generators[index](rng, size, size) for index in indices]))[:, None]
