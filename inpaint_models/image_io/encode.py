"""Converts an image to what the output format can store, with a note for each loss, and writes the file."""

import errno
import os
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..errors import InputError
from ..messages import Message
from ..utils.atomic_write import write_atomically
from ..utils.image_ops import get_max_value
from . import color
from .bitmap import Bitmap, get_oriented_view, invert_orientation, orient_regions
from .codecs import CODECS
from .formats import FORMAT_BY_SUFFIX, FORMATS, create_write_error, get_format
from .metadata import Metadata

_SYSTEM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOMEM, errno.EMFILE)  # no argument causes these
_NOTE_TEMPLATES = {
    "metadata_unsupported": "{format} cannot store EXIF, XMP or IPTC, so the metadata is not kept.",
    "gain_map_unsupported": "The HDR gain map is not kept in {format}, so the result is SDR.",
    "hdr_tone_mapped": "{format} cannot store this HDR image, so it was tone-mapped to SDR.",
    "cmyk_converted": "{format} cannot store CMYK, so the image was converted to RGB.",
    "alpha_flattened": "{format} cannot store transparency, so the image was composited onto white.",
    "bit_depth_reduced": "The {bit_depth}-bit samples were reduced to {new_bit_depth} bits for {format}.",
}


def save_image(
    photo: Bitmap,
    path: str | os.PathLike[str] | BinaryIO,
    format: str | None = None,
    *,
    strip_metadata: bool = False,
    quality: int | None = None,
) -> list[Message]:
    """Write `photo` atomically, with the options of `Photo.save`. Return a note for each part that was lost."""
    destination = Path(path) if isinstance(path, str | os.PathLike) else path
    name = str(destination if isinstance(destination, Path) else getattr(destination, "name", "the buffer"))
    if format is None and not isinstance(destination, Path) and Path(name).suffix.lower() not in FORMAT_BY_SUFFIX:
        format = photo.format or "PNG"
    if quality is not None and not (isinstance(quality, int | np.integer) and 1 <= quality <= 100):
        raise InputError(f"quality is an integer from 1 to 100, not {quality!r}")
    format = resolve_output_format(photo, Path(name), format)
    try:
        photo = _convert_metadata(photo.replace(notes=()), format, strip_metadata)
        photo = _convert_pixels(_convert_color_space(photo, format), format)
        data, notes = CODECS[format].write(photo, quality and int(quality))
        if isinstance(destination, Path):
            with write_atomically(destination) as temporary_path:
                temporary_path.write_bytes(data)
        else:
            destination.write(data)
    except (OSError, ValueError, RuntimeError, struct.error) as error:
        if isinstance(error, OSError) and error.errno in _SYSTEM_ERRORS:
            raise OSError(error.errno, error.strerror, name) from error
        raise create_write_error(name, getattr(error, "strerror", None) or str(error)) from error
    return [*photo.notes, *notes]


def resolve_output_format(photo: Bitmap, path: Path, format: str | None = None) -> str:
    """Return the name of `format`, or else of the format of `path`. Raises `InputError` if `photo` exceeds its size."""
    format_name = get_format(path) if format is None else FORMAT_BY_SUFFIX.get(f".{format}".lower())
    if format_name is None:
        raise InputError(f"format is one of {', '.join(FORMATS)}, not {format!r}")
    (width, height), max_side = photo.size, FORMATS[format_name].max_side
    if max(width, height) > max_side:
        raise create_write_error(
            path, f"the image is {width}×{height}, and {format_name} supports at most {max_side:,} pixels a side"
        )
    return format_name


def _add_note(photo: Bitmap, code: str, format_name: str, **parameters: int) -> Bitmap:
    return photo.with_notes(Message(code, _NOTE_TEMPLATES[code], format=format_name, **parameters))


def _select_mode(mode: str, format_name: str) -> str:
    """Return the mode of the format that loses the least of `mode`."""
    candidates = mode, mode.replace("L", "RGB"), mode[:-1], "RGB"
    return next(candidate for candidate in candidates if candidate in FORMATS[format_name].modes)


def _convert_metadata(photo: Bitmap, format_name: str, strip_metadata: bool) -> Bitmap:
    features = FORMATS[format_name].features
    if strip_metadata or format_name != photo.format or "orientation" not in features:
        photo = photo.replace(orientation=1)
    if strip_metadata:
        exif_profile = color.create_exif_profile(photo.mode, photo.metadata.exif)
        if exif_profile and exif_profile == photo.implied_profile:  # only the EXIF specifies the color space
            photo = photo.replace(icc_profile=exif_profile)
        return photo.replace(metadata=Metadata())
    height, width, _ = get_oriented_view(photo.pixels, photo.orientation).shape
    metadata = orient_regions(photo.metadata, photo.size, invert_orientation(photo.orientation))
    metadata = metadata.with_size(width, height)
    if "xmp" in features:
        metadata = metadata.move_to_xmp(features)
    elif format_name != photo.format and metadata.has_content():
        photo = _add_note(photo, "metadata_unsupported", format_name)
    return photo.replace(metadata=metadata)


def _convert_color_space(photo: Bitmap, format_name: str) -> Bitmap:
    """Specify the color space in a way that the format supports, with the same appearance."""
    features, mode = FORMATS[format_name].features, _select_mode(photo.mode, format_name)
    if photo.gain_map and "gain_map" not in features:
        photo = _add_note(photo.replace(gain_map=None), "gain_map_unsupported", format_name)
    if color.is_hdr(photo) and "cicp" not in features:
        photo = _add_note(photo, "hdr_tone_mapped", format_name)
    if photo.mode == "CMYK" != mode:
        photo = _add_note(photo, "cmyk_converted", format_name)
    # Pillow converts CMYK at 8 bits, and no format is written with floats.
    is_8_bit = photo.mode == "CMYK" != mode or photo.pixels.dtype.kind == "f"
    if photo.bit_depth > (max_bit_depth := 8 if is_8_bit else FORMATS[format_name].max_bit_depth):
        photo = _add_note(
            photo, "bit_depth_reduced", format_name, bit_depth=photo.bit_depth, new_bit_depth=max_bit_depth
        )

    if photo.cicp and "cicp" in features:
        return photo if format_name == photo.format else photo.replace(icc_profile=None)
    if "icc" not in features or (photo.mode.startswith("L") and mode.startswith("RGB")):
        return color.convert_to_srgb(photo)
    return photo if format_name == photo.format else color.convert_to_icc(photo)


def _convert_pixels(photo: Bitmap, format_name: str) -> Bitmap:
    """Convert to a mode and a dtype that the format supports."""
    format, mode = FORMATS[format_name], _select_mode(photo.mode, format_name)
    if format_name != photo.format:
        photo = photo.replace(color_key=None)
    if photo.indexed is not None:
        keeps_alpha = photo.mode != "RGBA" or "palette_alpha" in format.features
        if photo.indexed.mode in format.modes and keeps_alpha and photo.indexed.size == photo.size:
            return photo
        photo = photo.replace(indexed=None)
    if photo.mode != mode and photo.color_key is None:
        drops_alpha = photo.mode.endswith("A") and not mode.endswith("A")
        if drops_alpha and photo.pixels[..., -1].min() < get_max_value(photo.pixels.dtype):
            photo = _add_note(photo, "alpha_flattened", format_name)
        photo = photo.convert(mode)
    return photo if format.max_bit_depth > 8 and photo.pixels.dtype.kind != "f" else photo.to_uint8()
