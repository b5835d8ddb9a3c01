"""HDR JPEGs, in which a second JPEG, the gain map, follows the SDR image and scales its brightness.

Android's Ultra HDR stores the parameters of the map in XMP, and ISO 21496-1 in a segment. Both have an MPF index.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from ..metadata import xmp
from ..metadata.exif import LONG, UNDEFINED, Exif, Value
from .segments import APP1, APP2, SOI, Segment, Stream

XMP_PREFIX, _ISO_PREFIX, _MPF_PREFIX = b"http://ns.adobe.com/xap/1.0/\0", b"urn:iso:std:iso:ts:21496:-1\0", b"MPF\0"
_CONTAINER_NAMESPACE = "http://ns.google.com/photos/1.0/container/"
_MAX_SECONDARY_IMAGES = 8


def iterate_secondary_images(stream: Stream) -> Iterator[Stream]:
    """Yield the JPEGs after the first. They are found by their markers, because editors leave the MPF index stale."""
    for _ in range(_MAX_SECONDARY_IMAGES):
        if not (match := re.search(SOI + rb"\xff[\xdb\xe0-\xef]", stream.scans)):
            return
        try:
            stream = Stream.from_bytes(stream.scans[match.start() :])
        except ValueError:
            return
        yield stream


def mentions_gain_map(stream: Stream) -> bool:
    """Return whether `stream` announces or is a gain map, in Android's, Apple's or the ISO format."""
    packets = b"".join(stream.find_segments(APP1, XMP_PREFIX))
    return bool(re.search(rb"hdrgm:Version|HDRGainMap", packets) or stream.find_segments(APP2, _ISO_PREFIX))


def get_parameter_segments(stream: Stream) -> list[Segment]:
    """Return the segments that specify how to apply `stream` as a gain map. The list is empty if it is not one."""
    segments = []
    for packet in stream.find_segments(APP1, XMP_PREFIX):
        if xmp.GAIN_MAP.encode() in packet and b"GainMapMax" in packet:
            with suppress(ValueError):
                segments.append((APP1, XMP_PREFIX + xmp.sanitize_packet(packet, is_gain_map=True)))
    return segments + [(APP2, _ISO_PREFIX + data) for data in stream.find_segments(APP2, _ISO_PREFIX) if len(data) > 4]


def create_container_xmp(gain_map: Stream) -> bytes:
    """Return the XMP by which the primary image refers to `gain_map`, or b"" if that has no XMP parameters."""
    if not gain_map.find_segments(APP1, XMP_PREFIX):
        return b""
    items = "".join(
        f'<rdf:li rdf:parseType="Resource"><Container:Item Item:Mime="image/jpeg" {item}/></rdf:li>'
        for item in ('Item:Semantic="Primary"', f'Item:Semantic="GainMap" Item:Length="{len(gain_map.to_bytes())}"')
    )
    return xmp.create_packet(
        f'<rdf:Description rdf:about="" xmlns:Container="{_CONTAINER_NAMESPACE}" '
        f'xmlns:Item="{_CONTAINER_NAMESPACE}item/" xmlns:hdrgm="{xmp.GAIN_MAP}" hdrgm:Version="1.0">'
        f"<Container:Directory><rdf:Seq>{items}</rdf:Seq></Container:Directory></rdf:Description>"
    )


def pack_file(header: list[Segment], body: Stream, gain_map: Stream) -> bytes:
    """Join the primary image's metadata `header`, an MPF index, the primary image's `body`, and `gain_map`."""
    if gain_map.find_segments(APP2, _ISO_PREFIX):
        header = [*header, (APP2, _ISO_PREFIX + bytes(4))]
    secondary, index_offset = gain_map.to_bytes(), len(Stream(header, b"").to_bytes()) + 4 + len(_MPF_PREFIX)

    def pack_primary(length: int) -> bytes:
        entries = struct.pack(">3I4x3I4x", 0x030000, length, 0, 0, len(secondary), max(length - index_offset, 0))
        values = Value(UNDEFINED, b"0100"), Value(LONG, struct.pack(">I", 2)), Value(UNDEFINED, entries)
        index = Exif(dict(enumerate(values, 0xB000)), ">").to_bytes()
        return Stream([*header, (APP2, _MPF_PREFIX + index), *body.segments], body.scans).to_bytes()

    return pack_primary(len(pack_primary(0))) + secondary
