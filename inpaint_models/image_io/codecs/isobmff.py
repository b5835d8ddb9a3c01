"""The HEIF container of AVIF (ISO/IEC 23008-12): items, their properties, and the references between them."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ..formats import CORRUPT_FILE


class Property(NamedTuple):
    type: bytes
    data: bytes
    is_essential: bool = False


@dataclass
class Item:
    type: bytes
    data: bytes = b""
    names: bytes = b"\0"  # the item name and, for the type `mime`, the content type
    properties: list[Property] = field(default_factory=list)
    references: dict[bytes, list[int]] = field(default_factory=dict)  # item ids, by reference type

    def get_property(self, property_type: bytes) -> bytes:
        """Return the data of the first property of `property_type`, or b"" if there is none."""
        return next((p.data for p in self.properties if p.type == property_type), b"")


@dataclass
class Container:
    brands: bytes
    primary_id: int
    items: dict[int, Item]

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        top_level = dict(reversed(list(iterate_boxes(data))))
        meta = dict(iterate_boxes(top_level[b"meta"][4:]))
        item_info = _FullBoxReader(meta[b"iinf"])
        item_info.read_id(wide_version=1)
        items = {}
        for _, content in iterate_boxes(item_info.read()):
            entry = _FullBoxReader(content)
            item_id, _ = entry.read_id(wide_version=3), entry.read_integer(2)
            items[item_id] = Item(entry.read(4), names=entry.read())
        _read_item_data(items, _FullBoxReader(meta[b"iloc"]), (data, meta.get(b"idat", b"")))
        _read_properties(items, meta[b"iprp"])
        references = meta.get(b"iref", b"")
        for reference_type, content in iterate_boxes(references[4:]):
            entry = _FullBoxReader(references[:4] + content)
            item, count = items.get(entry.read_id(wide_version=1), Item(b"")), entry.read_integer(2)
            item.references[reference_type] = [entry.read_id(wide_version=1) for _ in range(count)]
        return cls(top_level[b"ftyp"], _FullBoxReader(meta[b"pitm"]).read_id(wide_version=1), items)

    @property
    def primary(self) -> Item:
        return self.items[self.primary_id]

    def find_attached_items(self, reference_type: bytes) -> list[Item]:
        """Return the items that have a reference of `reference_type` to the primary image."""
        return [item for item in self.items.values() if self.primary_id in item.references.get(reference_type, ())]

    def count_images(self) -> int:
        """Return the number of images other than tiles, gain maps, thumbnails and auxiliary images."""
        inputs = {item_id for item in self.items.values() for item_id in item.references.get(b"dimg", ())}
        others = (item for item_id, item in self.items.items() if item_id not in (self.primary_id, *inputs))
        return 1 + sum(item.type in (b"av01", b"grid") and item.references.keys() <= {b"dimg"} for item in others)

    def add_metadata(self, item_type: bytes, data: bytes, names: bytes) -> None:
        """Add an item that describes the primary image."""
        self.items[max(self.items) + 1] = Item(item_type, data, names, references={b"cdsc": [self.primary_id]})

    def to_bytes(self) -> bytes:
        ftyp = _pack_box(b"ftyp", self.brands)
        # Metadata and alpha precede the color data, so that a reader can start during the download.
        mdat = _pack_box(b"mdat", *(item.data for item in reversed(self.items.values())))
        return ftyp + self._pack_meta(len(ftyp) + len(self._pack_meta(0)) + 8) + mdat

    def _pack_meta(self, data_offset: int) -> bytes:
        properties = list(dict.fromkeys(p for item in self.items.values() for p in item.properties))
        locations, entries, references, associations = [], [], [], []
        offset = data_offset + sum(len(item.data) for item in self.items.values())
        for item_id, item in self.items.items():
            offset -= len(item.data)
            locations.append(struct.pack(">3H2I", item_id, 0, 1, offset, len(item.data)))
            entries.append(_pack_box(b"infe", struct.pack(">B3x2H", 2, item_id, 0), item.type, item.names))
            for reference_type, ids in item.references.items():
                references.append(_pack_box(reference_type, struct.pack(f">{2 + len(ids)}H", item_id, len(ids), *ids)))
            if indices := [properties.index(p) + 1 | p.is_essential << 7 for p in item.properties]:
                associations.append(struct.pack(">HB", item_id, len(indices)) + bytes(indices))
        return _pack_box(
            b"meta",
            bytes(4),
            _pack_box(b"hdlr", bytes(8), b"pict", bytes(13)),
            _pack_box(b"pitm", struct.pack(">IH", 0, self.primary_id)),
            _pack_box(b"iloc", struct.pack(">IBBH", 0, 0x44, 0, len(locations)), *locations),
            _pack_box(b"iinf", struct.pack(">IH", 0, len(entries)), *entries),
            _pack_box(b"iref", bytes(4), *references) if references else b"",
            _pack_box(
                b"iprp",
                _pack_box(b"ipco", *(_pack_box(p.type, p.data) for p in properties)),
                _pack_box(b"ipma", struct.pack(">II", 0, len(associations)), *associations),
            ),
        )


def hide_exif(data: bytes) -> bytes:
    """Change the type of the EXIF items in the file `data` to an unknown one, which a decoder skips."""
    item_info = dict(iterate_boxes(dict(iterate_boxes(data))[b"meta"][4:]))[b"iinf"]
    return data.replace(item_info, item_info.replace(b"Exif", b"skip"), 1)


def iterate_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the content of each box in `data`."""
    offset = 0
    while offset + 8 <= len(data):
        (size, box_type), header_size = struct.unpack_from(">I4s", data, offset), 8
        if size == 1:
            size, header_size = int.from_bytes(data[offset + 8 : offset + 16]), 16
        end = offset + size if size >= header_size else len(data)
        yield box_type, data[offset + header_size : end]
        offset = end


def _pack_box(box_type: bytes, *parts: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, parts)), box_type), *parts])


class _FullBoxReader(io.BytesIO):
    """Reads the content of a box that starts with a version and flags."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.version, self.flags = self.read_integer(1), self.read_integer(3)

    def read_integer(self, size: int) -> int:
        if len(data := self.read(size)) < size:
            raise ValueError(CORRUPT_FILE)
        return int.from_bytes(data)

    def read_id(self, wide_version: int) -> int:
        """Read an id or a count, which has 16 bits, or 32 bits from `wide_version` on."""
        return self.read_integer(4 if self.version >= wide_version else 2)


def _read_item_data(items: dict[int, Item], iloc: _FullBoxReader, sources: tuple[bytes, bytes]) -> None:
    """`sources` are the file and the `idat` box, in the order of their construction methods."""
    offset_size, length_size, base_size, index_size = (n for _ in range(2) for n in divmod(iloc.read_integer(1), 16))
    remaining_bytes = 2 * len(sources[0])  # bounds the memory that overlapping extents can use
    for _ in range(iloc.read_id(wide_version=2)):
        item = items.get(iloc.read_id(wide_version=2), Item(b""))
        source = sources[iloc.read_integer(2) & 1 if iloc.version else 0]
        iloc.read_integer(2)
        base_offset, extents = iloc.read_integer(base_size), []
        for _ in range(iloc.read_integer(2)):
            iloc.read_integer(index_size if iloc.version else 0)
            start, length = base_offset + iloc.read_integer(offset_size), iloc.read_integer(length_size) or len(source)
            extents.append(source[start : start + min(length, remaining_bytes)])
            remaining_bytes -= len(extents[-1])
        item.data = b"".join(extents)


def _read_properties(items: dict[int, Item], iprp: bytes) -> None:
    properties = list(iterate_boxes(dict(iterate_boxes(iprp))[b"ipco"]))
    for ipma in (_FullBoxReader(content) for box_type, content in iterate_boxes(iprp) if box_type == b"ipma"):
        index_size = 2 if ipma.flags & 1 else 1
        for _ in range(ipma.read_integer(4)):
            item = items.get(ipma.read_id(wide_version=1), Item(b""))
            for _ in range(ipma.read_integer(1)):
                is_essential, index = divmod(ipma.read_integer(index_size), 2 ** (8 * index_size - 1))
                if index:
                    property_type, data = properties[index - 1]
                    item.properties.append(Property(property_type, data, bool(is_essential)))
