"""Muon (Jordan et al. 2024) for convolutions.

PyTorch's takes only 2-D weights. timm's always orthogonalizes in bf16, which is very slow on a CPU that emulates it.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


def orthogonalize(x: Tensor) -> Tensor:
    """Move the singular values of each wide matrix of the batch `x` towards 1, by Newton-Schulz iteration."""
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates, scaled so that Adam's learning rates apply."""

    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.9) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    if not self.state[weight]:
                        self.state[weight]["velocity"] = torch.zeros_like(weight)
                    velocity = self.state[weight]["velocity"].lerp_(weight.grad, 1 - group["momentum"])
                    by_shape[weight.shape].append((weight, weight.grad.lerp(velocity, group["momentum"]).flatten(1)))
            for pairs in by_shape.values():
                updates = torch.stack([update for _, update in pairs])
                _, rows, columns = updates.shape
                updates = orthogonalize(updates) if rows <= columns else orthogonalize(updates.mT).mT
                for (weight, _), update in zip(pairs, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.reshape(weight.shape), alpha=0.2 * max(rows, columns) ** 0.5 * group["lr"])
