"""The marker segments of a JPEG."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from ..formats import CORRUPT_FILE

SOI, EOI = b"\xff\xd8", b"\xff\xd9"
DHT, SOS, DQT, COM = 0xC4, 0xDA, 0xDB, 0xFE
APP0, APP1, APP2, APP11, APP13, APP14 = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE
SOF_MARKERS = set(range(0xC0, 0xD0)) - {DHT, 0xC8, 0xCC}
MAX_SEGMENT_LENGTH = 65_533  # without the marker and the length field
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # one with a length field. Decoders skip bytes between segments

Segment = tuple[int, bytes]  # the marker and the data


@dataclass(frozen=True)
class Stream:
    segments: list[Segment]
    scans: bytes  # from the first SOS marker to the end of the file

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        segments: list[Segment] = []
        offset = len(SOI)
        while match := _MARKER.search(data, offset):
            if (marker := match[1][0]) == SOS:
                return cls(segments, data[match.start() :])
            offset = match.end() + max(2, int.from_bytes(data[match.end() : match.end() + 2]))
            segments.append((marker, data[match.end() + 2 : offset]))
        raise ValueError(CORRUPT_FILE)

    def find_segments(self, marker: int, prefix: bytes = b"") -> list[bytes]:
        """Return the data after `prefix` of each segment that has `marker` and starts with `prefix`."""
        return [data[len(prefix) :] for code, data in self.segments if code == marker and data.startswith(prefix)]

    def get_frame_header(self) -> Segment:
        headers = [segment for segment in self.segments if segment[0] in SOF_MARKERS]
        if len(headers) != 1:
            raise ValueError(CORRUPT_FILE)
        return headers[0]

    def strip_metadata(self) -> Self:
        """Keep only the segments that a decoder needs."""
        segments = [
            (marker, data[:14] if marker == APP0 else data)
            for marker, data in self.segments
            if marker < APP0 or (marker, data[:5]) in ((APP0, b"JFIF\0"), (APP14, b"Adobe"))
        ]
        return type(self)(segments, self.scans)

    def to_bytes(self) -> bytes:
        return b"".join([SOI, *(pack_segment(*segment) for segment in self.segments), self.scans])


def pack_segment(marker: int, data: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data


def split_payload(data: bytes, header_length: int) -> Iterator[bytes]:
    """Split `data` into chunks that each fit in a segment after a header of `header_length` bytes."""
    chunk_length = MAX_SEGMENT_LENGTH - header_length
    return (data[start : start + chunk_length] for start in range(0, len(data), chunk_length))
