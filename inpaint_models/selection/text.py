"""Selects date stamps, subtitles, captions and other text."""

import numpy as np

from ..image_io import load_image, to_rgb8
from ..image_io.decode import ImageInput
from ..utils.boxes import expand_box, to_relative_box
from .coordinates import Coordinates, resolve_box
from .text_lines import detect_text_lines
from .text_strokes import segment_strokes

CONTEXT_FRACTION = 0.25  # of a box's shorter side. The detector misses text that fills its whole input


def select_text(image: ImageInput, box: Coordinates | None = None) -> np.ndarray:
    """Return a boolean H,W mask of the text in `image`, with its outline and shadow. It is empty if there is no text.

    Args:
        image: A path, a Pillow image or an H,W,C array.
        box: (left, top, right, bottom), in pixels or as percentages like "25%" of the image as it is displayed.
            Nothing outside it is selected, and smaller text is detected inside it.
    """
    photo = load_image(image)
    shape = photo.pixels.shape[:2]
    search_box = resolve_box(shape, (0, 0, "100%", "100%") if box is None else box)
    context_box = expand_box(search_box, round(CONTEXT_FRACTION * min(photo.pixels[search_box].shape[:2])), shape)
    rgb = to_rgb8(photo, np.ascontiguousarray(photo.pixels[context_box]))
    lines, context_mask, mask = detect_text_lines(rgb), np.zeros(rgb.shape[:2], bool), np.zeros(shape, bool)
    for line in lines:
        line_box, line_mask = segment_strokes(rgb, line, [other for other in lines if other is not line])
        context_mask[line_box] |= line_mask
    mask[search_box] = context_mask[to_relative_box(search_box, context_box)]
    return mask
