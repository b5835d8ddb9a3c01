"""A frozen masked autoencoder (He et al. 2022), which continues lines and outlines through a hole.

Its output is blocky, and does not match at the hole's boundary. A generator with a prior learns to correct it.
"""

from functools import cache
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from ..hub import layout, released
from ..hub.download import download_files
from ..utils.device import has_native_bf16, lock_device
from .base import InpaintModel
from .loading import MODEL_LOAD_LOCK, load_transformer
from .ops import IMAGENET_STD, fill_smoothly, full_precision, normalize

MIN_HOLE_WIDTH = 21  # pixels; the generator fills a narrower hole without the prior
MAX_HOLE_FRACTION = 0.03  # of a visible patch. The prior mistakes a smooth fill for real blur, and continues it


@cache
def _create_patch_grid(side: int) -> tuple[Tensor, Tensor]:
    """Return the distances between all patches, and a low-discrepancy number in [0, 1) for each (the R2 sequence)."""
    positions = torch.cartesian_prod(*[torch.arange(side, dtype=torch.float32)] * 2)
    return torch.cdist(positions, positions), (positions[:, 0] * 0.7548777 + positions[:, 1] * 0.5698403) % 1


def _rank_patches(hole_fractions: Tensor) -> Tensor:
    """Return ViT-MAE's `noise`: lowest for the patches adjacent to the hole, then for a sample that thins outwards."""
    distances, dither = (part.to(hole_fractions.device) for part in _create_patch_grid(hole_fractions.shape[2]))
    fractions = hole_fractions.flatten(1)
    hidden = fractions > MAX_HOLE_FRACTION
    distance = (distances + 100 * ~hidden[:, None]).amin(2)
    return torch.where(hidden, 1000 + fractions, torch.where(distance < 1.1, dither - 1, distance * (0.15 + dither)))


def _has_wide_hole(mask: Tensor) -> Tensor:
    """Return, for each mask, whether a square of `MIN_HOLE_WIDTH` fits in its hole."""
    if min(mask.shape[2:]) < MIN_HOLE_WIDTH:
        return mask.new_zeros(len(mask), dtype=torch.bool)
    known = F.max_pool2d(F.max_pool2d(1 - mask, (MIN_HOLE_WIDTH, 1), 1), (1, MIN_HOLE_WIDTH), 1)
    return known.flatten(1).amin(1) < 0.5


class MAEPrior:
    """The ViT-MAE at `source`, a Hub id or a directory. It has no weights until `load` is called."""

    def __init__(self, source: str, revision: str | None = None) -> None:
        self.source, self.revision = source, revision
        self.device, self._requested_dtype = torch.device("cpu"), torch.float32
        self.network: Any = None

    @classmethod
    def for_model(cls, model: InpaintModel) -> Self | None:
        """Return the prior that the config of `model` names, on the model's device, or None if it names none."""
        source = model.config.get("prior")
        return cls(source, model.config.get("prior_revision")).to(model.device, model.dtype) if source else None

    @property
    def is_loaded(self) -> bool:
        return self.network is not None

    @property
    def dtype(self) -> torch.dtype:
        """float32 is replaced by bfloat16 where that is native, which is three times as fast."""
        use_bf16 = self._requested_dtype == torch.float32 and has_native_bf16(self.device)
        return torch.bfloat16 if use_bf16 else self._requested_dtype

    def to(self, device: str | torch.device | None = None, dtype: torch.dtype | None = None) -> Self:
        """Move the prior. Loaded weights are read again, because a cast from bfloat16 would keep their rounding."""
        previous = self.device, self._requested_dtype
        self.device, self._requested_dtype = torch.device(device or self.device), dtype or self._requested_dtype
        if self.is_loaded and previous != (self.device, self._requested_dtype):
            self.network = None
            self.load()
        return self

    @torch.inference_mode(False)
    def load(self) -> Self:
        """Download the weights unless they are cached, and load them unless they are loaded."""
        if not self.is_loaded:
            alternative = f"use {released.DEFAULT}, which needs no download"
            directory = download_files(self.source, self.revision, layout.TRANSFORMER_FILES, alternative)
            from transformers import ViTMAEForPreTraining as MAE

            with lock_device(self.device), MODEL_LOAD_LOCK:
                if not self.is_loaded:  # another thread may have loaded it meanwhile
                    network = load_transformer(
                        self.source, lambda: MAE.from_pretrained(directory, use_safetensors=True)
                    )
                    self.network = nn.Module.to(network, self.device, self.dtype).eval().requires_grad_(False)
        return self

    def is_needed(self, mask: Tensor) -> bool:
        """Return whether any hole of `mask` is wide enough for a call to run the network."""
        return bool(_has_wide_hole(mask).any())

    @torch.no_grad()
    def __call__(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return the prior's output minus the smooth fill of `image`, which is zero away from the hole.

        On known pixels next to the hole, that is the prior's error. It is zero everywhere if the hole is narrow.
        """
        result, is_wide = torch.zeros_like(image), _has_wide_hole(mask)
        if not is_wide.any():
            return result
        if (network := self.network) is None:
            raise InputError(f"the prior {self.source} has no weights yet: call its load()")
        side, patch_size = network.config.image_size, network.config.patch_size
        with full_precision(image):
            stacked = torch.cat([fill_smoothly(image[is_wide], mask[is_wide]), mask[is_wide]], 1).float()
            smooth, hole = F.interpolate(stacked, side, mode="bilinear", antialias=True).split(3, 1)
            fractions = F.avg_pool2d(hole, patch_size)
            output = network(normalize(smooth).to(network.dtype), noise=_rank_patches(fractions))
            residual = network.unpatchify(output.logits.float()) - normalize(smooth)
            residual *= residual.new_tensor(IMAGENET_STD).view(3, 1, 1)
            # Its output on visible patches was never trained.
            residual *= F.interpolate(output.mask.view_as(fractions) * (fractions > 0), scale_factor=patch_size)
            result[is_wide] = F.interpolate(residual, image.shape[2:], mode="bilinear", antialias=True).to(image.dtype)
        return result
