"""What a pipeline returns."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import torch

from ..errors import InputError
from ..image_io import Photo
from ..utils.image_ops import get_max_value

logger = logging.getLogger(__name__)
OutputType = Literal["pil", "np", "pt"]


@dataclass
class Result:
    """One filled photo."""

    photo: Photo
    mask: np.ndarray  # the pixels that were filled, after scaling, inversion and dilation
    notes: list[str]  # what the user should know, such as that no face was found
    stages: dict[str, Photo] = field(default_factory=dict)  # the image after each generator stage, if requested


@dataclass
class PipelineOutput:
    """As in diffusers, `output[0]` and `output["images"]` are `output.images`."""

    results: list[Result]
    output_type: OutputType = "pil"

    @property
    def photos(self) -> list[Photo]:
        """The results with their full depth and metadata. `photo.save(path)` writes the same kind of file back."""
        return [result.photo for result in self.results]

    @cached_property
    def images(self) -> Any:
        """Upright Pillow images in their inputs' modes, or floats in [0, 1]: N,H,W,C for "np" and N,C,H,W for "pt".

        Floats of different shapes are returned as a list.
        """
        if self.output_type == "pil":
            if any(photo.pixels.dtype == np.uint16 and photo.mode != "L" for photo in self.photos):
                logger.warning("Pillow holds color in 8 bits only. Use `.photos` to keep all 16.")
            return [photo.to_image() for photo in self.photos]
        arrays = [photo.pixels.astype(np.float32) / get_max_value(photo.pixels.dtype) for photo in self.photos]
        can_stack = len({array.shape for array in arrays}) == 1
        if self.output_type == "np":
            return np.stack(arrays) if can_stack else arrays
        tensors = [torch.from_numpy(array).permute(2, 0, 1) for array in arrays]
        return torch.stack(tensors) if can_stack else tensors

    def to_tuple(self) -> tuple[Any]:
        return (self.images,)

    def __getitem__(self, key: int | slice | str) -> Any:
        return {"images": self.images}[key] if isinstance(key, str) else self.to_tuple()[key]


def collect_output(results: Iterable[Result], output_type: OutputType, return_dict: bool) -> Any:
    """Validate `output_type`, and only then consume the lazy `results` and log their notes."""
    if output_type not in get_args(OutputType):
        raise InputError(f"output_type is one of {get_args(OutputType)}, not {output_type!r}")
    output = PipelineOutput(list(results), output_type)
    for result in output.results:
        for note in result.notes:
            logger.warning(note)
    return output if return_dict else output.to_tuple()
