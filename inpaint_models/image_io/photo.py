"""The public image class. It is separate from `Bitmap` because `save` imports the codecs, which construct bitmaps."""

import logging
import os
from typing import BinaryIO, Self

import numpy as np

from .bitmap import Bitmap
from .encode import save_image

logger = logging.getLogger(__name__)


class Photo(Bitmap):
    """An image with its bit depth, color space and metadata. `pixels` is H,W,C, upright as it is displayed."""

    gain_map: "Photo | None"

    @classmethod
    def from_bitmap(cls, bitmap: Bitmap) -> Self:
        return cls(**vars(bitmap)).replace(gain_map=bitmap.gain_map and cls.from_bitmap(bitmap.gain_map))

    def with_fill(self, pixels: np.ndarray, mask: np.ndarray) -> Self:
        """Return the photo with the inpainted `pixels`, and without the tags of whatever the H,W `mask` covered.

        The result's `notes` name the removed tags.
        """
        metadata, notes = self.metadata.remove_regions(mask)
        return self.replace(pixels=pixels, metadata=metadata).with_notes(*notes)

    def save(
        self,
        path: str | os.PathLike[str] | BinaryIO,
        format: str | None = None,
        *,
        strip_metadata: bool = False,
        quality: int | None = None,
    ) -> None:
        """Write the file atomically, in the format of its extension. Whatever the format cannot store is logged.

        Args:
            path: A path or a binary file object. An unnamed file gets the photo's format, or PNG if it has none.
            format: A format such as "JPEG" or "png", which overrides the extension.
            strip_metadata: Keep only the color space and the gain map, and store the image upright.
            quality: From 1 to 100, for JPEG, WebP, AVIF and HEIC. By default, a JPEG keeps its quantization tables,
                and the other three are written with a PSNR of at least 45 dB.
        """
        for note in save_image(self, path, format, strip_metadata=strip_metadata, quality=quality):
            logger.warning(note)
