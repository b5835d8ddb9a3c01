"""From an image and a mask to the filled image: crops, generator, refiner, paste."""

from .output import PipelineOutput
from .pipeline import InpaintPipeline

__all__ = ["InpaintPipeline", "PipelineOutput"]
