"""Entropy decoding and encoding of DCT coefficients, through the build of libjpeg-turbo in jpeglib.

Its C functions are called directly. jpeglib's Python classes select the library for the whole process, encode paths
as UTF-8 on every platform, and leave a copy of the image in the temporary directory after an error.
"""

import ctypes
import errno
import locale
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jpeglib import JCS_GRAYSCALE, JCS_YCbCr
from jpeglib._bind import CJpegLib

# The library calls `fopen`, which on Windows takes paths in the ANSI code page.
_PATH_ENCODING = locale.getencoding() if sys.platform == "win32" else sys.getfilesystemencoding()


@cache
def _load_library() -> ctypes.CDLL:
    class Loader(CJpegLib):  # `_bind_lib` records the version on its class
        pass

    return Loader._bind_lib("turbo210")


def _encode_path(path: str | Path) -> bytes:
    return os.fspath(path).encode(_PATH_ENCODING, "surrogateescape")


def _get_pointers(arrays: list[np.ndarray], count: int) -> list[Any]:
    """Return pointers to the contiguous `arrays`, padded with null pointers to `count`."""
    return [*(array.ctypes for array in arrays), *[None] * (count - len(arrays))]


def can_open_temporary_files() -> bool:
    try:
        _encode_path(tempfile.gettempdir())
    except UnicodeEncodeError:
        return False
    return True


def check_temporary_space(byte_count: int) -> None:
    """Raise `OSError` unless `byte_count` bytes are free. libjpeg would exit the process at a write error."""
    if shutil.disk_usage(directory := tempfile.gettempdir()).free < byte_count:
        raise OSError(errno.ENOSPC, f"the temporary directory {directory} needs {byte_count:,} free bytes")


def read_coefficients(data: bytes, grid_shapes: list[tuple[int, int]]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the rows,columns,8,8 coefficients and the 8,8 quantization table of each component of the JPEG `data`."""
    planes = [np.zeros((*shape, 8, 8), np.int16) for shape in grid_shapes]
    tables, table_indices = np.zeros((4, 8, 8), np.uint16), np.zeros(4, np.int16)
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "source.jpg")).write_bytes(data)
        arguments = _encode_path(path), *_get_pointers(planes, 4), tables.ctypes, table_indices.ctypes
        if not _load_library().read_jpeg_dct(*arguments):
            raise ValueError("libjpeg cannot decode the DCT coefficients of the source")
    return planes, [tables[index] for index in table_indices[: len(planes)]]


def write_coefficients(
    planes: list[np.ndarray], shape: tuple[int, int], sampling: list[tuple[int, int]], optimize_huffman: bool
) -> bytes:
    """Return a JPEG of 1 or 3 coefficient `planes`, with placeholder quantization tables."""
    planes = [np.ascontiguousarray(plane, np.int16) for plane in planes]
    layout = [np.array(values, np.intc) for values in (shape, [plane.shape[:2] for plane in planes], sampling)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "scan.jpg")
        status = _load_library().write_jpeg_dct(
            None,  # a file to copy parameters from
            _encode_path(path),
            *_get_pointers(planes, 4),
            *_get_pointers(layout, 3),
            int(JCS_GRAYSCALE if len(planes) == 1 else JCS_YCbCr),
            len(planes),
            *(None, ctypes.c_short(-1), None),  # quantization tables, quality and table indices
            *(0, None, None, None),  # the number, types, lengths and data of markers
            *CJpegLib.flags_to_mask(["+OPTIMIZE_CODING"] if optimize_huffman else []),
        )
        if not status:
            raise ValueError("libjpeg cannot encode the DCT coefficients")
        return path.read_bytes()
