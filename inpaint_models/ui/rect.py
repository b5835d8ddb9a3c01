"""Rectangles in page coordinates, whose origin is the top left corner of the image as it was opened.

An image that was extended to the left therefore starts at a negative x, and existing masks keep their coordinates.
"""

from typing import NamedTuple, Self

from ..utils.boxes import Box


class Rect(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def from_box(cls, box: Box, array_rect: "Rect") -> Self:
        """Return the rectangle of the slices `box` of an array that covers `array_rect`."""
        rows, columns = box
        x, y = array_rect[:2]
        return cls(x + columns.start, y + rows.start, x + columns.stop, y + rows.stop)

    def to_box(self, array_rect: "Rect") -> Box:
        """The inverse of `from_box`."""
        x, y = array_rect[:2]
        return slice(self.top - y, self.bottom - y), slice(self.left - x, self.right - x)

    def to_local(self, coordinates: tuple[float, ...]) -> tuple[float, ...]:
        """Return a point or a rectangle relative to this rectangle's top left corner."""
        return tuple(value - origin for value, origin in zip(coordinates, self[:2] * 2))

    @property
    def shape(self) -> tuple[int, int]:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    def intersect(self, other: "Rect") -> "Rect | None":
        intersection = Rect(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))
        return intersection if min(intersection.shape) else None
