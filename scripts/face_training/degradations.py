"""Random lighting, blur, noise and JPEG artifacts for a batch of N,3,S,S images in [0, 1]."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def blur_images(images: Tensor, sigma: Tensor) -> Tensor:
    """Apply a Gaussian blur with each image's own `sigma`, as two matrix products."""
    positions = torch.arange(images.shape[-1], device=images.device)
    squared_distances = ((positions[:, None] - positions) / sigma.clamp(min=0.1).view(-1, 1, 1, 1)) ** 2
    kernel = (-0.5 * squared_distances.clamp(max=40)).softmax(-1)  # denormal numbers are slow on a CPU
    return kernel @ images @ kernel.mT


def _sample_uniform(images: Tensor, low: float, high: float, probability: float = 1, channels: int = 1) -> Tensor:
    """Return N,`channels`,1,1 values. Those of an image are uniform with `probability`, and otherwise 0."""
    values = images.new_empty(len(images), channels, 1, 1).uniform_(low, high)
    return values * (torch.rand_like(values[:, :1]) < probability)


def relight_images(images: Tensor) -> Tensor:
    """Change the exposure, white balance and gamma, and add low-frequency shading."""
    shading = F.interpolate(torch.randn_like(images[:, :1, :5, :5]), images.shape[2:], mode="bilinear")
    log_gain = _sample_uniform(images, -0.75, 0.4, 0.55) + _sample_uniform(images, -0.18, 0.18, 0.6, 3)
    log_gain = log_gain + shading * _sample_uniform(images, 0, 0.5, 0.5)
    return (images.clamp(min=1e-4) ** _sample_uniform(images, -0.45, 0.55, 0.55).exp() * log_gain.exp()).clamp(0, 1)


def _quantize_dct(images: Tensor, base_step: Tensor) -> Tensor:
    """Quantize 8×8 DCT blocks as JPEG does, chroma more coarsely than luma."""
    block_count = images.shape[-1] // 8
    index = torch.arange(8.0, device=images.device)
    basis = F.normalize(torch.cos(index[:, None] * (index + 0.5) * math.pi / 8), dim=1)
    dct = torch.kron(torch.eye(block_count, device=images.device), basis)
    frequency = index.repeat(block_count)
    luma_step = base_step.clamp(min=1e-4) * (1 + 0.5 * (frequency[:, None] + frequency))
    luma = images.mean(1, keepdim=True)
    luma, chroma = (
        dct.T @ ((dct @ component @ dct.T / step).round() * step) @ dct
        for component, step in ((luma, luma_step), (images - luma, 1.5 * luma_step))
    )
    return luma + chroma


def simulate_camera(images: Tensor) -> Tensor:
    """Change the saturation and contrast, and add blur, noise and JPEG artifacts. The last blur simulates upscaling."""
    gray = images.mean(1, keepdim=True)
    saturation = (1 + _sample_uniform(images, -0.6, 0.4, 0.6)) * (torch.rand_like(gray[:, :, :1, :1]) > 0.12)
    images = torch.lerp(gray.expand_as(images), images, saturation) + _sample_uniform(images, -0.06, 0.06, 0.2, 3)
    images = torch.lerp(
        images, gray.mean((2, 3), keepdim=True).expand_as(images), _sample_uniform(gray, -0.2, 0.5, 0.3)
    )
    images = blur_images(images, _sample_uniform(images, 0.3, 1.5, 0.35))
    noise = (torch.randn_like(gray) + 0.5 * torch.randn_like(images)) * _sample_uniform(images, 0, 0.05, 0.35)
    images = _quantize_dct(images + noise, _sample_uniform(images, 0.01, 0.09, 0.4))
    return blur_images(images, _sample_uniform(images, 0.4, 1.3, 0.25)).clamp(0, 1)
