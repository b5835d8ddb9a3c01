"""An augmentation from which a small generator learns to continue edges across a hole.

Most hidden content of a photo is unpredictable, so the gradient for the predictable part is noisy. In a collage every
edge continues, and far fewer steps are needed.
"""

import math

import numpy as np
import torch
from torch import Tensor

LAYER_COUNT = 3


def to_device_tensor(values: np.ndarray, like: Tensor) -> Tensor:
    """Return `values` as float32 on the device of `like`, which is not MPS: there the copy would have to block."""
    return torch.from_numpy(values.astype(np.float32)).to(like.device, non_blocking=True)


def create_collages(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Reduce the contrast of each square image, and overlay straight or curved bands of the other images."""
    count, _, size, _ = images.shape
    x = torch.linspace(-0.5, 0.5, size, device=images.device)
    y = x[:, None]

    def per_image(values: np.ndarray) -> Tensor:
        return to_device_tensor(values, images).view(-1, 1, 1, 1)

    def reduce_contrast(layer: Tensor) -> Tensor:
        color = layer.mean((2, 3), keepdim=True) ** per_image(np.exp(rng.normal(0, 0.7, count)))
        # Half of the layers get a radial gradient, like that of a sky.
        distance = torch.hypot(x - per_image(rng.normal(0, 0.7, count)), y - per_image(rng.normal(0, 0.7, count)))
        gradient = per_image(rng.random(count) < 0.5) * torch.exp(-distance / per_image(rng.uniform(0.3, 1.5, count)))
        color = torch.lerp(color, layer[:, :, :1, :1].flip(0), gradient)
        return torch.lerp(color, layer, per_image(rng.uniform(-0.3, 0.6, count).clip(0)))

    result = reduce_contrast(images)
    for index in range(LAYER_COUNT):
        # As in photos, most edges are nearly horizontal or vertical.
        tilt = np.where(rng.random(count) < 0.6, rng.normal(0, 0.06, count), rng.uniform(0, math.pi, count))
        angle = per_image(tilt + math.pi / 2 * rng.choice(4, count, p=(0.35, 0.15, 0.35, 0.15)))
        normal, tangent = y * angle.cos() + x * angle.sin(), x * angle.cos() - y * angle.sin()
        curvature = rng.normal(0, 0.5, count) * (rng.random(count) < 0.3)
        normal = normal + per_image(curvature) * tangent**2 - per_image(rng.uniform(-0.35, 0.35, count))
        # A half-plane (a width of 2), one band, or several parallel bands.
        width = np.where(rng.random(count) < 0.5, 2, rng.uniform(0.025, 0.15, count))
        period = per_image(width * rng.uniform(1.6, 3, count))
        band_count = per_image(rng.choice((1, 1, 1, 3, 6), count))
        band_index = (normal / period).floor().clamp(torch.zeros_like(band_count), band_count - 1)
        signed_distance = per_image(width) / 2 - (normal - (band_index + 0.5) * period).abs()
        signed_distance = torch.where(per_image(width) > 1, normal, signed_distance)
        alpha = (signed_distance * size + 0.5).clamp(0, 1) * per_image(rng.random(count) < (0.7 if index else 1))
        result = torch.lerp(result, reduce_contrast(images.roll(index + 1, 0)), alpha)
    return result
