"""Tensor operations without weights, which the generators and their losses share."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalize(image: Tensor, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> Tensor:
    """Standardize each channel of `image`, and return it in channels-last memory format."""
    x = torch.stack([(channel - m) / s for channel, m, s in zip(image.unbind(1), mean, std, strict=True)], 3)
    return x.permute(0, 3, 1, 2)


def full_precision(x: Tensor) -> torch.autocast:
    """Return a context with autocast disabled on the device of `x`."""
    return torch.autocast(x.device.type, enabled=False)


def composite(fill: Tensor, image: Tensor, mask: Tensor) -> Tensor:
    """Return `fill` in the hole and exactly `image` elsewhere."""
    return torch.where(mask > 0.5, fill.to(image.dtype), image)


def downsample(image: Tensor, mask: Tensor, factor: int) -> tuple[Tensor, Tensor]:
    """Average-pool `image` and max-pool `mask`."""
    if factor == 1:
        return image, mask
    return F.avg_pool2d(image, factor), F.max_pool2d(mask, factor)


def upsample(x: Tensor) -> Tensor:
    """Double the resolution of `x` bilinearly."""
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")


def fill_smoothly(image: Tensor, mask: Tensor) -> Tensor:
    """Interpolate the hole by push-pull. The sides of `image` are multiples of 8."""
    with full_precision(image):
        known = 1 - mask.float()
        pyramid = [torch.cat([image.float() * known, known], 1)]  # color times weight, and weight
        for _ in range(3):
            pyramid.append(F.avg_pool2d(pyramid[-1], 2))

        # Inverse-distance weights span a hole of any size in one step.
        def create_weights(side: int) -> Tensor:
            index = torch.arange(side, device=image.device, dtype=torch.float32)
            return (1 + (index[:, None] - index) ** 2) ** -1.5

        top = pyramid[-1]
        weighted = create_weights(top.shape[2]) @ top @ create_weights(top.shape[3])
        fill = weighted[:, :3] / weighted[:, 3:].clamp_min(1e-20)
        for level in reversed(pyramid):
            fill = level[:, :3] + (1 - level[:, 3:]) * (fill if level is top else upsample(fill))
        return fill.to(image.dtype)


def gaussian_blur(x: Tensor, size: int, sigma: float, padding_mode: str) -> Tensor:
    channels, radius = x.shape[1], size // 2
    offsets = torch.arange(-radius, radius + 1, device=x.device, dtype=x.dtype)
    taps = torch.softmax(-(offsets**2) / (2 * sigma**2), 0).repeat(channels, 1, 1, 1)
    x = F.pad(x, [radius] * 4, mode=padding_mode)
    return F.conv2d(F.conv2d(x, taps, groups=channels), taps.transpose(2, 3), groups=channels)
