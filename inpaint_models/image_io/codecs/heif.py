"""HEIC, through pillow-heif. libheif applies the crop and the rotation itself."""

import io
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pillow_heif

from ..bitmap import Bitmap, EncodedFile, create_bitmap, unpremultiply_alpha
from ..formats import check_size
from ..metadata import collect_metadata
from ..metadata.exif import PREFIX, Exif
from . import miaf

_QUALITIES = (72, 85)
_NCLX_KEYS = ("color_primaries", "transfer_characteristics", "matrix_coefficients", "full_range_flag")
_KEPT_PROPERTIES = (
    "pixel_aspect_ratio",
    "content_light_level",
    "mastering_display_colour_volume",
    "ambient_viewing_environment",
    "nominal_diffuse_white_luminance",
)


@dataclass(frozen=True)
class HeifSettings(miaf.Settings):
    properties: dict[str, Any] = field(default_factory=dict)


def read(file: BinaryIO, max_pixels: int) -> Bitmap:
    heif = _open_heif(data := file.read())
    (width, height), info = heif.size, heif.info
    check_size(width, height, max_pixels)
    auxiliary_types = [*info.get("aux", ()), *(["depth"] if info["depth_images"] else [])]
    photo = _decode_image(heif).replace(
        icc_profile=info.get("icc_profile") or None,
        metadata=collect_metadata(Exif.from_bytes(info["exif"]), [info.get("xmp")]),
        notes=miaf.find_dropped_parts(data, auxiliary_types, len(heif)),
    )
    settings = HeifSettings(
        chroma=400 if photo.mode == "L" else info.get("chroma", 444),
        nclx=miaf.Nclx._make(map(nclx.get, _NCLX_KEYS)) if (nclx := info.get("nclx_profile")) else None,
        bytes_per_pixel=len(data) / (width * height),
        properties={name: info[name] for name in _KEPT_PROPERTIES if name in info},
    )
    return miaf.apply_settings(photo, settings)


def _open_heif(data: bytes) -> pillow_heif.HeifFile:
    return pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _decode_image(heif: pillow_heif.HeifFile) -> Bitmap:
    photo = create_bitmap(np.array(heif), heif.info["bit_depth"])
    return photo.replace(pixels=unpremultiply_alpha(photo.pixels)) if heif.premultiplied_alpha else photo


def _decode_pixels(data: bytes) -> np.ndarray:
    return _decode_image(_open_heif(data)).pixels


def write(photo: Bitmap, quality: int | None) -> EncodedFile:
    settings, encode = photo.get_settings(HeifSettings), partial(_encode_file, photo)
    return EncodedFile(miaf.encode_image(photo, settings, quality, _QUALITIES, encode, _decode_pixels))


def _encode_file(photo: Bitmap, parameters: miaf.Parameters) -> bytes:
    exif = photo.get_exif_bytes()
    pillow_heif.encode(
        f"{photo.mode};16" if parameters.bit_depth > 8 else photo.mode,
        photo.size,
        photo.pixels.tobytes(),
        file := io.BytesIO(),
        quality=-1 if parameters.quality == miaf.LOSSLESS else parameters.quality,
        chroma=max(parameters.chroma, 420),
        bit_depth=max(parameters.bit_depth, 10),  # applies only to 16-bit input
        enc_params={"preset": "veryfast"},
        icc_profile=photo.icc_profile,
        exif=PREFIX + exif if exif else None,
        xmp=photo.metadata.xmp or None,
        **dict(zip(_NCLX_KEYS, map(int, parameters.nclx))),
        **photo.get_settings(HeifSettings).properties,
    )
    return file.getvalue()
