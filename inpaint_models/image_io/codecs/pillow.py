"""Conversion to and from Pillow images, for the user's images and for the codecs that use Pillow."""

import io
import struct
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from ...errors import InputError
from ..bitmap import Bitmap
from ..formats import check_frame_count, check_size
from ..metadata import collect_metadata
from ..metadata.exif import Exif

# Prefixes of the PNG keywords whose value is other metadata, or an editor's source document
NON_TEXT_KEYWORDS = ("XML:com.adobe.xmp", "Raw profile type", "application/")


def open_image(file: BinaryIO, plugin: type[ImageFile.ImageFile], max_pixels: int) -> Image.Image:
    """Read the header with `plugin`. `Image.open` would apply the process-wide `Image.MAX_IMAGE_PIXELS` instead."""
    image = plugin(file)
    check_size(*image.size, max_pixels)
    check_frame_count(getattr(image, "n_frames", 1))
    return image


def encode_image(image: Image.Image, format_name: str, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), format_name, **options)
    return file.getvalue()


def read_pixels(image: Image.Image) -> Bitmap:
    """Return `image` in its stored orientation, without metadata."""
    if image.mode in ("I", "F", "LAB", "HSV"):
        raise InputError(f"pixels of mode {image.mode} are not supported; save it as 8- or 16-bit gray, RGB or CMYK")
    indexed, color_key = image.copy() if image.mode in ("1", "P") else None, image.info.get("transparency")
    if image.mode.startswith("I;16"):
        return Bitmap(np.asarray(image).astype(np.uint16)[..., None], "L")
    if image.mode not in ("L", "LA", "RGB", "RGBA", "CMYK"):
        color_mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image.convert({"1": "L", "La": "LA"}.get(image.mode, color_mode))
    photo = Bitmap(np.asarray(image).reshape(image.height, image.width, -1), image.mode, indexed=indexed)
    if color_key is not None and photo.mode in ("L", "RGB"):
        return photo.expand_color_key(color_key if isinstance(color_key, tuple) else (color_key,))
    return photo


def read_with_metadata(image: Image.Image) -> Bitmap:
    """Return `image` upright, with the ICC profile and the metadata that Pillow read."""
    exif = image.info.get("exif")
    if image.format == "TIFF":  # its tags are read from the file, which `load` closes
        with suppress(ValueError, OSError, TypeError, struct.error):
            exif = image.getexif().tobytes()
    image.load()
    packet, comment = (v.encode() if isinstance(v, str) else v for v in map(image.info.get, ("xmp", "comment")))
    text = [(key, value) for key, value in getattr(image, "text", {}).items() if not key.startswith(NON_TEXT_KEYWORDS)]
    dpi = None if image.format == "TIFF" else image.info.get("dpi")
    metadata = collect_metadata(Exif.from_bytes(exif and bytes(exif)), [packet], comments=[comment], text=text, dpi=dpi)
    orientation = metadata.orientation
    with suppress(ValueError, SyntaxError, struct.error):  # `load` rotates a TIFF, and the user may have rotated it
        orientation = image.getexif().get(Tag.Orientation, 1)
    if image.info.get("original_orientation") in range(1, 9):  # pillow-heif has applied it, and reset the EXIF tag
        metadata = replace(metadata, orientation=image.info["original_orientation"])
    photo = read_pixels(image).replace(icc_profile=image.info.get("icc_profile") or None, metadata=metadata)
    return photo.to_upright(int(orientation) if orientation in range(1, 9) else 1)
