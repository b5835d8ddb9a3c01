"""The parts that AVIF and HEIC share: color signaling, auxiliary data, and the choice of encoder parameters."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...messages import Message
from .. import color, dropped
from ..bitmap import Bitmap
from .isobmff import iterate_boxes
from .quality import select_encoding

IDENTITY, BT601, BT2020 = 0, 6, 9  # H.273 matrix coefficients. Only the identity is exactly invertible
LOSSLESS = 100  # the quality
_C2PA_UUID = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")


class Nclx(NamedTuple):
    primaries: int
    transfer: int
    matrix: int
    full_range: bool = True


@dataclass(frozen=True)
class Settings:
    chroma: int = 420  # the subsampling: 400, 420, 422 or 444
    nclx: Nclx | None = None
    bytes_per_pixel: float = 0  # of the source file

    @property
    def is_lossless(self) -> bool:
        """No field marks a file as lossless, but lossy files rarely use the identity matrix."""
        return self.nclx is not None and self.nclx.matrix == IDENTITY


class Parameters(NamedTuple):
    quality: int
    chroma: int
    bit_depth: int
    nclx: Nclx


def apply_settings(photo: Bitmap, settings: Settings) -> Bitmap:
    """Attach `settings`, and the color space that they specify, to the upright `photo`."""
    if settings.nclx and not photo.icc_profile:
        photo = color.with_code_points(photo, settings.nclx.primaries, settings.nclx.transfer)
    photo = photo.replace(settings=settings)
    return photo if settings.is_lossless else photo.with_lossy_source()


def find_dropped_parts(data: bytes, auxiliary_types: Iterable[str], image_count: int) -> tuple[Message, ...]:
    """Return notes for the file `data`, whose primary image has auxiliary images of the URNs `auxiliary_types`."""
    boxes, urns = list(iterate_boxes(data)), " ".join(auxiliary_types)
    content_by_type = dict(boxes)
    return dropped.select_notes(
        {
            dropped.GAIN_MAP: "gainmap" in urns or b"tmap" in content_by_type[b"ftyp"],
            dropped.DEPTH_MAP: "depth" in urns or "auxid:2" in urns,
            # `sefd` is Samsung's trailer.
            dropped.MOTION_VIDEO: b"mpvd" in content_by_type
            or b"MotionPhoto_Data" in content_by_type.get(b"sefd", b""),
            dropped.CONTENT_CREDENTIALS: any(content.startswith(_C2PA_UUID) for _, content in boxes),
            dropped.describe_secondary_images(image_count): image_count > 1,
        }
    )


def encode_image(
    photo: Bitmap,
    settings: Settings,
    quality: int | None,
    default_qualities: tuple[int, ...],
    encode: Callable[[Parameters], bytes],
    decode: Callable[[bytes], np.ndarray],
) -> bytes:
    """Encode at `quality`, or else at the first of `default_qualities` that `select_encoding` accepts.

    After those come the last one without chroma subsampling, and lossless encoding.
    """
    lossless = _get_parameters(photo, settings, LOSSLESS)
    if quality or settings.is_lossless:
        return encode(_get_parameters(photo, settings, quality) if quality else lossless)
    if settings.chroma == 400:  # gray has no matrix, so only its size shows that the source was lossless
        data = encode(lossless)
        if len(data) <= 2 * settings.bytes_per_pixel * photo.size[0] * photo.size[1]:
            return data
    candidates = [_get_parameters(photo, settings, quality) for quality in default_qualities]
    candidates += [candidates[-1]._replace(chroma=444), lossless]
    return select_encoding(photo, map(encode, dict.fromkeys(candidates)), decode)


def _get_parameters(photo: Bitmap, settings: Settings, quality: int) -> Parameters:
    default_code_points = (color.UNSPECIFIED,) * 2 if photo.icc_profile else (color.BT709, color.SRGB)
    primaries, transfer = photo.cicp or default_code_points
    nclx = settings.nclx or Nclx(primaries, transfer, BT2020 if primaries == 9 else BT601)
    if quality == LOSSLESS:
        nclx = nclx._replace(matrix=IDENTITY, full_range=True)
    if photo.mode.startswith("L") and nclx.matrix == IDENTITY:
        nclx = nclx._replace(matrix=BT601)
    bit_depth = 8 if photo.bit_depth == 8 else 10 if photo.bit_depth <= 10 else 12
    return Parameters(quality, 444 if quality == LOSSLESS else settings.chroma, bit_depth, nclx)
