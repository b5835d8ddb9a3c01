"""The unit of work of the fill loop."""

from abc import ABC, abstractmethod

import numpy as np

from ..utils.boxes import Box
from .generator import Generator, GeneratorPrediction
from .patchmatch import FAITHFUL, PatchMatchConfig
from .state import InpaintState


class Crop(ABC):
    """A part of the image that one generator call fills. Its arrays are at the image's resolution."""

    pixels: np.ndarray
    hole: np.ndarray
    target_mask: np.ndarray  # the part of `hole` that this crop fills
    hidden_mask: np.ndarray | None = None  # known pixels that are treated as unknown, but are not filled
    excluded_mask: np.ndarray | None = None  # known pixels that are not patch sources
    tiles: list[tuple[Box, Box]]  # the boxes to paste: each in the image, and in the crop
    pixel_count: int
    generator_pixel_count: int

    def __init__(self, state: InpaintState, generator: Generator, guided_config: PatchMatchConfig) -> None:
        """`guided_config` refines the output of a model whose `trust` is "structure"."""
        self.state, self.generator = state, generator
        self.keeps_detail = generator.model.config["trust"] == "detail"
        self.patchmatch_config = FAITHFUL if self.keeps_detail else guided_config

    @abstractmethod
    def extract(self) -> None:
        """Set `pixels`, `hole` and `target_mask` from the state, which earlier crops may have changed."""

    @abstractmethod
    def predict(self) -> GeneratorPrediction:
        """Return the generator's output for the extent of `pixels`, at any resolution."""

    def postprocess(self) -> None:  # noqa: B027 (optional)
        """Adjust `pixels` in place after the refiner."""
