"""The supported file formats, their capabilities, and the limits on image size."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import InputError
from ..messages import Message

MAX_PIXELS = 200_000_000
MAX_SIDE = 100_000
CORRUPT_FILE = "the file is damaged or truncated"
FORMAT_BY_SUFFIX = {
    ".jpg": "JPEG", ".jpeg": "JPEG", ".jpe": "JPEG", ".jfif": "JPEG", ".mpo": "JPEG",
    ".png": "PNG", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF", ".bmp": "BMP", ".gif": "GIF",
    ".avif": "AVIF", ".heic": "HEIF", ".heif": "HEIF", ".hif": "HEIF",
}  # fmt: skip

# "xmp" implies EXIF. "cicp" is the code points of ITU-T H.273, and "text" is PNG's keyword-text pairs.
Feature = Literal["icc", "cicp", "xmp", "iptc", "comments", "text", "orientation", "gain_map", "palette_alpha"]


@dataclass(frozen=True)
class Format:
    modes: tuple[str, ...]
    features: set[Feature]
    max_side: int = MAX_SIDE
    max_bit_depth: int = 8


FORMATS = {
    "JPEG": Format(("L", "RGB", "CMYK"), {"icc", "xmp", "orientation", "iptc", "comments", "gain_map"}, 65_500),
    "PNG": Format(
        ("1", "P", "L", "LA", "RGB", "RGBA"),
        {"icc", "cicp", "xmp", "orientation", "iptc", "comments", "text", "palette_alpha"},
        max_bit_depth=16,
    ),
    "WEBP": Format(("RGB", "RGBA"), {"icc", "xmp", "orientation"}, 16_383),
    "TIFF": Format(
        ("1", "P", "L", "LA", "RGB", "RGBA", "CMYK"), {"icc", "xmp", "orientation", "iptc"}, max_bit_depth=16
    ),
    "BMP": Format(("1", "P", "L", "RGB"), set()),
    "GIF": Format(("P", "L", "RGB", "RGBA"), {"comments", "palette_alpha"}, 65_535),
    "AVIF": Format(("L", "LA", "RGB", "RGBA"), {"icc", "cicp", "xmp", "orientation"}, 32_768, 12),
    "HEIF": Format(("L", "RGB", "RGBA"), {"icc", "cicp", "xmp"}, 32_768, 12),
}


def create_write_error(path: object, reason: str) -> InputError:
    return InputError(Message("cannot_write", "cannot write {path}: {reason}", path=str(path), reason=reason))


def get_format(path: Path) -> str:
    """Return the name of the format that the extension of `path` selects."""
    if path.suffix.lower() not in FORMAT_BY_SUFFIX:
        raise create_write_error(path, f"the extension must be one of {', '.join(FORMAT_BY_SUFFIX)}")
    return FORMAT_BY_SUFFIX[path.suffix.lower()]


def get_suffix(format_name: str | None) -> str:
    """Return the usual extension of `format_name`, or ".png" for None."""
    return next(suffix for suffix, name in FORMAT_BY_SUFFIX.items() if name == (format_name or "PNG"))


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise InputError(
            f"{width}×{height} = {width * height:,} pixels is more than the limit of {max_pixels:,} "
            f"({max_pixels / 1e6:g} megapixels)"
        )
    if not width * height:
        raise InputError(f"the image is empty ({width}×{height})")
    if max(width, height) > MAX_SIDE:
        raise InputError(f"{width}×{height} is longer than the limit of {MAX_SIDE:,} pixels a side")


def check_frame_count(frame_count: int) -> None:
    if frame_count > 1:
        raise InputError(f"it has {frame_count} frames or pages; animations and multi-page files are not supported")
