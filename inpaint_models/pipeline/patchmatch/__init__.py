"""The refiner: patch-based synthesis at full resolution, guided by the generator's prediction."""

from .config import FACES, FAITHFUL, GUIDED, MARGINS, PatchMatchConfig
from .guide import prepare_guide
from .pyramid import refine_texture

__all__ = ["FACES", "FAITHFUL", "GUIDED", "MARGINS", "PatchMatchConfig", "prepare_guide", "refine_texture"]
