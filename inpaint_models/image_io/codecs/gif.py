"""GIF, through Pillow."""

import io
from typing import BinaryIO

import numpy as np
from PIL.GifImagePlugin import GifImageFile

from ...messages import Message
from .. import dropped
from ..bitmap import Bitmap, EncodedFile
from . import pillow

_COLORS_REDUCED = Message("colors_reduced", "GIF cannot store more than 256 colors, so the colors were quantized.")
_ALPHA_REDUCED = Message("alpha_reduced", "GIF cannot store partial transparency, so it is not kept.")


def read(file: BinaryIO, max_pixels: int) -> Bitmap:
    data = file.read()
    photo = pillow.read_with_metadata(pillow.open_image(io.BytesIO(data), GifImageFile, max_pixels))
    return photo.with_notes(dropped.CONTENT_CREDENTIALS) if b"\x21\xff\x0bC2PA_GIF" in data else photo


def write(photo: Bitmap, quality: int | None) -> EncodedFile:
    image = photo.to_bare_image()
    has_partial_alpha = image.mode == "RGBA" or isinstance(image.info.get("transparency"), bytes)
    has_partial_alpha = has_partial_alpha and not np.isin(photo.pixels[..., -1], (0, 255)).all()
    notes = dropped.select_notes({_COLORS_REDUCED: image.getcolors(256) is None, _ALPHA_REDUCED: has_partial_alpha})
    return EncodedFile(pillow.encode_image(image, "GIF", comment=b"\n".join(photo.metadata.comments)), notes)
