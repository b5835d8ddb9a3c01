"""Paint over something in a photo and it is gone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .models import CFCGANModel, ExtendedCFCGANModel, MAEPrior, PADeepFillModel
    from .pipeline import InpaintPipeline
    from .selection import select_object, select_people, select_shadow, select_text
    from .selection.subject_detector import SubjectDetector

__version__ = "0.2.0"
__all__ = [
    "CFCGANModel",
    "ExtendedCFCGANModel",
    "InpaintPipeline",
    "InputError",
    "MAEPrior",
    "PADeepFillModel",
    "SubjectDetector",
    "select_object",
    "select_people",
    "select_shadow",
    "select_text",
]

# Imported on first use: torch takes seconds, and `inpaint --help` does not need it.
_MODULES = {
    "CFCGANModel": ".models",
    "ExtendedCFCGANModel": ".models",
    "MAEPrior": ".models",
    "PADeepFillModel": ".models",
    "InpaintPipeline": ".pipeline",
    "SubjectDetector": ".selection.subject_detector",
    "select_object": ".selection",
    "select_people": ".selection",
    "select_shadow": ".selection",
    "select_text": ".selection",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
