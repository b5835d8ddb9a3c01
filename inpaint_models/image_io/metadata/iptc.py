"""IPTC IIM records, and the Photoshop image resources that contain them."""

import struct
from collections.abc import Collection, Iterable, Iterator

from .embedded_images import may_contain_image
from .regions import matches_name

RECORDS_ID, _DIGEST_ID = 0x0404, 0x0425
# With the caption, the copyright flag and the URL. Other resources contain thumbnails, paths and layer data.
_KEPT_IDS = {RECORDS_ID, _DIGEST_ID, 0x03F0, 0x040A, 0x040B}
_KEYWORD_DATASETS = ((2, 20), (2, 25))  # supplemental categories and keywords
_RASTER_DATASETS = (125, 200, 201, 202)  # of record 2: the rasterized caption and the preview
_XMP_PROPERTY_BY_DATASET = {
    5: "dc:title", 25: "dc:subject", 40: "photoshop:Instructions", 80: "dc:creator", 90: "photoshop:City",
    95: "photoshop:State", 101: "photoshop:Country", 105: "photoshop:Headline", 110: "photoshop:Credit",
    115: "photoshop:Source", 116: "dc:rights", 120: "dc:description",
}  # fmt: skip

Dataset = tuple[int, int, bytes]  # the record number, the dataset number and the value


def decode_text(text: bytes) -> str:
    """Decode `text` of an unspecified encoding as UTF-8, or else as Windows-1252."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("cp1252", "replace")


def parse_resources(data: bytes = b"", records: bytes = b"") -> dict[int, bytes]:
    """Return the descriptive resources in `data`, by id. `records` are IPTC records that are stored separately."""
    resources, offset = {}, 0
    while data.startswith(b"8BIM", offset) and offset + 12 <= len(data):
        start = offset + 6 + (data[offset + 6] + 2) // 2 * 2 + 4  # after the id, a padded name and the size
        resource_id, size = int.from_bytes(data[offset + 4 : offset + 6]), int.from_bytes(data[start - 4 : start])
        if resource_id in _KEPT_IDS and start + size <= len(data):
            resources[resource_id] = data[start : start + size]
        offset = start + size + size % 2
    resources[RECORDS_ID] = _pack_datasets(_iterate_text_datasets(records or resources.get(RECORDS_ID, b"")))
    return {resource_id: value for resource_id, value in sorted(resources.items()) if value}


def pack_resources(resources: dict[int, bytes]) -> bytes:
    return b"".join(
        struct.pack(">4sHHI", b"8BIM", resource_id, 0, len(value)) + value + bytes(len(value) % 2)
        for resource_id, value in resources.items()
    )


def remove_keywords(resources: dict[int, bytes], names: Collection[str]) -> dict[int, bytes]:
    """Remove the keywords that match `names`, and the digest of the records if that changes them."""
    records = _pack_datasets(
        (record, number, value)
        for record, number, value in _iterate_text_datasets(resources.get(RECORDS_ID, b""))
        if not ((record, number) in _KEYWORD_DATASETS and matches_name(decode_text(value), names))
    )
    if records == resources.get(RECORDS_ID, b""):
        return resources
    return {key: value for key, value in (resources | {RECORDS_ID: records, _DIGEST_ID: b""}).items() if value}


def iterate_xmp_properties(resources: dict[int, bytes]) -> Iterator[tuple[str, str]]:
    """Yield the XMP property name and the value of each dataset that XMP has an equivalent for."""
    for record, number, value in _iterate_text_datasets(resources.get(RECORDS_ID, b"")):
        if record == 2 and number in _XMP_PROPERTY_BY_DATASET:
            yield _XMP_PROPERTY_BY_DATASET[number], decode_text(value)


def _pack_datasets(datasets: Iterable[Dataset]) -> bytes:
    return b"".join(
        struct.pack(">BBBH", 0x1C, record, number, len(value)) + value for record, number, value in datasets
    )


def _iterate_text_datasets(records: bytes) -> Iterator[Dataset]:
    offset = 0
    while offset + 5 <= len(records) and records[offset] == 0x1C:
        record, number, size = struct.unpack_from(">BBH", records, offset + 1)
        offset += 5
        if size & 0x8000:  # an extended dataset: this is the length of its size field
            offset += size - 0x8000
            size = int.from_bytes(records[offset - (size - 0x8000) : offset])
        is_text, value = (
            record == 1 or (record == 2 and number not in _RASTER_DATASETS),
            records[offset : offset + size],
        )
        if is_text and len(value) == size < 0x8000 and not may_contain_image(value):
            yield record, number, value
        offset += size
