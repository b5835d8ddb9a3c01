"""Batches and seeds, in the forms that diffusers' pipelines take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..errors import InputError

RandomGenerators = torch.Generator | Sequence[torch.Generator] | None


def split_batch(batch: Any, is_mask: bool = False) -> list[Any]:
    """Return each image of a list, an array or a tensor. Masks may also be stacked without channels, as N,H,W."""
    if isinstance(batch, list | tuple):
        return [image for part in batch for image in split_batch(part, is_mask)]
    if not isinstance(batch, torch.Tensor | np.ndarray):
        return [batch]
    is_mask_stack = is_mask and batch.ndim == 3 and batch.shape[2] > 4
    if is_mask_stack and isinstance(batch, torch.Tensor) and len(batch) == 3 and (batch == batch[0]).all():
        return [batch]  # three equal channels are one C,H,W mask
    return list(batch) if batch.ndim == 4 or is_mask_stack else [batch]


def resolve_seeds(count: int, seed: int | None, generator: RandomGenerators = None) -> list[int]:
    """Return `count` seeds: `seed` itself, or drawn from `generator`, or for a `seed` of None from torch's own."""
    if seed is not None and not isinstance(seed, int | np.integer):
        raise InputError(f"seed is a whole number or None, not {seed!r}")
    if generator is None:
        return [int(torch.randint(2**31, ()) if seed is None else seed) for _ in range(count)]
    if seed:
        raise InputError("give a seed or a generator, not both")
    generators: list[Any] = list(generator) if isinstance(generator, list | tuple) else [generator] * count
    if len(generators) != count or not all(isinstance(each, torch.Generator) for each in generators):
        raise InputError(f"generator is a torch.Generator, or a list with one for each of the {count} photos")
    return [int(torch.randint(2**31, (), generator=each, device=each.device)) for each in generators]
