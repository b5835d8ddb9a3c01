"""Runs a generator, with its prior, on arrays of any channel count and depth."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..models import InpaintModel, MAEPrior
from ..utils.device import lock_device
from ..utils.image_ops import get_max_value

Conditioner = Callable[[Tensor, Tensor], Tensor]  # from an image and its mask to a model's `conditioning`


@dataclass(frozen=True)
class GeneratorPrediction:
    """A generator's output, as H,W,C floats in [0, 1]."""

    image: np.ndarray  # composited
    stages: dict[str, np.ndarray]  # each at its own resolution
    uncertainty: np.ndarray | None  # H,W,2: see `InpaintOutput`


@dataclass(frozen=True)
class Generator:
    model: InpaintModel
    prior: MAEPrior | None = None

    @torch.inference_mode()
    def predict(
        self, pixels: np.ndarray, hole: np.ndarray, conditioner: Conditioner | None = None
    ) -> GeneratorPrediction:
        """Gray is filled as three equal channels, and alpha or the K of CMYK as a separate gray image."""
        image = torch.from_numpy(pixels.astype(np.float32) / get_max_value(pixels.dtype)).permute(2, 0, 1)
        color, *extra_channels = image.split(3 if len(image) > 2 else 1)
        stages, uncertainty = self._run_model(color, hole, conditioner)
        for channel in extra_channels:
            known = channel[:, ~hole]
            if known.numel() and known.min() == known.max():  # constant, as most alpha is
                extra = {name: known[0, 0].expand(1, *stage.shape[1:]) for name, stage in stages.items()}
            else:
                extra, extra_uncertainty = self._run_model(channel, hole, conditioner)
                uncertainty = extra_uncertainty if uncertainty is None else np.maximum(uncertainty, extra_uncertainty)
            stages = {name: torch.cat([stage, extra[name]]) for name, stage in stages.items()}
        arrays = {name: _to_array(stage.clamp(0, 1)) for name, stage in stages.items()}
        return GeneratorPrediction(arrays.pop("sample"), arrays, uncertainty)

    def _run_model(
        self, image: Tensor, hole: np.ndarray, conditioner: Conditioner | None
    ) -> tuple[dict[str, Tensor], Any]:
        """Return the stages and the "sample" for a C,H,W `image` with C of 1 or 3, and any uncertainty."""
        device = self.model.device
        with lock_device(device):
            rgb = image.expand(1, 3, -1, -1).to(device)
            mask = torch.from_numpy(np.ascontiguousarray(hole))[None, None].to(device, torch.float32)
            conditioning = conditioner(rgb, mask) if conditioner else self._run_prior(rgb, mask)
            output = self.model(rgb, mask, conditioning=conditioning)
            stages = {name: x[0].float().cpu() for name, x in (output.stages | {"sample": output.sample}).items()}
            uncertainty = None if output.uncertainty is None else _to_array(output.uncertainty[0].float().cpu())
        return {name: x if len(image) == 3 else x.mean(0, keepdim=True) for name, x in stages.items()}, uncertainty

    def _run_prior(self, image: Tensor, mask: Tensor) -> Tensor | None:
        if self.prior is None:
            return None
        image, mask = self.model.pad_inputs(image, mask)
        if not self.prior.is_loaded and self.prior.is_needed(mask):
            self.prior.load()
        return self.prior(image, mask)


def _to_array(image: Tensor) -> np.ndarray:
    return image.permute(1, 2, 0).contiguous().numpy()
