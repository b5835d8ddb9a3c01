"""CF-CGAN, from "Large Mask Image Completion with Conditional GAN".

A global generator of fast Fourier convolutions (LaMa's network) works at half resolution, and a local enhancer
upsamples its features to full resolution. docs/cf-cgan.md lists the departures from the paper.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from ..errors import InputError
from .base import InpaintModel, InpaintOutput, Paper
from .ops import downsample, full_precision

STAGE_NAMES = "coarse", "enhanced", "refined"
ConvFactory = Callable[..., nn.Conv2d]


def create_conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    padding_mode: Any = "zeros" if kernel == 1 else "reflect"
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=bias, padding_mode=padding_mode)


class ConvBNReLU(nn.Sequential):
    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d) -> None:
        super().__init__(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class ResidualBlock(Residual):
    def __init__(self, channels: int, conv: ConvFactory = create_conv) -> None:
        super().__init__(ConvBNReLU(conv(channels, channels)), conv(channels, channels), nn.BatchNorm2d(channels))


class TransposedUpsample(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layer = ConvBNReLU(nn.ConvTranspose2d(inputs, outputs, 3, 2, padding=1, output_padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)


def inverse_rfft2(spectrum: Tensor, width: int) -> Tensor:
    """Return the N,H,W,C inverse of an N,H,W/2+1,C spectrum that need not be Hermitian.

    `torch.fft.irfft2` ignores the imaginary parts of the DC and Nyquist columns on the CPU, but cuFFT's result is
    undefined unless they are zero.
    """
    rows = torch.view_as_real(torch.fft.ifft(spectrum, dim=1, norm="ortho")).clone()
    rows[:, :, 0, :, 1] = 0
    if width % 2 == 0:
        rows[:, :, -1, :, 1] = 0
    return torch.fft.irfft(torch.view_as_complex(rows), width, dim=2, norm="ortho")


class FourierUnit(nn.Module):
    """A 1×1 convolution on the spectrum, whose receptive field is the whole image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = ConvBNReLU(nn.Conv2d(2 * channels, 2 * channels, 1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._forward_with_dft_matrices(x)
        # Half-precision FFTs overflow, and need power-of-two sides on CUDA.
        with full_precision(x):
            spectrum = torch.view_as_real(torch.fft.rfft2(x.float().permute(0, 2, 3, 1), dim=(1, 2), norm="ortho"))
            spectrum = spectrum.flatten(3).permute(0, 3, 1, 2)  # N,2C,H,W/2+1 as re0, im0, re1, ...
            spectrum = self.mix(spectrum.to(next(self.parameters()).dtype)).float()
            spectrum = torch.view_as_complex(spectrum.permute(0, 2, 3, 1).unflatten(3, (-1, 2)).contiguous())
            return inverse_rfft2(spectrum, x.shape[3]).permute(0, 3, 1, 2).to(x.dtype)

    def _forward_with_dft_matrices(self, x: Tensor) -> Tensor:
        """`forward` with the transforms as matrix products, which every ONNX runtime supports at any size."""

        def create_basis(side: int, frequency_count: int) -> tuple[Tensor, Tensor, Tensor]:
            index = torch.arange(side, dtype=torch.float32)
            length = index[-1] + 1
            angles = (index[:, None] * index[:frequency_count]).fmod(length) * (2 * math.pi / length)
            # Each frequency except DC and Nyquist also stands for its conjugate.
            multiplicity = 2 - ((2 * index[:frequency_count]).fmod(length) == 0).float()
            return angles.cos() / length.sqrt(), angles.sin() / length.sqrt(), multiplicity

        cos_y, sin_y, _ = create_basis(x.shape[2], x.shape[2])
        cos_x, sin_x, multiplicity = create_basis(x.shape[3], x.shape[3] // 2 + 1)
        real, imaginary = x @ cos_x, -(x @ sin_x)
        spectrum = torch.stack([cos_y @ real + sin_y @ imaginary, cos_y @ imaginary - sin_y @ real], 2)
        real, imaginary = (self.mix(spectrum.flatten(1, 2)) * multiplicity).unflatten(1, (-1, 2)).unbind(2)
        return (cos_y @ real - sin_y @ imaginary) @ cos_x.T - (cos_y @ imaginary + sin_y @ real) @ sin_x.T


class FFCLayer(nn.Module):
    """A fast Fourier convolution. The first quarter of the channels is the local stream, and the rest the global."""

    def __init__(self, channels: int, conv: ConvFactory) -> None:
        super().__init__()
        local_width, global_width = self.stream_widths = channels // 4, channels - channels // 4
        self.to_local = conv(channels, local_width, bias=False)  # k3(l) + k3(g) as one convolution
        self.to_global = conv(local_width, global_width, bias=False)
        self.squeeze = ConvBNReLU(conv(global_width, global_width // 2, 1, bias=False))
        self.fourier = FourierUnit(global_width // 2)
        self.expand = conv(global_width // 2, global_width, 1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        x_local, x_global = x.split(self.stream_widths, 1)
        u = self.squeeze(x_global)
        x_global = self.to_global(x_local) + self.expand(u + self.fourier(u))
        return F.relu(self.norm(torch.cat([self.to_local(x), x_global], 1)), inplace=True)


class FFCBlocks(nn.Sequential):
    def __init__(self, channels: int, count: int, conv: ConvFactory = create_conv) -> None:
        super().__init__(*(Residual(FFCLayer(channels, conv), FFCLayer(channels, conv)) for _ in range(count)))


class GlobalGenerator(nn.Module):
    """G1. `forward` returns features, and `head` maps them to RGB."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width]
        self.stem = ConvBNReLU(create_conv(4, width, 7, bias=False))
        self.down = nn.Sequential(*(ConvBNReLU(create_conv(w, 2 * w, stride=2, bias=False)) for w in widths))
        self.body = FFCBlocks(8 * width, blocks)
        self.up = nn.Sequential(*(TransposedUpsample(2 * w, w) for w in reversed(widths)))
        self.head = create_conv(width, 3, 7)

    def forward(self, x: Tensor) -> Tensor:
        return self.up(self.body(self.down(self.stem(x))))


class LocalEnhancer(nn.Module):
    """G2. `coarse_features` are those of the previous level: half the resolution and twice the width."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.stem = ConvBNReLU(create_conv(4, width, 7))
        self.down = ConvBNReLU(nn.Conv2d(width, 2 * width, 3, 2, padding=1))
        self.body = nn.Sequential(*(ResidualBlock(2 * width) for _ in range(blocks)))
        self.up = TransposedUpsample(2 * width, width)
        self.head = create_conv(width, 3, 7)

    def forward(self, x: Tensor, coarse_features: Tensor) -> Tensor:
        return self.up(self.body(self.down(self.stem(x)) + coarse_features))


class CFCGANModel(InpaintModel):
    """CF-CGAN's generator. The defaults are the paper's.

    Args:
        width: The first enhancer's channel count, w. The global generator has 2w to 16w channels.
        blocks: FFC blocks in the global generator.
        enhancers: Local enhancers, each of which doubles the resolution. With 0, G1 works at full resolution.
        enhancer_blocks: Residual blocks in each enhancer.
        sample_size, subject, trust: See `InpaintModel`.
    """

    paper = Paper("CF-CGAN", "Large Mask Image Completion with Conditional GAN")

    @register_to_config
    def __init__(
        self,
        width: int = 64,
        blocks: int = 9,
        enhancers: int = 1,
        enhancer_blocks: int = 3,
        sample_size: int = 256,
        subject: str = "scenes",
        trust: str | None = None,
    ) -> None:
        super().__init__(subject, trust)
        if enhancers not in (0, 1, 2) or width < 2 or width % 2:
            raise InputError(f"enhancers is 0, 1 or 2 and width is even, not {enhancers} and {width}")
        self.size_multiple = 8 << enhancers
        enhancer_widths = [width >> index for index in range(enhancers)]
        self.levels: Any = nn.ModuleList(self.create_levels(2 * width, blocks, enhancer_widths, enhancer_blocks))

    def create_levels(self, width: int, blocks: int, enhancer_widths: list[int], enhancer_blocks: int) -> list[Any]:
        return [GlobalGenerator(width, blocks), *(LocalEnhancer(w, enhancer_blocks) for w in enhancer_widths)]

    def predict(self, image: Tensor, mask: Tensor, depth: int | None, conditioning: Tensor | None) -> InpaintOutput:
        stages: dict[str, Tensor] = {}
        features = None
        for index, level in enumerate(self.levels[:depth]):
            x, m = downsample(image, mask, 2 ** (len(self.levels) - 1 - index))
            masked = torch.cat([x * (1 - m), m], 1)
            features = level(masked, features) if index else level(masked)
            sample = stages[STAGE_NAMES[index]] = torch.sigmoid(level.head(features))
        return InpaintOutput(sample, stages)
