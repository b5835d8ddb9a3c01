"""Rewrites a JPEG from its DCT coefficients, so that only the blocks with changed pixels are quantized again.

The frame header is written here, because jpeglib mislabels RGB and CMYK.
"""

import struct
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from ..bitmap import ORIENTATION_STEPS, get_oriented_view
from . import libjpeg
from .segments import APP0, APP14, DHT, DQT, EOI, SOS, Segment, Stream, pack_segment

_DCT_SOF_MARKERS = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)  # sequential and progressive, with either entropy coder
_ZIGZAG = sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8))
_BASIS = np.cos(np.pi / 8 * np.outer(np.arange(8), np.arange(8) + 0.5)) / 2
_BASIS[0] /= np.sqrt(2)
_DCT = np.kron(_BASIS, _BASIS).T.astype(np.float32)
_YCBCR = np.array([[0.299, 0.587, 0.114, 0], [-0.168736, -0.331264, 0.5, 128], [0.5, -0.418688, -0.081312, 128]])
_STANDARD_HUFFMAN = bytes.fromhex("10 00 02 01 03 03 02 04 03 05 05 04 04 00 00 01 7d")  # the start of T.81 table K.5
_MCU_ROWS_PER_STRIP = 16


@dataclass(frozen=True)
class Frame:
    height: int
    width: int
    sampling: list[tuple[int, int]]  # the vertical and horizontal sampling factors of each component
    is_ycbcr: bool  # of the first three components

    @classmethod
    def from_stream(cls, stream: Stream) -> Self | None:
        """Return None for frames that cannot be rewritten: lossless ones, and those with irregular sampling."""
        marker, data = stream.get_frame_header()
        height, width, component_count = struct.unpack_from(">xHHB", data)
        factors = data[7::3][:component_count] if component_count > 1 else b"\x11"  # one component is never subsampled
        sampling = [(byte & 15, byte >> 4) for byte in factors]
        # The color transform is inferred as in libjpeg.
        transform = next((adobe[6] for adobe in stream.find_segments(APP14, b"Adobe") if len(adobe) > 6), None)
        if component_count == 3:
            is_jfif = bool(stream.find_segments(APP0, b"JFIF\0"))
            is_ycbcr = is_jfif or (data[6::3] != b"RGB" if transform is None else bool(transform))
        else:
            is_ycbcr = component_count == 4 and bool(transform)
        frame = cls(height, width, sampling, is_ycbcr)
        color_frame = replace(frame, sampling=sampling[:3])
        is_regular = sum(v * h for v, h in sampling[:3]) <= 10 and frame.mcu_shape == color_frame.mcu_shape
        return frame if marker in _DCT_SOF_MARKERS and is_regular else None

    @property
    def mcu_shape(self) -> tuple[int, int]:
        """The height and width of a minimum coded unit (MCU), in pixels."""
        return 8 * max(v for v, _ in self.sampling), 8 * max(h for _, h in self.sampling)

    @property
    def grid_shapes(self) -> list[tuple[int, int]]:
        """The number of block rows and columns in each component."""
        mcu_height, mcu_width = self.mcu_shape
        return [(-(-self.height * v // mcu_height), -(-self.width * h // mcu_width)) for v, h in self.sampling]

    def apply_orientation(self, orientation: int) -> Self | None:
        """Return the rotated frame, or None if partial MCUs would move to the top or left, which JPEG cannot store."""
        frame, (transpose, flip_vertical, flip_horizontal) = self, ORIENTATION_STEPS[orientation]
        if transpose:
            frame = replace(self, height=self.width, width=self.height, sampling=[(h, v) for v, h in self.sampling])
        partial_rows, partial_columns = np.mod((frame.height, frame.width), frame.mcu_shape)
        return None if (flip_vertical and partial_rows) or (flip_horizontal and partial_columns) else frame


def rewrite_stream(
    stream: Stream, frame: Frame, orientation: int, origin: tuple[int, int], pixels: np.ndarray, changed: np.ndarray
) -> Stream:
    """Apply an EXIF `orientation` to the blocks of `stream`, and encode `pixels` into those that overlap `changed`.

    `pixels` may be larger than `frame`. `origin` is then the row and column of the source in it, on an MCU boundary.
    """
    libjpeg.check_temporary_space(2 * (len(stream.scans) + 4 * int(np.count_nonzero(changed))) + 2**20)
    planes, tables = libjpeg.read_coefficients(stream.to_bytes(), frame.grid_shapes)
    if orientation != 1:
        transpose, *flips = ORIENTATION_STEPS[orientation]
        signs = np.outer(*(np.resize([1, -1 if is_flipped else 1], 8) for is_flipped in flips)).astype(np.int16)
        if transpose:
            planes, tables = [plane.swapaxes(2, 3) for plane in planes], [table.T for table in tables]
        planes = [np.ascontiguousarray(get_oriented_view(plane, orientation) * signs) for plane in planes]
        frame = frame.apply_orientation(orientation) or frame
    mcu_height, mcu_width = frame.mcu_shape
    if changed.shape != (frame.height, frame.width):
        frame = replace(frame, height=changed.shape[0], width=changed.shape[1])
        for index, (plane, grid_shape, (v, h)) in enumerate(zip(planes, frame.grid_shapes, frame.sampling)):
            row, column = origin[0] // mcu_height * v, origin[1] // mcu_width * h
            planes[index] = np.zeros((*grid_shape, 8, 8), plane.dtype)
            planes[index][row : row + plane.shape[0], column : column + plane.shape[1]] = plane
    for top in range(0, frame.height, _MCU_ROWS_PER_STRIP * mcu_height):
        rows = slice(top, top + _MCU_ROWS_PER_STRIP * mcu_height)
        if len(columns := np.flatnonzero(changed[rows].any(0))):
            left, right = columns[0] // mcu_width * mcu_width, (columns[-1] // mcu_width + 1) * mcu_width
            _encode_blocks(planes, tables, frame, (top, left), pixels[rows, left:right], changed[rows, left:right])
    # Optimizing the Huffman tables takes a second pass, which a source with the standard tables does not need.
    optimize_huffman = not any(_STANDARD_HUFFMAN in table for table in stream.find_segments(DHT))
    return _write_stream([_clip_coefficients(plane) for plane in planes], tables, frame, optimize_huffman)


def _clip_coefficients(plane: np.ndarray) -> np.ndarray:
    """Clip to the range of 8-bit samples. A damaged file can exceed it, and libjpeg would then exit the process."""
    if plane.min() < -1023 or plane.max() > 1023:
        dc_coefficients = plane[..., 0, 0].clip(-1024, 1023)
        plane.clip(-1023, 1023, out=plane)[..., 0, 0] = dc_coefficients
    return plane


def _encode_blocks(
    planes: list[np.ndarray],
    tables: list[np.ndarray],
    frame: Frame,
    origin: tuple[int, int],
    pixels: np.ndarray,
    changed: np.ndarray,
) -> None:
    """Replace the blocks of `planes` that overlap `changed`. `pixels` and `changed` start at the MCU at `origin`."""
    padding = [(0, -length % mcu_length) for length, mcu_length in zip(changed.shape, frame.mcu_shape)]
    samples = np.pad(pixels, [*padding, (0, 0)], "edge").astype(np.float32)
    channels, changed = list(cv2.split(samples)), np.pad(changed, padding)
    if len(planes) == 4:  # Adobe stores CMYK inverted, and transforms the uninverted CMY as RGB for YCCK
        channels = [255 - channel for channel in channels]
    if frame.is_ycbcr:
        channels[:3] = cv2.split(cv2.transform(np.ascontiguousarray(samples[..., :3]), _YCBCR))
    for plane, table, channel, (v, h) in zip(planes, tables, channels, frame.sampling):
        block_height, block_width = frame.mcu_shape[0] // v, frame.mcu_shape[1] // h  # in image pixels
        row_count, column_count = changed.shape[0] // block_height, changed.shape[1] // block_width
        dirty = changed.reshape(row_count, block_height, -1).any(1).reshape(row_count, column_count, -1).any(2)
        subsampled = cv2.resize(channel, (8 * column_count, 8 * row_count), interpolation=cv2.INTER_AREA)
        blocks = subsampled.reshape(row_count, 8, column_count, 8).swapaxes(1, 2)[dirty].reshape(-1, 64)
        coefficients = np.rint(((blocks - 128) @ _DCT).reshape(-1, 8, 8) / np.maximum(table, 1)).clip(-1023, 1023)
        rows, columns = np.nonzero(dirty)
        plane[origin[0] // block_height + rows, origin[1] // block_width + columns] = coefficients


def _encode_scan(planes: list[np.ndarray], frame: Frame, optimize_huffman: bool) -> Stream:
    """Return the Huffman tables and one scan of 1 or 3 `planes`."""
    data = libjpeg.write_coefficients(planes, (frame.height, frame.width), frame.sampling, optimize_huffman)
    stream = Stream.from_bytes(data)
    return Stream([(DHT, table) for table in stream.find_segments(DHT)], stream.scans)


def _write_stream(planes: list[np.ndarray], tables: list[np.ndarray], frame: Frame, optimize_huffman: bool) -> Stream:
    is_16_bit = any(table.max() > 255 for table in tables)
    packed_tables = [table.ravel()[_ZIGZAG].astype(">u2" if is_16_bit else "u1").tobytes() for table in tables]
    unique_tables = list(dict.fromkeys(packed_tables))
    header = struct.pack(">BHHB", 8, frame.height, frame.width, len(planes))
    for index, ((v, h), table) in enumerate(zip(frame.sampling, packed_tables)):
        header += bytes([index + 1, h << 4 | v, unique_tables.index(table)])
    segments: list[Segment] = [(DQT, bytes([is_16_bit << 4 | i]) + table) for i, table in enumerate(unique_tables)]
    segments.append((0xC1 if is_16_bit else 0xC0, header))
    if len(planes) == 4 or (len(planes) == 3 and not frame.is_ycbcr):
        segments.insert(0, (APP14, b"Adobe" + struct.pack(">3HB", 100, 0, 0, 2 * frame.is_ycbcr)))

    color_scan = _encode_scan(planes[:3], replace(frame, sampling=frame.sampling[:3]), optimize_huffman)
    scans = color_scan.scans
    if len(planes) == 4:  # jpeglib writes at most three components, so K follows in a separate scan
        row_count, column_count = frame.grid_shapes[3]
        black_scan = _encode_scan(planes[3:], Frame(8 * row_count, 8 * column_count, [(1, 1)], False), optimize_huffman)
        scan_header = pack_segment(SOS, bytes([1, 4, 0, 0, 63, 0]))
        huffman_tables = (pack_segment(*segment) for segment in black_scan.segments)
        scans = b"".join([scans.removesuffix(EOI), *huffman_tables, scan_header, black_scan.scans[len(scan_header) :]])
    return Stream(segments + color_scan.segments, scans)
