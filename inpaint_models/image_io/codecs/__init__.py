"""One codec for each format.

`read(file, max_pixels)` checks the size in the header before it decodes, and returns an upright bitmap.
`write(photo, quality)` receives a bitmap that its format can store, and None unless the user chose a quality.
"""

import re
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from ..bitmap import Bitmap, EncodedFile
from . import avif, bmp, gif, heif, jpeg, png, tiff, webp


class Codec(NamedTuple):
    signature: bytes  # a regular expression for the start of the file
    read: Callable[[BinaryIO, int], Bitmap]
    write: Callable[[Bitmap, int | None], EncodedFile]


CODECS = {
    "JPEG": Codec(rb"\xff\xd8\xff", jpeg.read, jpeg.write),
    "PNG": Codec(png.SIGNATURE, png.read, png.write),
    "WEBP": Codec(rb"RIFF....WEBP", webp.read, webp.write),
    "TIFF": Codec(rb"II[*+]\0|MM\0[*+]", tiff.read, tiff.write),
    "BMP": Codec(rb"BM", bmp.read, bmp.write),
    "GIF": Codec(rb"GIF8[79]a", gif.read, gif.write),
    "AVIF": Codec(rb"....ftyp(....){0,12}avi[fs]", avif.read, avif.write),
    "HEIF": Codec(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)", heif.read, heif.write),
}


def identify_format(header: bytes) -> str | None:
    return next((name for name, codec in CODECS.items() if re.match(codec.signature, header, re.DOTALL)), None)
