"""The mask operations that the page sends, and their rasterization at the image's full resolution."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import cv2
import numpy as np
from pydantic import BaseModel, Field

from ..utils.boxes import get_bounding_box
from .jobs import raise_if_stopped
from .rect import Rect

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Point = tuple[Coordinate, Coordinate]
FRACTIONAL_BITS = 4  # of the fixed-point coordinates that OpenCV draws with
POINTS_PER_CHUNK = 32  # drawn between two cancellation checks


class Stroke(BaseModel):
    kind: Literal["paint", "protect", "erase"]
    size: float = Field(ge=1, le=4000)
    points: list[Point] = Field(min_length=1)


class LayerReference(BaseModel):
    """Adds a `Layer` of the session: a selection, or a mask that was uploaded or generated."""

    kind: Literal["object", "person", "text", "file", "generated"]
    id: str
    shadow: str | None = None  # the layer of its shadow, if the user has accepted that


class Inversion(BaseModel):
    kind: Literal["invert"]


MaskOperation = Annotated[Stroke | LayerReference | Inversion, Field(discriminator="kind")]


@dataclass(frozen=True)
class Layer:
    """A mask, cropped to its bounding box `rect` and packed into bits."""

    rect: Rect
    bits: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray, mask_rect: Rect) -> Self:
        box = get_bounding_box(mask)
        return cls(Rect.from_box(box, mask_rect), np.packbits(mask[box], 1))

    def to_mask(self, mask_rect: Rect) -> np.ndarray:
        mask = np.zeros(mask_rect.shape, bool)
        self.add_to(mask, mask_rect)
        return mask

    def contains_point(self, point: Point) -> bool:
        x, y = map(math.floor, point)
        return bool(self.to_mask(Rect(x, y, x + 1, y + 1)).any())

    def add_to(self, mask: np.ndarray, mask_rect: Rect) -> None:
        if intersection := self.rect.intersect(mask_rect):
            rows, columns = intersection.to_box(self.rect)
            mask[intersection.to_box(mask_rect)] |= np.unpackbits(self.bits[rows], 1)[:, columns].view(bool)


def rasterize_mask(operations: Sequence[MaskOperation], rect: Rect, get_layer: Callable[[str], Layer]) -> np.ndarray:
    """Apply `operations` in order to an empty mask that covers `rect`, as `drawMask` in rendering.js does."""
    mask = np.zeros(rect.shape, bool)
    for operation in operations:
        raise_if_stopped()
        if isinstance(operation, Stroke):
            _draw_stroke(mask.view(np.uint8), rect, operation)
        elif isinstance(operation, LayerReference):
            for key in filter(None, (operation.id, operation.shadow)):
                get_layer(key).add_to(mask, rect)
        else:
            np.invert(mask, out=mask)
    return mask


def _draw_stroke(mask: np.ndarray, rect: Rect, stroke: Stroke) -> None:
    # OpenCV's coordinates are pixel centers, and its lines are one pixel wider than their `thickness`.
    centers = np.array([stroke.points[0], *stroke.points]) - rect[:2] - 0.5
    points = np.rint(centers * 2**FRACTIONAL_BITS).astype(np.int32)
    value, thickness = int(stroke.kind != "erase"), max(1, round(stroke.size) - 1)
    for start in range(0, len(stroke.points), POINTS_PER_CHUNK):
        raise_if_stopped()
        chunk = points[start : start + POINTS_PER_CHUNK + 1]
        cv2.polylines(mask, [chunk], False, value, thickness, shift=FRACTIONAL_BITS)
