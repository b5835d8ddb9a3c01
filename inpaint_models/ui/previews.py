"""Previews of a version or a layer for the page. They are data URLs in the response, and are never on disk."""

import base64
import io
import math
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..image_io import Photo, to_rgb8
from ..utils.boxes import Box
from ..utils.image_ops import max_pool_mask
from .rect import Rect
from .session import Session

MAX_OVERVIEW_SIDE = 2048
MAX_PREVIEW_PIXELS = 9_000_000  # more than a 4K screen has
MAX_LOSSLESS_PIXELS = 1_000_000  # a region this small is magnified on screen, so it is sent as PNG

Preview = dict[str, Any]


def _encode_data_url(image: Image.Image, format: str, **options: Any) -> str:
    image.save(buffer := io.BytesIO(), format, **options)
    return f"data:image/{format};base64,{base64.b64encode(buffer.getbuffer()).decode()}"


def encode_jpeg_url(rgb: np.ndarray) -> str:
    return _encode_data_url(Image.fromarray(rgb), "jpeg", quality=92, subsampling=0)


def downsample_to_rgb8(image: Photo, box: Box, stride: int) -> np.ndarray:
    """Return `box` in 8-bit sRGB, averaged over squares of side `stride`. OpenCV is fastest for an integer factor."""
    pixels = image.pixels[box]
    if stride > 1:
        scale_x, scale_y = (1 / min(stride, side) for side in pixels.shape[1::-1])
        pixels = np.atleast_3d(cv2.resize(pixels, None, fx=scale_x, fy=scale_y, interpolation=cv2.INTER_AREA))
    return to_rgb8(image, np.ascontiguousarray(pixels))


def render_preview(session: Session, key: str, requested_rect: Rect, stride: int) -> Preview | None:
    """Return the part of the version or layer `key` that is in `requested_rect`, downsampled by at least `stride`."""
    full_rect = session.get_rect(key)
    if not (rect := full_rect.intersect(requested_rect)):
        return None
    area = math.prod(rect.shape)
    stride = max(stride, math.ceil(math.sqrt(area / MAX_PREVIEW_PIXELS)))
    if session.is_layer(key):
        mask = max_pool_mask(session.get_layer(key).to_mask(rect), stride)  # so that a single pixel stays visible
        url = _encode_data_url(Image.fromarray(mask), "png", transparency=0, compress_level=1)
    else:
        rgb = downsample_to_rgb8(session.get_image(key), rect.to_box(full_rect), stride)
        is_lossless = stride == 1 and area <= MAX_LOSSLESS_PIXELS
        url = _encode_data_url(Image.fromarray(rgb), "png", compress_level=1) if is_lossless else encode_jpeg_url(rgb)
    return {"id": key, "rect": list(rect), "stride": stride, "url": url}


def render_overview(session: Session, key: str) -> Preview | None:
    """Return the whole version or layer `key`, with no side above `MAX_OVERVIEW_SIDE`."""
    rect = session.get_rect(key)
    return render_preview(session, key, rect, math.ceil(max(rect.shape) / MAX_OVERVIEW_SIDE))
