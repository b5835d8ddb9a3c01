"""A distance and a discriminator on the features of a frozen ImageNet network, after Projected GAN (Sauer et al. 2021).

Pretrained features represent eyes, hair and foliage from the first step, which a pixel discriminator must first learn.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import timm
import torch
import torch.nn.functional as F
from huggingface_hub.errors import HfHubHTTPError
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn.utils.parametrizations import spectral_norm

from ..errors import InputError
from ..models.ops import normalize
from .losses import LossTerms, average_over_holes, compute_squared_norm, normalize_features

LOSS_NAMES = ("feature_distance", "feature_adversarial")
MAX_STRIDE = 16  # of the backbone's feature maps


def load_timm_model(source: str, **options: Any) -> Any:
    """Return the pretrained timm model of `source`, a Hub id or a directory. `options` go to `timm.create_model`."""
    name = f"{'local-dir' if os.path.isdir(source) else 'hf-hub'}:{source}"
    try:
        return timm.create_model(name, pretrained=True, **options)
    except (OSError, ValueError, RuntimeError, HfHubHTTPError) as error:
        raise InputError(f"cannot load the backbone {source}: {error}") from error


@dataclass(frozen=True)
class FeatureMaps:
    """The normalized backbone features of a batch. Each loss is averaged over `mask`."""

    fake: list[Tensor]
    real: list[Tensor]
    mask: Tensor

    def _average_over_holes(self, maps: Iterable[Tensor]) -> Tensor:
        means = [average_over_holes(x, F.adaptive_avg_pool2d(self.mask, (x.shape[2], x.shape[3]))) for x in maps]
        return torch.stack(means).mean()

    def compute_distance(self) -> Tensor:
        return self._average_over_holes(compute_squared_norm(fake - real) for fake, real in zip(self.fake, self.real))

    def compute_adversarial_losses(self, heads: nn.Module) -> LossTerms:
        return {"feature_adversarial": self._average_over_holes(F.softplus(-logits) for logits in heads(self.fake))}

    def compute_discriminator_losses(self, heads: nn.Module) -> LossTerms:
        outputs = heads([torch.cat([fake.detach(), real]) for fake, real in zip(self.fake, self.real)])
        errors = (F.softplus(fake) + F.softplus(-real) for fake, real in (logits.chunk(2) for logits in outputs))
        return {"feature_discriminator": self._average_over_holes(errors)}


class Backbone(nn.Module):
    """A frozen timm model, with feature maps at strides 4, 8 and 16."""

    def __init__(self, source: str) -> None:
        super().__init__()
        network = load_timm_model(source, features_only=True, out_indices=(1, 2, 3)).eval()
        try:
            self.network = fuse(network).requires_grad_(False)
        except (ValueError, RuntimeError) as error:
            raise InputError(f"cannot trace the backbone {source}: {error}") from error
        self.channel_counts: list[int] = network.feature_info.channels()
        self.mean, self.std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]

    def forward(self, fake: Tensor, real: Tensor, mask: Tensor) -> FeatureMaps:
        outputs = (self.network(normalize(image, self.mean, self.std)) for image in (fake, real))
        fake_maps, real_maps = (list(map(normalize_features, maps)) for maps in outputs)
        return FeatureMaps(fake_maps, real_maps, mask)


def crop_at_random_offset(*images: Tensor) -> list[Tensor]:
    """Crop all `images` at one random offset, so that a strided network does not cause grid artifacts."""
    height, width = images[0].shape[2:]
    margin = min(MAX_STRIDE, height // 4, width // 4)
    top, left = torch.randint(margin + 1, (2,)).tolist()
    return [image[:, :, top : top + height - margin, left : left + width - margin] for image in images]


class DiscriminatorHeads(nn.ModuleList):
    """A small patch discriminator for each of the backbone's feature maps."""

    def __init__(self, channel_counts: Sequence[int], width: int = 64, depth: int = 1) -> None:
        super().__init__()
        for index, in_channels in enumerate(channel_counts):
            convs = [nn.Conv2d(in_channels, width, 3, 1 if index else 2, 1)]
            convs += [nn.Conv2d(width, width, 3, 1, 1) for _ in range(depth - 1)]
            layers = (layer for conv in convs for layer in (spectral_norm(conv), nn.LeakyReLU(0.2)))
            self.append(nn.Sequential(*layers, spectral_norm(nn.Conv2d(width, 1, 3, 1, 1))))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [head(x * x.shape[1] ** 0.5).float() for head, x in zip(self, maps, strict=True)]
