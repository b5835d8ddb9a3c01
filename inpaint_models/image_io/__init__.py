"""Reading and writing images with their metadata, and reading masks."""

from .color import convert_to_srgb, to_rgb8
from .decode import load_image, load_rgb
from .encode import save_image
from .mask import fit_mask, read_mask, resize_mask, write_mask
from .photo import Photo

__all__ = [
    "Photo",
    "convert_to_srgb",
    "fit_mask",
    "load_image",
    "load_rgb",
    "read_mask",
    "resize_mask",
    "save_image",
    "to_rgb8",
    "write_mask",
]
