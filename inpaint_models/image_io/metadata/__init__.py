"""The descriptive metadata of a file, without anything that could still show a removed object."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from ...messages import Message
from .. import dropped
from . import iptc, regions, xmp
from .embedded_images import may_contain_image
from .exif import C2PA_TAG, PHOTOSHOP_LAYERS_TAG, Exif

_XMP_PROPERTY_BY_KEYWORD = {
    "Title": "dc:title", "Author": "dc:creator", "Description": "dc:description", "Copyright": "dc:rights",
}  # fmt: skip


@dataclass(frozen=True)
class Metadata:
    exif: Exif = field(default_factory=Exif)  # without the orientation
    xmp: bytes = b""  # in a `Photo`, its regions refer to the upright image
    iptc: dict[int, bytes] = field(default_factory=dict)  # Photoshop resources, by id
    comments: tuple[bytes, ...] = ()
    text: tuple[tuple[str, str], ...] = ()  # PNG keywords and their text
    dpi: tuple[float, float] | None = None
    orientation: int = 1  # of the source file
    notes: tuple[Message, ...] = ()  # on the parts that were damaged or dropped

    def has_content(self) -> bool:
        return bool(self.exif.tags or self.xmp or self.iptc or self.comments or self.text)

    def with_size(self, width: int, height: int) -> Self:
        """Update the tags that record the image size."""
        return replace(self, exif=self.exif.with_size(width, height), xmp=xmp.set_size(self.xmp, width, height))

    def without_positions(self) -> Self:
        """Remove the tags, other than regions, that refer to a position in the image."""
        return replace(self, exif=self.exif.without_positions(), xmp=xmp.remove_positions(self.xmp))

    def transform_regions(self, size: regions.Size, new_size: regions.Size, map_points: regions.PointMap) -> Self:
        return replace(self, xmp=regions.transform_regions(self.xmp, size, new_size, map_points))

    def remove_regions(self, mask: np.ndarray) -> tuple[Self, list[Message]]:
        """Remove the tagged regions that overlap `mask`, and the keywords that repeat their names. Return notes too."""
        packet, names = regions.remove_regions(self.xmp, mask)
        if packet == self.xmp:
            return self, []
        metadata = replace(
            self, xmp=packet, exif=self.exif.without_keywords(names), iptc=iptc.remove_keywords(self.iptc, names)
        )
        template = "Removed the tags of what the mask covers from the metadata: {names}."
        notes = [Message("regions_removed", template, names=", ".join(names) or "an unnamed region")]
        if remaining_names := [name for name in names if metadata._contains_text(name)]:
            template = "A caption or another field still mentions {names}. Strip the metadata to remove that too."
            notes.append(Message("name_remains", template, names=", ".join(remaining_names)))
        return metadata, notes

    def _contains_text(self, text: str) -> bool:
        blocks = [self.exif.to_bytes(), self.xmp, *self.iptc.values(), *self.comments]
        blocks += [value.encode() for _, value in self.text]
        return any(text.encode(codec) in block for block in blocks for codec in ("utf-8", "utf-16-le", "utf-16-be"))

    def move_to_xmp(self, features: Collection[str]) -> Self:
        """Convert IPTC, PNG text and comments to XMP properties, unless they are among a format's `features`."""
        properties, metadata = defaultdict(list), self
        if "iptc" not in features:
            for name, value in iptc.iterate_xmp_properties(self.iptc):
                properties[name].append(value)
            metadata = replace(metadata, iptc={})
        if "text" not in features:
            for keyword, text in self.text:
                value = text if keyword in (*_XMP_PROPERTY_BY_KEYWORD, "Comment") else f"{keyword}: {text}"
                properties[_XMP_PROPERTY_BY_KEYWORD.get(keyword, "exif:UserComment")].append(value)
            metadata = replace(metadata, text=())
        if "comments" not in features:
            for comment in self.comments:
                properties["exif:UserComment"].append(iptc.decode_text(comment))
            metadata = replace(metadata, comments=())
        return replace(metadata, xmp=xmp.merge_packets(self.xmp, xmp.create_text_packet(properties)))


def collect_metadata(
    exif: Exif,
    xmp_packets: Iterable[bytes | None] = (),
    *,
    resources: bytes = b"",
    records: bytes = b"",
    comments: Iterable[bytes | None] = (),
    text: Iterable[tuple[str, str]] = (),
    dpi: tuple[float, float] | None = None,
    damaged_parts: Iterable[str] = (),
) -> Metadata:
    """Filter the raw metadata of a file. `resources` and `records` are the arguments of `iptc.parse_resources`."""
    damaged_parts = [*damaged_parts, *(["EXIF"] if exif.is_damaged else [])]
    merged_packet, orientations, notes = b"", exif.get_numbers(Tag.Orientation), list[Message]()
    for packet in filter(None, xmp_packets):
        orientations.append(xmp.get_orientation(packet))
        notes += xmp.find_dropped_parts(packet)
        try:
            merged_packet = xmp.merge_packets(merged_packet, xmp.sanitize_packet(packet))
        except (ValueError, RecursionError):
            damaged_parts.append("XMP")
    notes += dropped.select_notes(
        {
            dropped.MAKER_NOTES: exif.get_bytes(IFD.Exif, Tag.MakerNote) or Tag.DNGPrivateData in exif.tags,
            dropped.LAYERS: PHOTOSHOP_LAYERS_TAG in exif.tags,
            dropped.CONTENT_CREDENTIALS: C2PA_TAG in exif.tags,
        }
    )
    template = "The file's {part} is damaged, so not all of it is kept."
    dpi = dpi or exif.get_dpi()
    return Metadata(
        exif.sanitize(),
        merged_packet,
        iptc.parse_resources(resources, records),
        tuple(comment for comment in comments if comment and not may_contain_image(comment)),
        tuple((keyword, value) for keyword, value in text if not may_contain_image(value.encode())),
        (float(dpi[0]), float(dpi[1])) if dpi and all(0 < value < 1e6 for value in dpi) else None,
        int(orientations[0]) if orientations and orientations[0] in range(1, 9) else 1,
        (*notes, *(Message("metadata_damaged", template, part=part) for part in damaged_parts)),
    )
