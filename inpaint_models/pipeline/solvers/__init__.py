"""Solvers for holes whose content follows from their boundary: halftone, plain surfaces, flat shapes and tables.

A solver either accounts for everything that touches the hole or returns None, which leaves it to the generator.
"""

from collections.abc import Callable

import numpy as np

from ...utils.image_ops import copy_where, get_max_value, quantize
from ..boundary import sample_mask_boundaries
from . import halftone, outlines, plain, rules
from .context import HoleContext
from .sparse_interpolation import interpolate_scattered_pixels

MIN_RAY_COUNT = 24
# By step name, in the order in which they are tried. Each returns `context.image` with `context.target_mask` filled.
GRAPHICS_SOLVERS: dict[str, Callable[[HoleContext], np.ndarray | None]] = {
    "halftone": halftone.continue_pattern,  # first, because the others would classify its dots as glyphs
    "plain": plain.continue_surface,
    "outlines": outlines.continue_outlines,
    "rules": rules.continue_rules,
}


def apply_solvers(pixels: np.ndarray, holes: np.ndarray, seed: int, steps: frozenset[str]) -> None:
    """Fill in place what the solvers named in `steps` can, and remove it from `holes`."""
    if "scatter" in steps and holes.any():
        interpolate_scattered_pixels(pixels, holes)
    solvers = [solver for name, solver in GRAPHICS_SOLVERS.items() if name in steps]
    if not solvers or not holes.any():
        return
    for samples in sample_mask_boundaries(pixels, holes):
        # A long thin hole has a large box, and the generator fills it well.
        if len(samples.rays) < MIN_RAY_COUNT or (box := holes[samples.box]).size > 100_000 + 16 * np.count_nonzero(box):
            continue
        context = HoleContext(pixels, holes, samples, seed)
        for solver in solvers:
            if (image := solver(context)) is not None:
                filled = quantize(image * np.float32(get_max_value(pixels.dtype) / 255), pixels.dtype)
                copy_where(pixels[context.box], filled, context.target_mask)
                holes[context.box] &= ~context.target_mask
                break
