"""Converts files, Pillow images, arrays and tensors to `Photo`."""

import io
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO, Union

import numpy as np
from PIL import Image

from ..errors import InputError
from ..messages import Message
from . import color
from .bitmap import MODE_BY_CHANNELS, Bitmap, get_oriented_view, orient_regions
from .codecs import CODECS, identify_format, jpeg, pillow
from .formats import CORRUPT_FILE, FORMATS, MAX_PIXELS, check_size
from .photo import Photo

if TYPE_CHECKING:
    import torch

File = str | os.PathLike[str] | io.BytesIO
ImageInput = Union[File, Image.Image, np.ndarray, "torch.Tensor", Photo]


def convert_tensor(image: Any) -> Any:
    """Convert an H,W, C,H,W or 1,C,H,W tensor to a channels-last array. Any other `image` is returned unchanged."""
    # Importing torch takes seconds, and a caller with a tensor has imported it. Another thread may be importing it.
    tensor_class: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    if not isinstance(image, tensor_class):
        return image
    tensor = image[0] if image.ndim == 4 and len(image) == 1 else image
    if tensor.ndim != 2 and not (tensor.ndim == 3 and len(tensor) in MODE_BY_CHANNELS):
        raise InputError(f"a tensor has the shape H,W or C,H,W with 1 to 4 channels, not {tuple(image.shape)}")
    array = (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
    return np.moveaxis(array, 0, -1) if array.ndim == 3 else array


def load_image(image: ImageInput, max_pixels: int = MAX_PIXELS) -> Photo:
    """Return `image` as an upright `Photo`. Raises `InputError` if it is unreadable or larger than `max_pixels`."""
    image = convert_tensor(image)
    if isinstance(image, Photo):
        return image
    if isinstance(image, np.ndarray):
        return _load_array(image, max_pixels)
    if isinstance(image, Image.Image):
        with _translate_errors("the image"):
            check_size(*image.size, max_pixels)
            return _create_photo(_load_pillow_image(image))
    with _open_file(image) as (file, format_name):
        return _create_photo(CODECS[format_name].read(file, max_pixels).replace(format=format_name))


def load_rgb(file: File, side: int | None = None) -> np.ndarray:
    """Return upright H,W,3 uint8 pixels. A JPEG is downscaled while decoding, to no less than `side` pixels a side."""
    with _open_file(file) as (stream, format_name):
        if format_name == "JPEG":
            photo = jpeg.read_draft(stream, MAX_PIXELS, side)
        else:
            photo = CODECS[format_name].read(stream, MAX_PIXELS)
        return photo.convert("RGB").to_uint8().pixels


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    """Raise the decoders' exceptions as `InputError`."""
    unspecific = (struct.error, LookupError, TypeError, ArithmeticError, SyntaxError)
    try:
        yield
    except (*unspecific, OSError, ValueError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        reason = CORRUPT_FILE if isinstance(error, unspecific) else getattr(error, "strerror", None) or str(error)
        raise InputError(Message("cannot_read", "{path}: {reason}", path=path, reason=reason)) from error


@contextmanager
def _open_file(file: File) -> Iterator[tuple[BinaryIO, str]]:
    """Yield a seekable stream at offset 0, and the name of its format."""
    if not isinstance(file, str | os.PathLike | io.BytesIO):
        raise InputError(f"an image is a path, a Pillow image, a NumPy array or a tensor, not {type(file).__name__}")
    with (
        _translate_errors("the file" if isinstance(file, io.BytesIO) else os.fspath(file)),
        io.BytesIO(file.getvalue()) if isinstance(file, io.BytesIO) else open(file, "rb") as stream,
    ):
        seekable = stream if stream.seekable() else io.BytesIO(stream.read())
        if not (format_name := identify_format(seekable.read(256))):
            raise InputError(f"not an image in a supported format ({', '.join(FORMATS)})")
        seekable.seek(0)
        yield seekable, format_name


def _create_photo(bitmap: Bitmap) -> Photo:
    """Apply the metadata that has the same meaning in every format."""
    metadata = bitmap.metadata
    if not (bitmap.icc_profile or bitmap.cicp or bitmap.implied_profile):
        bitmap = bitmap.replace(implied_profile=color.create_exif_profile(bitmap.mode, metadata.exif))
    height, width, _ = get_oriented_view(bitmap.pixels, metadata.orientation).shape  # as stored
    bitmap = bitmap.replace(metadata=orient_regions(metadata, (width, height), metadata.orientation))
    return Photo.from_bitmap(bitmap.with_notes(*metadata.notes))


def _load_pillow_image(image: Image.Image) -> Bitmap:
    photo = pillow.read_with_metadata(image)
    if image.format in ("JPEG", "MPO"):
        return photo.replace(format="JPEG", settings=jpeg.JpegSettings.from_image(image)).with_lossy_source()
    if nclx := image.info.get("nclx_profile"):
        photo = color.with_code_points(photo, nclx["color_primaries"], nclx["transfer_characteristics"])
    elif not photo.icc_profile and "srgb" not in image.info:
        gamma = image.info.get("gamma")
        profile = color.create_profile(photo.mode, image.info.get("chromaticity"), 1 / gamma if gamma else None)
        photo = photo.replace(icc_profile=profile)
    return photo.replace(format=image.format if image.format in FORMATS else None)


def _load_array(array: np.ndarray, max_pixels: int) -> Photo:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in MODE_BY_CHANNELS:
        raise InputError(f"an array has the shape H,W or H,W,C with 1 to 4 channels, not {array.shape}")
    check_size(pixels.shape[1], pixels.shape[0], max_pixels)
    if pixels.dtype.kind == "f":
        if np.nanmax(pixels) > 2 or np.nanmin(pixels) < -0.25:  # resampling can overshoot [0, 1]
            raise InputError(f"floats must lie in [0, 1], not [{np.nanmin(pixels):g}, {np.nanmax(pixels):g}]")
        pixels = pixels.astype(np.float32, copy=False)
    elif pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"an array holds uint8, uint16 or floats in [0, 1], not {array.dtype}")
    return Photo(np.ascontiguousarray(pixels), MODE_BY_CHANNELS[pixels.shape[2]])
