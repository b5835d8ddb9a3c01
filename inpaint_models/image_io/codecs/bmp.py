"""BMP, through Pillow."""

import struct
from typing import BinaryIO

from PIL.BmpImagePlugin import BmpImageFile

from ..bitmap import Bitmap, EncodedFile
from . import pillow


def read(file: BinaryIO, max_pixels: int) -> Bitmap:
    photo = pillow.read_with_metadata(pillow.open_image(file, BmpImageFile, max_pixels))
    file.seek(14)
    header = file.read(124)
    if header.startswith(b"\x7c\0\0\0") and header[56:60] == b"DEBM":  # version 5, with an embedded ICC profile
        offset, size = struct.unpack_from("<II", header, 112)
        file.seek(14 + offset)
        return photo.replace(icc_profile=file.read()[:size])
    return photo


def write(photo: Bitmap, quality: int | None) -> EncodedFile:
    options = {"dpi": photo.metadata.dpi} if photo.metadata.dpi else {}
    return EncodedFile(pillow.encode_image(photo.to_bare_image(), "BMP", **options))
