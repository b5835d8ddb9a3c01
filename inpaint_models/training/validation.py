"""Scores and a sample grid for the validation images."""

from collections import defaultdict
from statistics import fmean

import torch
from torch import Tensor

from ..evaluation.pixel_metrics import compute_psnr
from ..models import InpaintModel, MAEPrior
from .batches import Batch
from .losses import cosine_feature_loss
from .recipes import Recipe

GRID_COLUMN_COUNT = 8


@torch.no_grad()
def validate_model(
    model: InpaintModel, depth: int | None, batch: Batch, recipe: Recipe, prior: MAEPrior | None
) -> tuple[dict[str, float], Tensor]:
    """Return the mean scores, and a grid with rows of masked, filled and true images. A lower `score` is better."""
    scores: dict[str, list[float]] = defaultdict(list)
    columns: list[Tensor] = []
    for image, mask in zip(*(tensor.split(1) for tensor in batch), strict=True):
        image, mask = image.to(model.device), mask.to(model.device)
        filled = model(image, mask, depth, prior and prior(image, mask)).sample
        scores["l1"].append((filled - image).abs().mean().item())
        scores["psnr"].append(compute_psnr((filled - image).square().mean().item()))
        if recipe.backbone:
            scores["perceptual"].append(recipe.backbone(filled, image, torch.ones_like(mask)).compute_distance().item())
        elif recipe.vgg:
            scores["perceptual"].append(cosine_feature_loss(recipe.vgg(filled), recipe.vgg(image)).item())
        if len(columns) < GRID_COLUMN_COUNT:
            columns.append(torch.cat([torch.lerp(image, mask, mask), filled, image], 2)[0])
    means = {name: fmean(values) for name, values in scores.items()}
    return {**means, "score": means["l1"] + means.get("perceptual", 0)}, torch.cat(columns, 2).cpu()
