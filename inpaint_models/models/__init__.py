"""The generators. Tensors are N,C,H,W; images are RGB in [0, 1]; in a mask, 1 is the hole."""

from typing import Any

from .base import MODEL_CLASSES, InpaintModel, InpaintOutput, Paper
from .cf_cgan import CFCGANModel
from .cf_cgan_extended import ExtendedCFCGANModel
from .migration import migrate_config, select_cf_cgan_class
from .pa_deepfill import PADeepFillModel
from .prior import MAEPrior

__all__ = [
    "CFCGANModel",
    "ExtendedCFCGANModel",
    "InpaintModel",
    "InpaintOutput",
    "MAEPrior",
    "PADeepFillModel",
    "Paper",
    "create_model",
    "migrate_config",
]


def create_model(paper: str, **arguments: Any) -> InpaintModel:
    """Construct a generator of `paper`, the lower-case name of a `Paper`, such as "cf-cgan"."""
    model_class = next(each for each in MODEL_CLASSES.values() if each.paper.name.lower() == paper)
    if model_class is CFCGANModel:
        class_name, arguments = select_cf_cgan_class(arguments)
        model_class = MODEL_CLASSES[class_name]
    return model_class(**arguments)
