"""Tagged image regions in XMP, such as faces, and the keywords that repeat their names.

The MWG, Microsoft, IPTC and ACDSee schemas are supported. In a file, they refer to the image as it is stored.
"""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from xml.dom import minidom

import numpy as np

from . import xmp

Size = tuple[int, int]  # the width and height
PointMap = Callable[[np.ndarray], np.ndarray]  # from N,2 pixel coordinates (x, y) to N,2

_REGION_PROPERTIES = re.compile(
    r"http://www\.metadataworkinggroup\.com/schemas/regions/|http://ns\.microsoft\.com/photo/1\.2/RegionInfo"
    r"|http://iptc\.org/std/Iptc4xmpExt/2008-02-29/ImageRegion|http://ns\.acdsee\.com/regions/"
)
# Local names, such as dc:subject, lr:hierarchicalSubject, Iptc4xmpExt:PersonInImage and digiKam:TagsList
_KEYWORD_PROPERTIES = re.compile(r"subject$|keyword|person|people|tagslist|catalogsets|categories", re.IGNORECASE)
_NAME_FIELDS = ("Name", "PersonDisplayName", "PersonInImage", "PersonName")
_COORDINATE_BY_FIELD = {
    "x": "x", "y": "y", "w": "width", "h": "height", "d": "diameter",
    "rbX": "x", "rbY": "y", "rbW": "width", "rbH": "height", "rbRx": "radius",
}  # fmt: skip


@dataclass
class _Shape:
    """A rectangle, a circle, a point or a polygon's vertex. Its `fields` are XMP nodes, by local name."""

    fields: dict[str, xmp.Node]
    is_in_pixels: bool  # or else in fractions of the image size

    @property
    def is_centered(self) -> bool:
        """Whether x and y are the center. In Microsoft and IPTC rectangles they are the top left corner."""
        return not self.fields.keys() & {"Rectangle", "rbW"}

    def get_corners(self, size: Size) -> np.ndarray:
        """Return two opposite corners of the bounding box in pixels. Raises `ValueError` if a field is invalid."""
        texts = {_COORDINATE_BY_FIELD.get(name, name): xmp.get_text(node) for name, node in self.fields.items()}
        if "Rectangle" in texts:
            texts = dict(zip(("x", "y", "width", "height"), texts["Rectangle"].split(","), strict=True))
        names = "x", "y", "width", "height", "diameter", "radius"
        x, y, width, height, diameter, radius = (float(texts.get(name, 0)) for name in names)
        unit = np.ones(2) if self.is_in_pixels else np.array(size)
        extent = unit * (width, height) if width or height else np.full(2, diameter * unit.min() + 2 * radius * unit[0])
        corners = unit * (x, y) + np.outer((-0.5, 0.5) if self.is_centered else (0, 1), extent)
        if not np.isfinite(corners).all():
            raise ValueError(f"the region's coordinates are not finite: {texts}")
        return corners

    def set_corners(self, corners: np.ndarray, size: Size) -> None:
        unit, extent = np.ones(2) if self.is_in_pixels else np.array(size), np.ptp(corners, axis=0)
        position = corners.mean(0) if self.is_centered else corners.min(0)
        values = dict(zip(("x", "y", "width", "height"), (*position / unit, *extent / unit)))
        values |= {"diameter": extent[0] / unit.min(), "radius": extent[0] / 2 / unit[0]}
        texts = {name: np.format_float_positional(value, 8, trim="-") for name, value in values.items()}
        for name, node in self.fields.items():
            if name == "Rectangle":
                xmp.set_text(node, "{x}, {y}, {width}, {height}".format(**texts))
            elif name in _COORDINATE_BY_FIELD:
                xmp.set_text(node, texts[_COORDINATE_BY_FIELD[name]])


def transform_regions(packet: bytes, size: Size, new_size: Size, map_points: PointMap) -> bytes:
    """Apply `map_points` to the regions of an image whose `size` becomes `new_size`."""
    if b"Region" not in packet:
        return packet
    document = xmp.parse_packet(packet)
    for region in _find_regions(document):
        for shape in _iterate_shapes(region):
            with suppress(ValueError):  # an invalid shape has no position to update
                shape.set_corners(map_points(shape.get_corners(size)), new_size)
    for dimensions in document.getElementsByTagNameNS("*", "AppliedToDimensions"):
        for node in xmp.iterate_descendants(dimensions):
            if node.localName in ("w", "h"):
                xmp.set_text(node, str(new_size[node.localName == "h"]))
    return xmp.serialize_packet(document)


def remove_regions(packet: bytes, mask: np.ndarray) -> tuple[bytes, list[str]]:
    """Remove the regions that overlap the H,W `mask`, and every tag of the names that only those regions had.

    Return the new packet and those names.
    """
    if b"Region" not in packet:
        return packet, []
    document = xmp.parse_packet(packet)
    regions = _find_regions(document)
    positioned = [region for region in regions if any(_iterate_shapes(region))]
    if not (covered := [region for region in positioned if _overlaps_mask(region, mask)]):
        return packet, []
    visible_names = {name for region in positioned if region not in covered for name in _get_names(region)}
    names = sorted({name for region in covered for name in _get_names(region)} - visible_names)
    for region in regions:
        if region in covered or (region not in positioned and any(matches_name(n, names) for n in _get_names(region))):
            _remove_item(region)
    for _, node in xmp.iterate_properties(document):
        if _KEYWORD_PROPERTIES.search(node.localName or ""):
            _remove_keywords(node, names)
    return xmp.serialize_packet(document), names


def matches_name(keyword: str, names: Collection[str]) -> bool:
    """Return whether `keyword`, or a level of a hierarchical one such as "People|Ann", is among `names`."""
    levels = [keyword, *re.split(r"[|/\\<>]", keyword)]  # ACDSee stores its hierarchy as XML
    return not {level.strip().casefold() for level in levels}.isdisjoint(name.casefold() for name in names)


def remove_listed_names(keywords: str, names: Collection[str]) -> str:
    """Remove `names` from `keywords`, which are separated by semicolons or else by commas."""
    separator = ";" if ";" in keywords or matches_name(keywords, names) else ","
    return separator.join(keyword for keyword in keywords.split(separator) if not matches_name(keyword, names))


def _find_regions(document: minidom.Document) -> list[minidom.Element]:
    properties = (node for _, node in xmp.iterate_properties(document) if _REGION_PROPERTIES.match(xmp.get_name(node)))
    return [item for node in properties for item in _iterate_items(node)]


def _iterate_items(node: xmp.Node) -> Iterator[minidom.Element]:
    """Yield the outermost array items below `node`."""
    for member in xmp.get_members(node):
        if isinstance(member, minidom.Element):
            yield from [member] if xmp.get_name(member) == f"{xmp.RDF}li" else _iterate_items(member)


def _iterate_shapes(region: minidom.Element) -> Iterator[_Shape]:
    nodes = list(xmp.iterate_descendants(region))
    is_in_pixels = any(node.localName in ("unit", "rbUnit") and xmp.get_text(node) == "pixel" for node in nodes)
    for node in nodes:
        fields = {str(member.localName): member for member in xmp.get_members(node)}
        if fields.keys() & {"x", "rbX", "Rectangle"}:
            yield _Shape(fields, is_in_pixels)


def _overlaps_mask(region: minidom.Element, mask: np.ndarray) -> bool:
    """Return whether the bounding box of `region` overlaps `mask`. A region with invalid coordinates might."""
    size = mask.shape[1], mask.shape[0]
    try:
        corners = np.vstack([shape.get_corners(size) for shape in _iterate_shapes(region)])
    except ValueError:
        return True
    (left, top), (right, bottom) = np.rint(np.clip([corners.min(0), corners.max(0)], 0, size)).astype(int)
    return bool(mask[top : max(bottom, top + 1), left : max(right, left + 1)].any())


def _get_names(region: minidom.Element) -> set[str]:
    fields = (node for node in xmp.iterate_descendants(region) if node.localName in _NAME_FIELDS)
    # IPTC also has a Name in the vocabulary terms that classify a region, such as "human".
    terms = (node for node in xmp.iterate_descendants(region) if node.localName in ("rCtype", "rRole"))
    excluded = {text.strip() for node in terms for text in xmp.iterate_texts(node)}
    return {text.strip() for node in fields for text in xmp.iterate_texts(node)} - excluded - {""}


def _remove_item(item: minidom.Element) -> None:
    assert isinstance(item.parentNode, minidom.Element)
    item.parentNode.removeChild(item)


def _remove_keywords(node: xmp.Node, names: Collection[str]) -> None:
    """Remove `names` from the property `node`, which is an array or a delimited string."""
    if items := list(_iterate_items(node)):
        for item in items:
            if any(child.localName == "Children" for child in xmp.iterate_descendants(item)):  # an MWG keyword tree
                _remove_keywords(item, names)
            if any(matches_name(text, names) for text in xmp.iterate_texts(item)):
                _remove_item(item)
    elif (keywords := remove_listed_names(xmp.get_text(node), names)) != xmp.get_text(node):
        xmp.set_text(node, keywords)
