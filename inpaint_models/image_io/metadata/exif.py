"""Reads and writes TIFF image file directories (IFDs), which EXIF consists of.

Each value keeps its original type and bytes. Pillow's `Exif` re-encodes text and guesses types.
"""

import io
import struct
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import BinaryIO, NamedTuple, Self

import numpy as np
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from .embedded_images import MAX_BINARY_LENGTH, has_encoded_image, may_contain_image
from .regions import remove_listed_names

PREFIX = b"Exif\0\0"
BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, UTF8 = 1, 2, 3, 4, 5, 7, 129
PHOTOSHOP_LAYERS_TAG, C2PA_TAG = 37724, 52545
_DTYPES = {
    1: "u1", 2: "u1", 3: "u2", 4: "u4", 5: "2u4", 6: "i1", 7: "u1", 8: "i2", 9: "i4", 10: "2i4", 11: "f4", 12: "f8",
    129: "u1",
}  # fmt: skip
_CHILD_IFDS: dict[int, tuple[int, ...]] = {0: (IFD.Exif, IFD.GPSInfo), IFD.Exif: (IFD.Interop,)}
_DROPPED_TAGS = {
    # The layout of the pixel data, and offsets
    *range(254, 269), 273, *range(277, 282), 284, *range(288, 294), 297, 317, *range(320, 348), *range(512, 531),
    Tag.ReferenceBlackWhite, IFD.Exif, IFD.GPSInfo, IFD.Interop,
    # Stored in other fields of `Metadata` and `Bitmap`
    Tag.Orientation, Tag.XMLPacket, Tag.IPTCNAA, Tag.ImageResources, Tag.InterColorProfile,
    # Can contain the original: layers, Photoshop annotations, vendor data, and the thumbnail tags of GDI+
    PHOTOSHOP_LAYERS_TAG, 50255, C2PA_TAG, Tag.MakerNote, Tag.DNGPrivateData, Tag.OriginalRawFileData,
    *range(0x5012, 0x503C),
}  # fmt: skip
# Long values of a known meaning, though not of a text type: UTF-16 text, a tone curve, and georeferencing
_LONG_VALUE_TAGS = {
    Tag.UserComment, *range(Tag.XPTitle, Tag.XPSubject + 1), Tag.TransferFunction, 33922, 34735, 34736, 50844,
}  # fmt: skip
_POSITION_TAGS = {0x9214, 0xA214}  # SubjectArea and SubjectLocation


class Value(NamedTuple):
    type: int
    data: bytes


Directory = dict[int, "Value | Directory"]


@dataclass(frozen=True)
class Exif:
    tags: Directory = field(default_factory=dict)
    byte_order: str = "<"
    is_damaged: bool = False  # some entries were unreadable

    @classmethod
    def from_bytes(cls, data: bytes | None) -> Self:
        while data and data.startswith(PREFIX):
            data = data.removeprefix(PREFIX)
        return cls.from_tiff(io.BytesIO(data)) if data else cls()

    @classmethod
    def from_tiff(cls, file: BinaryIO, offset: int | None = None) -> Self:
        """Read the IFD at `offset`, or else the first IFD, with its EXIF and GPS children."""
        try:
            reader = _Reader(file)
        except ValueError:
            return cls(is_damaged=True)
        return cls(reader.read_directory(offset or reader.first_offset, 0), reader.byte_order, reader.is_damaged)

    def get_bytes(self, *path: int) -> bytes:
        """Return the value of the tag `path[-1]` in the nested IFDs `path[:-1]`, or b"" if it is absent."""
        return value.data if (value := self._get_value(path)) else b""

    def get_numbers(self, *path: int) -> list[float]:
        if not (value := self._get_value(path)):
            return []
        numbers = np.frombuffer(value.data, self.byte_order + _DTYPES[value.type]).tolist()
        return [number[0] / (number[1] or np.inf) if isinstance(number, list) else number for number in numbers]

    def _get_value(self, path: tuple[int, ...]) -> Value | None:
        entry: Value | Directory | None = self.tags
        for tag in path:
            entry = entry.get(tag) if isinstance(entry, dict) else None
        return entry if isinstance(entry, Value) else None

    def get_dpi(self) -> tuple[float, float] | None:
        x, y = self.get_numbers(Tag.XResolution), self.get_numbers(Tag.YResolution)
        units_per_inch = {2.0: 1, 3.0: 2.54}.get((self.get_numbers(Tag.ResolutionUnit) or [2])[0])
        return (x[0] * units_per_inch, y[0] * units_per_inch) if x and y and units_per_inch else None

    def with_dpi(self, dpi: tuple[float, float]) -> Self:
        x, y = (self._pack_value(RATIONAL, "2I", round(1000 * value), 1000) for value in dpi)
        inches = self._pack_value(SHORT, "H", 2)
        return replace(self, tags=self.tags | {Tag.XResolution: x, Tag.YResolution: y, Tag.ResolutionUnit: inches})

    def sanitize(self) -> Self:
        """Remove the tags that describe the pixel layout, and those that may contain an image."""
        return type(self)(_sanitize_directory(self.tags), self.byte_order)

    def with_orientation(self, orientation: int) -> Self:
        if orientation == 1:
            return self
        return replace(self, tags=self.tags | {Tag.Orientation: self._pack_value(SHORT, "H", orientation)})

    def with_size(self, width: int, height: int) -> Self:
        """Update the existing size tags that have another value."""
        tags = self._copy_exif_ifd()
        for tag, length in ((Tag.ExifImageWidth, width), (Tag.ExifImageHeight, height)):
            if self.get_numbers(IFD.Exif, tag) not in ([], [length]):
                tags[tag] = self._pack_value(LONG, "I", length)
        return self._with_exif_ifd(tags)

    def without_positions(self) -> Self:
        tags = self._copy_exif_ifd()
        return self._with_exif_ifd({tag: value for tag, value in tags.items() if tag not in _POSITION_TAGS})

    def without_keywords(self, names: Collection[str]) -> Self:
        """Remove `names` from the keywords that Windows writes."""
        if not (data := self.get_bytes(Tag.XPKeywords)):
            return self
        keywords = remove_listed_names(data.decode("utf-16-le", "replace").rstrip("\0"), names)
        return replace(self, tags=self.tags | {Tag.XPKeywords: Value(BYTE, f"{keywords}\0".encode("utf-16-le"))})

    def _pack_value(self, value_type: int, layout: str, *numbers: int) -> Value:
        return Value(value_type, struct.pack(self.byte_order + layout, *numbers))

    def _copy_exif_ifd(self) -> Directory:
        return dict(tags) if isinstance(tags := self.tags.get(IFD.Exif), dict) else {}

    def _with_exif_ifd(self, tags: Directory) -> Self:
        return replace(self, tags=self.tags | {IFD.Exif: tags}) if IFD.Exif in self.tags else self

    def to_bytes(self) -> bytes:
        """Return a TIFF without image data, or b"" if there are no tags."""
        return self.pack_header(8) + self.pack_directory(8) if self.tags else b""

    def pack_header(self, directory_offset: int) -> bytes:
        return (b"II" if self.byte_order == "<" else b"MM") + struct.pack(f"{self.byte_order}HI", 42, directory_offset)

    def pack_directory(self, offset: int) -> bytes:
        """Return the IFD and its values, to be written at the even file `offset`."""
        entries, values = [struct.pack(f"{self.byte_order}H", len(self.tags))], bytearray()
        for tag, value in sorted(self.tags.items()):
            value_offset = offset + 6 + 12 * len(self.tags) + len(values)
            if isinstance(value, dict):
                value_type, count, data = LONG, 1, Exif(value, self.byte_order).pack_directory(value_offset)
            else:
                (value_type, data), count = value, len(value.data) // np.dtype(_DTYPES[value.type]).itemsize
            if len(data) > 4:
                values += data + bytes(len(data) % 2)
                data = struct.pack(f"{self.byte_order}I", value_offset)
            entries.append(struct.pack(f"{self.byte_order}HHI4s", tag, value_type, count, data))
        return b"".join([*entries, bytes(4), values])


def _sanitize_directory(tags: Directory) -> Directory:
    kept: Directory = {}
    for tag, value in tags.items():
        if isinstance(value, dict):
            if children := _sanitize_directory(value):
                kept[tag] = children
        elif tag not in _DROPPED_TAGS and not _may_be_image(tag, value):
            kept[tag] = value
    return kept


def _may_be_image(tag: int, value: Value) -> bool:
    """Raw or compressed pixels have no signature, so every long binary value of an unknown tag counts."""
    if value.type in (ASCII, UTF8):
        return may_contain_image(value.data)
    return has_encoded_image(value.data) or (len(value.data) > MAX_BINARY_LENGTH and tag not in _LONG_VALUE_TAGS)


class _Reader:
    """Reads IFDs, and skips their damaged entries."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.is_damaged = file, False
        self.file_size = file.seek(0, io.SEEK_END)
        self.remaining_bytes = 2 * self.file_size  # bounds the memory that overlapping values can use
        magic = self._read_bytes(0, 4)
        if magic not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            raise ValueError("not a TIFF")
        self.byte_order, self.offset_size = "<" if magic.startswith(b"II") else ">", 8 if b"+" in magic else 4
        self.first_offset = self._parse_integer(self._read_bytes(self.offset_size, self.offset_size))

    def _read_bytes(self, offset: int, length: int) -> bytes:
        if offset + length > self.file_size or length > self.remaining_bytes:
            self.is_damaged = True
            raise ValueError(f"cannot read {length} bytes at offset {offset}")
        self.remaining_bytes -= length
        self.file.seek(offset)
        return self.file.read(length)

    def _parse_integer(self, data: bytes) -> int:
        return int.from_bytes(data, "little" if self.byte_order == "<" else "big")

    def read_directory(self, offset: int, parent_tag: int) -> Directory:
        tags: Directory = {}
        count_size, layout = (8, "HHQ8s") if self.offset_size == 8 else (2, "HHI4s")
        entry = struct.Struct(self.byte_order + layout)
        with suppress(ValueError):
            for index in range(self._parse_integer(self._read_bytes(offset, count_size))):
                entry_offset = offset + count_size + index * entry.size
                tag, value_type, count, data = entry.unpack(self._read_bytes(entry_offset, entry.size))
                if tag in _CHILD_IFDS.get(parent_tag, ()) and tag not in tags:
                    child_offset = self._parse_integer(data[:4] if value_type in (LONG, 13) else data)
                    tags[tag] = self.read_directory(child_offset, tag)
                elif value_type in _DTYPES and (length := count * np.dtype(_DTYPES[value_type]).itemsize):
                    with suppress(ValueError):
                        if length > self.offset_size:
                            data = self._read_bytes(self._parse_integer(data), length)
                        tags.setdefault(tag, Value(value_type, data[:length]))
        return tags
