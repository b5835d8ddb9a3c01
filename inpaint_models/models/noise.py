"""Noise from which a decoder can generate texture."""

import torch
from torch import Tensor, nn


class NoiseInjection(nn.Module):
    """Adds noise, since deep in a hole every other input is smooth.

    The noise is sampled in training, and otherwise a stored tile, so that results are repeatable.
    """

    noise: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(0.1 * torch.randn(channels))
        self.register_buffer("noise", torch.randn(128, 128))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            noise = torch.randn_like(x[:, 0])
        else:
            rows, columns = (torch.arange(side, device=x.device) % len(self.noise) for side in x.shape[2:])
            noise = self.noise[rows][None, :, columns]
        return x + (noise[..., None] @ self.gain[None]).to(x.dtype).permute(0, 3, 1, 2)
