"""Color spaces, and conversion between the ways in which formats specify them.

Code points are those of ITU-T H.273, which PNG's cICP chunk and the nclx box of AVIF and HEIC share.
"""

import struct
from collections.abc import Sequence

import imagecodecs
import numpy as np
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from .bitmap import Bitmap
from .metadata.exif import Exif

BT709, UNSPECIFIED, SRGB, PQ, HLG = 1, 2, 13, 16, 18
_D65, _ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
# The x and y chromaticities of white, red, green and blue
_SMPTE_170 = (*_D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
_PRIMARIES = {
    BT709: (*_D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060),
    4: (*_ILLUMINANT_C, 0.670, 0.330, 0.210, 0.710, 0.140, 0.080),
    5: (*_D65, 0.640, 0.330, 0.290, 0.600, 0.150, 0.060),
    6: _SMPTE_170,
    7: _SMPTE_170,
    8: (*_ILLUMINANT_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
    22: (*_D65, 0.630, 0.340, 0.295, 0.605, 0.155, 0.077),
}
_ADOBE_RGB, _ADOBE_GAMMA = (*_D65, 0.640, 0.330, 0.210, 0.710, 0.150, 0.060), 563 / 256
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}  # by transfer code; the other SDR transfers are displayed as sRGB
_DIFFUSE_WHITE_NITS = 203  # ITU-R BT.2408
_KNEE = 0.6  # tone mapping preserves luminance below this fraction of diffuse white


def _srgb_to_linear(values: np.ndarray) -> np.ndarray:
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def _linear_to_srgb(linear: np.ndarray) -> np.ndarray:
    return np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def create_profile(mode: str, chromaticities: Sequence[float] | None, gamma: float | None) -> bytes | None:
    """Return an ICC profile, or None for sRGB and for invalid values. `chromaticities` and `gamma` default to sRGB."""
    is_gray, srgb_points = mode.startswith("L"), _PRIMARIES[BT709]
    points = np.reshape(chromaticities if chromaticities and len(chromaticities) == 8 else srgb_points, (4, 2))
    if (is_gray or np.allclose(points.ravel(), srgb_points, atol=0.002)) and (gamma is None or abs(gamma - 2.2) < 0.01):
        return None
    if mode == "CMYK" or points[:, 1].min() <= 0 or not 0.01 < (gamma or 1) < 100:
        return None
    white_point, *primaries = np.column_stack([points, np.ones(4)]).tolist()
    curve = None if gamma else np.rint(65535 * _srgb_to_linear(np.linspace(0, 1, 1024))).astype(np.uint16)
    try:
        data = imagecodecs.cms_profile(
            "gray" if is_gray else "rgb",
            whitepoint=white_point,
            primaries=None if is_gray else np.ravel(primaries).tolist(),
            gamma=gamma,
            transferfunction=curve,
        )
    except imagecodecs.CmsError:
        return None
    return data[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + data[36:]  # a fixed date makes outputs reproducible


def create_exif_profile(mode: str, exif: Exif) -> bytes | None:
    """Return the profile that `exif` implies. Cameras signal Adobe RGB only by an index or by primaries."""
    color_space = exif.get_numbers(IFD.Exif, Tag.ColorSpace)
    if exif.get_bytes(IFD.Exif, IFD.Interop, 1).startswith(b"R03") or color_space == [2]:
        return create_profile(mode, _ADOBE_RGB, _ADOBE_GAMMA)
    points = exif.get_numbers(Tag.WhitePoint) + exif.get_numbers(Tag.PrimaryChromaticities)
    if color_space == [1] or not points:
        return None
    return create_profile(mode, points, next(iter(exif.get_numbers(IFD.Exif, Tag.Gamma)), None))


def with_code_points[AnyBitmap: Bitmap](photo: AnyBitmap, primaries: int, transfer: int) -> AnyBitmap:
    cicp = BT709 if primaries == UNSPECIFIED else primaries, SRGB if transfer == UNSPECIFIED else transfer
    is_sdr = transfer not in (PQ, HLG)
    profile = create_profile(photo.mode, _PRIMARIES.get(primaries), _GAMMAS.get(transfer)) if is_sdr else None
    return photo.replace(cicp=None if cicp == (BT709, SRGB) else cicp, implied_profile=profile)


def is_hdr(photo: Bitmap) -> bool:
    return photo.cicp is not None and photo.cicp[1] in (PQ, HLG)


def convert_to_icc[AnyBitmap: Bitmap](photo: AnyBitmap) -> AnyBitmap:
    """Specify the color space of `photo` by `icc_profile` alone. HDR pixels are tone-mapped."""
    if photo.cicp and is_hdr(photo):
        tone_mapped = photo.with_srgb_pixels(_tone_map(photo.pixels, photo.cicp[1]))
        photo = with_code_points(tone_mapped, photo.cicp[0], SRGB)
    signature = {"L": b"GRAY", "R": b"RGB ", "C": b"CMYK"}[photo.mode[0]]
    matching = (data for data in (photo.icc_profile, photo.implied_profile) if data and data[16:20] == signature)
    return photo.replace(icc_profile=next(matching, None), cicp=None, implied_profile=None)


def convert_to_srgb[AnyBitmap: Bitmap](photo: AnyBitmap) -> AnyBitmap:
    """Convert `photo` to untagged gray or RGB with the same appearance. Alpha and bit depth are preserved."""
    photo = convert_to_icc(photo.convert("RGB") if photo.mode == "CMYK" else photo)
    if not (profile := photo.icc_profile):
        return photo
    photo = photo.to_uint8() if photo.pixels.dtype.kind == "f" else photo
    channel_count = 1 if photo.mode.startswith("L") else 3
    colors = np.ascontiguousarray(photo.pixels[..., :channel_count])
    try:
        srgb = imagecodecs.cms_transform(
            colors if channel_count == 3 else colors[..., 0],
            profile,
            imagecodecs.cms_profile("srgb"),
            colorspace="rgb" if channel_count == 3 else "gray",
            planar=False,
            outcolorspace="rgb",
            outplanar=False,
        )[..., :channel_count]
    except imagecodecs.CmsError:  # viewers also ignore a corrupt profile
        srgb = colors
    if (np.maximum(srgb, colors) - np.minimum(srgb, colors)).max() <= np.iinfo(srgb.dtype).max // 255:
        return photo.replace(icc_profile=None)  # the profile was sRGB: avoid rounding errors, and keep the palette
    return photo.with_srgb_pixels(np.dstack([srgb, photo.pixels[..., channel_count:]]))


def to_rgb8(photo: Bitmap, pixels: np.ndarray) -> np.ndarray:
    """Convert `pixels`, which are in the mode and color space of `photo`, to H,W,3 uint8 sRGB."""
    return convert_to_srgb(photo.replace(pixels=pixels, indexed=None)).convert("RGB").to_uint8().pixels


def _tone_map(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """Convert from the PQ or HLG `transfer` to that of sRGB. Highlights roll off above `_KNEE`, and keep their hue."""
    max_value, channel_count = np.iinfo(pixels.dtype).max, 1 if pixels.shape[2] < 3 else 3
    signal = np.linspace(0, 1, max_value + 1)
    if transfer == PQ:
        power = signal ** (32 / 2523)
        table = 10_000 * (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (16384 / 2610)
    else:
        table = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    table, result = table.astype(np.float32), pixels.copy()
    for rows in np.array_split(result[..., :channel_count], 1 + pixels.size // 2**22):
        linear = table[rows]
        if transfer == HLG:  # the OOTF of ITU-R BT.2100 for a display of 1,000 nits
            luminance = linear @ np.array([[0.2627], [0.6780], [0.0593]], np.float32) if channel_count == 3 else linear
            linear = linear * 1000 * luminance**0.2
        linear /= _DIFFUSE_WHITE_NITS
        peak = np.maximum(linear.max(2, keepdims=True), _KNEE)
        excess = (peak - _KNEE) / (1 - _KNEE)
        linear *= (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak
        rows[:] = np.rint(max_value * _linear_to_srgb(linear))
    return result
