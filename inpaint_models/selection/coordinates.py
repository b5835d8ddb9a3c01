"""Points and boxes on the image as it is displayed. A coordinate is in pixels, or a percentage such as "25%"."""

import math
from collections.abc import Sequence

from ..errors import InputError
from ..utils.boxes import Box

Coordinates = Sequence[float | str]
_FIELDS = {"point": ("x", "y"), "box": ("left", "top", "right", "bottom")}


def _to_pixels(coordinates: Coordinates, shape: tuple[int, ...], kind: str) -> list[float]:
    try:
        if isinstance(coordinates, str) or len(coordinates) != len(_FIELDS[kind]):
            raise ValueError
        values = [
            float(value[:-1]) * size / 100 if isinstance(value, str) and value.endswith("%") else float(value)
            for value, size in zip(coordinates, shape[1::-1] * 2)
        ]
        if not all(map(math.isfinite, values)):
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(
            f'a {kind} is ({", ".join(_FIELDS[kind])}), in pixels or as percentages like "25%", not {coordinates!r}'
        ) from None
    return values


def _create_bounds_error(coordinates: Coordinates, shape: tuple[int, ...], kind: str) -> InputError:
    return InputError(
        f"the {kind} {','.join(map(str, coordinates))} is outside the photo, which is {shape[1]}×{shape[0]}"
    )


def resolve_point(shape: tuple[int, ...], point: Coordinates) -> tuple[int, int]:
    """Return the column and row of `point`. The far edge, which is 100%, maps to the last pixel."""
    x, y = _to_pixels(point, shape, "point")
    if not (0 <= x <= shape[1] and 0 <= y <= shape[0]):
        raise _create_bounds_error(point, shape, "point")
    return min(int(x), shape[1] - 1), min(int(y), shape[0] - 1)


def resolve_box(shape: tuple[int, ...], box: Coordinates) -> Box:
    """Return the row and column slices of `box`, clipped to `shape`. The right and bottom edges are exclusive."""
    left, top, right, bottom = _to_pixels(box, shape, "box")
    if right <= 0 or bottom <= 0 or left >= shape[1] or top >= shape[0]:
        raise _create_bounds_error(box, shape, "box")
    if right <= left or bottom <= top:
        raise InputError(f"the box {','.join(map(str, box))} is empty: it is left, top, right, bottom, not a size")
    rows, columns = (
        slice(max(0, math.floor(start)), min(size, math.ceil(stop)))
        for start, stop, size in zip((top, left), (bottom, right), shape)
    )
    return rows, columns


def resize_box(box: Box, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Box:
    """Return the smallest box of an array of `new_shape` that covers `box` of an array of `shape`."""
    rows, columns = (slice(s.start * new // old, -(-s.stop * new // old)) for s, old, new in zip(box, shape, new_shape))
    return rows, columns
