"""The papers' discriminators, and those of their ablations."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

MULTI_TASK_STRIDES = (2, 2, 2, 1)


class PatchDiscriminator(nn.Module):
    """CF-CGAN's. With `whole_image`, the logits are averaged to one for each image."""

    def __init__(self, width: int = 64, strides: Sequence[int] = (2, 2, 2, 2, 1), whole_image: bool = False) -> None:
        super().__init__()
        self.whole_image = whole_image
        widths = [3, *(width * min(2**i, 8) for i in range(len(strides)))]
        layers: list[nn.Module] = []
        for (in_channels, out_channels), stride in zip(pairwise(widths), strides, strict=True):
            norm = [nn.BatchNorm2d(out_channels)] if layers else []
            layers += [nn.Conv2d(in_channels, out_channels, 4, stride, 2), *norm, nn.LeakyReLU(0.2)]
        self.net = nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, 1, 2))

    def forward(self, image: Tensor) -> Tensor:
        logits = self.net(image).float()
        return logits.mean((2, 3), keepdim=True) if self.whole_image else logits


class MultiTaskDiscriminator(nn.Module):
    """MT-PatchGAN: maps of realism and, with two `tasks`, of the known region.

    `strides` excludes the head's, which is 1. With `head_kernel` it sets the receptive field.
    """

    def __init__(
        self, width: int = 64, strides: Sequence[int] = MULTI_TASK_STRIDES, head_kernel: int = 4, tasks: int = 2
    ) -> None:
        super().__init__()
        widths = [3, *(width * min(2**i, 8) for i in range(len(strides)))]
        layers: list[nn.Module] = []
        for (in_channels, out_channels), stride in zip(pairwise(widths), strides, strict=True):
            layers += [spectral_norm(nn.Conv2d(in_channels, out_channels, 4, stride, 1, bias=False)), nn.LeakyReLU(0.2)]
        self.net = nn.Sequential(*layers, nn.Conv2d(widths[-1], tasks, head_kernel, 1, 1))

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        return self.net(2 * image - 1).float()


class SNPatchDiscriminator(nn.Module):
    """DeepFill v2's SN-PatchGAN, which takes the mask as input and is trained with the hinge loss."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise([4, width, 2 * width, *[4 * width] * 4]):
            layers += [spectral_norm(nn.Conv2d(in_channels, out_channels, 5, 2, 2)), nn.LeakyReLU(0.2)]
        self.net = nn.Sequential(*layers)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        return self.net(torch.cat([2 * image - 1, mask], 1)).float()
