"""Samples a few pixels from each of many images, without converting or blurring any whole image."""

import torch
import torch.nn.functional as F
from torch import Tensor

LEVEL_COUNT = 3


class Mipmaps:
    """N,3,S,S uint8 images and their downsampled levels, as one table of pixels."""

    def __init__(self, images: Tensor) -> None:
        self.count, self.size = len(images), images.shape[-1]
        levels = [images]
        for _ in range(LEVEL_COUNT - 1):
            levels.append(torch.cat([F.avg_pool2d(chunk.float(), 2).round().byte() for chunk in levels[-1].split(256)]))
        self.table = torch.cat([level.permute(0, 2, 3, 1).reshape(-1, 3) for level in levels])

    def sample_bilinear(self, image_index: Tensor, points: Tensor, level: Tensor) -> Tensor:
        """Return N,P,3 colors in [0, 1]. `points` is N,P,2 in [0, 1]; `image_index` and `level` are N,1."""
        size = self.size // 2**level
        offset = self.count * 4 * (self.size**2 - size**2) // 3 + image_index * size**2
        x, y = (torch.minimum((axis * size - 0.5).clamp(min=0), size - 1.001) for axis in points.unbind(-1))
        top_left = (offset + y.long() * size + x.long()).flatten()
        top, bottom = (
            torch.lerp(self.table[row].float(), self.table[row + 1].float(), x.frac().view(-1, 1))
            for row in (top_left, top_left + size.expand_as(x).flatten())
        )
        return torch.lerp(top, bottom, y.frac().view(-1, 1)).view(*x.shape, 3) / 255
