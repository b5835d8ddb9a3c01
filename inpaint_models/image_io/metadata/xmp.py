"""XMP packets. They are edited as a DOM, which preserves the namespace prefixes that some readers depend on."""

import re
from collections.abc import Iterator
from xml.dom import minidom
from xml.parsers.expat import ExpatError
from xml.sax.saxutils import escape

from ...messages import Message
from .. import dropped
from .embedded_images import has_encoded_image

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
GAIN_MAP = "http://ns.adobe.com/hdr-gain-map/1.0/"
_NAMESPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
}
_ARRAY_TYPES = {"dc:creator": "Seq", "dc:subject": "Bag"} | dict.fromkeys(
    ("dc:title", "dc:description", "dc:rights", "exif:UserComment"), "Alt"
)
# Properties that contain images, refer to dropped parts of the file, or duplicate text layers or the orientation
_DROPPED_PROPERTIES = re.compile(
    r"http://ns\.adobe\.com/(xap/1\.0/(Thumbnails|PageInfo)|xmp/note/|tiff/1\.0/Orientation|photoshop/1\.0/TextLayers)"
    r"|http://ns\.google\.com/photos/(dd/|1\.0/(image|depthmap|focus|audio|container)/"
    r"|1\.0/camera/(MotionPhoto|MicroVideo|.*[Mm]aker[Nn]ote|.*Data$|hdrp|shot_log))"
    r"|http://ns\.apple\.com/(HDRGainMap|pixeldatainfo|depthData)/|http://ns\.xdm\.org/"
    r"|http://ns\.adobe\.com/camera-raw-settings/1\.0/Table_|http://purl\.org/dc/terms/provenance"
)
_PATTERN_BY_NOTE = {
    dropped.DEPTH_MAP: rb'GDepth:|depthData:|Semantic(="|>)Depth|/dd/1\.0/depthmap',
    dropped.MOTION_VIDEO: rb"(MotionPhoto|MicroVideo)(=[\"']|>)1",
    dropped.CONTENT_CREDENTIALS: rb"dcterms:provenance",  # the URL of a manifest, which has a thumbnail
    dropped.MAKER_NOTES: rb"(?i)GCamera:\w*makernote",
}
# A panorama's extent, the subject's position, and an editor's crop
_POSITION_PROPERTIES = re.compile(
    r"http://ns\.google\.com/photos/1\.0/panorama/"
    r"|http://ns\.adobe\.com/(exif/1\.0/Subject(Area|Location)|camera-raw-settings/1\.0/(Has)?Crop)"
)
_SIZE_PROPERTIES = re.compile(
    r"http://ns\.adobe\.com/(?:exif|tiff)/1\.0/(?:(?P<width>PixelXDimension|ImageWidth)|PixelYDimension|ImageLength)"
)
Node = minidom.Attr | minidom.Element  # XMP serializes a property or a field as either


def create_packet(descriptions: str = "") -> bytes:
    """Wrap `descriptions`, which are `rdf:Description` elements, in a packet."""
    rdf = f'<rdf:RDF xmlns:rdf="{RDF}">{descriptions}</rdf:RDF>'
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{rdf}</x:xmpmeta>'.encode()


def create_text_packet(properties: dict[str, list[str]]) -> bytes:
    """Return a packet of `properties`, whose names have a prefix of `_NAMESPACES`, or b"" if there are none."""
    elements = []
    for name, values in properties.items():
        values = [escape(re.sub(r"[\0-\x08\x0b-\x1f\ufffe\uffff]", "", value)) for value in values]
        content = "\n".join(values)
        if (array_type := _ARRAY_TYPES.get(name)) == "Alt":
            content = f'<rdf:Alt><rdf:li xml:lang="x-default">{content}</rdf:li></rdf:Alt>'
        elif array_type:
            content = f"<rdf:{array_type}>{''.join(f'<rdf:li>{value}</rdf:li>' for value in values)}</rdf:{array_type}>"
        elements.append(f"<{name}>{content}</{name}>")
    prefixes = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in _NAMESPACES.items())
    description = f'<rdf:Description rdf:about="" {prefixes}>{"".join(elements)}</rdf:Description>'
    return create_packet(description) if properties else b""


def sanitize_packet(packet: bytes, *, is_gain_map: bool = False) -> bytes:
    """Remove the properties that contain an image or refer to dropped data. Raises `ValueError` if it is damaged."""
    document = parse_packet(packet)
    for owner, node in list(iterate_properties(document)):
        name = get_name(node)
        is_dropped = _DROPPED_PROPERTIES.match(name) or (name.startswith(GAIN_MAP) and not is_gain_map)
        if is_dropped or any(has_encoded_image(text.encode()) for text in iterate_texts(node)):
            _remove_node(owner, node)
    return serialize_packet(document) if any(iterate_properties(document)) else b""


def find_dropped_parts(packet: bytes) -> list[Message]:
    """Return a note for each part of the file that `packet` announces and that is never written back."""
    return [note for note, pattern in _PATTERN_BY_NOTE.items() if re.search(pattern, packet)]


def set_size(packet: bytes, width: int, height: int) -> bytes:
    """Update the existing size properties that have another value."""
    if not re.search(rb"Pixel[XY]Dimension|Image(Width|Length)", packet):
        return packet
    document, is_changed = parse_packet(packet), False
    for _, node in iterate_properties(document):
        match = _SIZE_PROPERTIES.fullmatch(get_name(node))
        if match and get_text(node) != (length := str(width if match["width"] else height)):
            set_text(node, length)
            is_changed = True
    return serialize_packet(document) if is_changed else packet


def remove_positions(packet: bytes) -> bytes:
    if not packet:
        return packet
    document = parse_packet(packet)
    positions = [pair for pair in iterate_properties(document) if _POSITION_PROPERTIES.match(get_name(pair[1]))]
    for owner, node in positions:
        _remove_node(owner, node)
    return serialize_packet(document) if positions else packet


def get_orientation(packet: bytes) -> int:
    return int(match[1]) if (match := re.search(rb"tiff:Orientation(?:=[\"']|>)([1-8])", packet)) else 1


def merge_packets(first: bytes, second: bytes) -> bytes:
    """Add to `first` the properties that only `second` has."""
    if not (first and second):
        return first or second
    document, other = parse_packet(first), parse_packet(second)
    names = {get_name(node) for _, node in iterate_properties(document)}
    for owner, node in list(iterate_properties(other)):
        if get_name(node) in names:
            _remove_node(owner, node)
    about = next((owner.getAttributeNS(RDF, "about") for owner in _get_children(_get_root(document))), "")
    for description in dict.fromkeys(owner for owner, _ in iterate_properties(other)):
        description.setAttributeNS(RDF, f"{description.prefix}:about", about)
        ancestor = description.parentNode
        while isinstance(ancestor, minidom.Element):  # copy the namespace declarations that it inherited
            for name, value in ancestor.attributes.items():
                if name.startswith("xmlns:") and name != "xmlns:x" and not description.hasAttribute(name):
                    description.setAttribute(name, value)
            ancestor = ancestor.parentNode
        _get_root(document).appendChild(document.importNode(description, True))
    return serialize_packet(document)


def split_packet(packet: bytes, max_length: int) -> tuple[bytes, bytes]:
    """Return a packet of at most `max_length` bytes, and an extension with the largest properties if one is needed."""
    if len(packet) <= max_length:
        return packet, b""
    main, extension = parse_packet(packet), parse_packet(packet)
    pairs = zip(iterate_properties(main), iterate_properties(extension))
    for in_main, in_extension in sorted(pairs, key=lambda pair: -sum(map(len, iterate_texts(pair[0][1])))):
        _remove_node(*(in_main if len(serialize_packet(main)) > max_length else in_extension))
    return serialize_packet(main), serialize_packet(extension)


def parse_packet(packet: bytes) -> minidom.Document:
    if b"<!DOCTYPE" in packet:  # XMP has none, and its entities can expand without bound
        raise ValueError("the XMP has a document type")
    try:
        document = minidom.parseString(packet[packet.find(b"<") : packet.rfind(b">") + 1])
        _get_root(document)
    except (ExpatError, LookupError, RecursionError) as error:
        raise ValueError("the XMP is damaged") from error
    return document


def serialize_packet(document: minidom.Document) -> bytes:
    assert document.documentElement
    body = document.documentElement.toxml()
    return f'<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{body}<?xpacket end="w"?>'.encode()


def iterate_properties(document: minidom.Document) -> Iterator[tuple[minidom.Element, Node]]:
    """Yield each top-level property, after the `rdf:Description` that owns it."""
    return ((owner, node) for owner in _get_children(_get_root(document)) for node in get_members(owner))


def get_members(node: Node) -> list[Node]:
    """Return the child elements of `node`, and its attributes other than those of the RDF and XML syntax."""
    if isinstance(node, minidom.Attr):
        return []
    syntax = (None, RDF, minidom.XMLNS_NAMESPACE, "http://www.w3.org/XML/1998/namespace")  # type: ignore[attr-defined]
    return [*(value for value in node.attributes.values() if value.namespaceURI not in syntax), *_get_children(node)]


def iterate_descendants(node: Node) -> Iterator[Node]:
    """Yield `node` and its members, recursively."""
    yield node
    for member in get_members(node):
        yield from iterate_descendants(member)


def get_name(node: Node) -> str:
    return f"{node.namespaceURI}{node.localName}"


def get_text(node: Node) -> str:
    if isinstance(node, minidom.Attr):
        # XML normalizes the line breaks of base64 in an attribute to spaces.
        return node.value.replace(" ", "") if len(node.value) > 40 * max(node.value.count(" "), 2) else node.value
    return "".join(child.data for child in node.childNodes if isinstance(child, minidom.Text))


def set_text(node: Node, text: str) -> None:
    if isinstance(node, minidom.Attr):
        node.value = text
    else:
        assert node.ownerDocument
        node.childNodes[:] = [node.ownerDocument.createTextNode(text)]


def iterate_texts(node: Node) -> Iterator[str]:
    return map(get_text, iterate_descendants(node))


def _get_root(document: minidom.Document) -> minidom.Element:
    return document.getElementsByTagNameNS(RDF, "RDF")[0]


def _get_children(element: minidom.Element) -> list[minidom.Element]:
    return [node for node in element.childNodes if isinstance(node, minidom.Element)]


def _remove_node(owner: minidom.Element, node: Node) -> None:
    if isinstance(node, minidom.Attr):
        owner.removeAttributeNode(node)
    else:
        owner.removeChild(node)
