"""The solvers and refiners that can be disabled one by one, with `InpaintPipeline(disabled_steps=)`."""

from .solvers import GRAPHICS_SOLVERS

GRAPHICS_STEPS = frozenset(GRAPHICS_SOLVERS)
# `texture=False` disables these, which leaves the generator's output.
TEXTURE_STEPS = GRAPHICS_STEPS | {"stains", "contrast", "patchmatch", "eye"}
ALL_STEPS = TEXTURE_STEPS | {"scatter", "background_chroma"}
