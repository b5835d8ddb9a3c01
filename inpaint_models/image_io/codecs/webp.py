"""WebP. imagecodecs decodes it, and Pillow, which writes the metadata chunks, encodes it."""

import struct
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import imagecodecs

from .. import dropped
from ..bitmap import Bitmap, EncodedFile, create_bitmap
from ..formats import CORRUPT_FILE, check_frame_count, check_size
from ..metadata import collect_metadata
from ..metadata.exif import Exif
from . import pillow
from .quality import select_encoding

_QUALITIES = (98, 100)
_LOSSLESS = {"lossless": True, "quality": 50}  # this quality is the compression effort


def read(file: BinaryIO, max_pixels: int) -> Bitmap:
    data = file.read()
    if len(data) < 8 + int.from_bytes(data[4:8], "little"):
        raise ValueError(CORRUPT_FILE)
    info, chunks = imagecodecs.webp_info(data), dict(_iterate_chunks(data))
    check_frame_count(info["frames"])
    height, width, _ = info["shape"][-3:]
    check_size(width, height, max_pixels)
    metadata = collect_metadata(Exif.from_bytes(chunks.get(b"EXIF")), [chunks.get(b"XMP ")])
    photo = create_bitmap(imagecodecs.webp_decode(data, index=0), 8).replace(
        icc_profile=chunks.get(b"ICCP") or None,
        metadata=metadata,
        notes=dropped.select_notes({dropped.CONTENT_CREDENTIALS: b"C2PA" in chunks}),
    )
    photo = photo.to_upright(metadata.orientation)
    return photo if info["lossless"] else photo.with_lossy_source()


def write(photo: Bitmap, quality: int | None) -> EncodedFile:
    metadata = {"icc_profile": photo.icc_profile, "exif": photo.get_exif_bytes(), "xmp": photo.metadata.xmp}
    encode = partial(pillow.encode_image, photo.to_stored().to_bare_image(), "WEBP", exact=True, **metadata)
    if quality or not photo.lossy_source:
        return EncodedFile(encode(quality=quality) if quality else encode(**_LOSSLESS))
    options = [*({"quality": quality} for quality in _QUALITIES), _LOSSLESS]
    return EncodedFile(select_encoding(photo, (encode(**option) for option in options), imagecodecs.webp_decode))


def _iterate_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset = 12
    while offset + 8 <= len(data):
        chunk_type, size = struct.unpack_from("<4sI", data, offset)
        yield chunk_type, data[offset + 8 : offset + 8 + size]
        offset += 8 + size + size % 2
