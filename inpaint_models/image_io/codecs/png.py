"""PNG. Pillow codes the pixels, except for 16-bit samples, which it would reduce to 8 bits: libpng codes those.

Neither receives the ancillary chunks, so a damaged one cannot prevent decoding.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import PngImagePlugin

from .. import color, dropped
from ..bitmap import Bitmap, EncodedFile, create_bitmap, rescale_samples
from ..formats import check_frame_count, check_size
from ..metadata import Metadata, collect_metadata, iptc
from ..metadata.exif import Exif
from . import pillow

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_CHUNK_LENGTHS = {b"cICP": 4, b"mDCV": 24, b"cLLI": 8, b"gAMA": 4, b"cHRM": 32, b"sRGB": 1}
_DESCRIPTIVE_CHUNKS = (b"pHYs", b"oFFs", b"sCAL")  # without tIME, the time of the last modification
_PIXEL_FORMAT_CHUNKS = (b"sBIT", b"bKGD")  # valid only for one bit depth and color type
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_XMP_KEYWORD, _RAW_PROFILE_PREFIX = "XML:com.adobe.xmp", "Raw profile type "
_MAX_INFLATED_BYTES = 64 * 2**20  # of all text and profiles together
_PALETTE_COLOR_TYPE, _METERS_PER_INCH = 3, 0.0254

Chunk = tuple[bytes, bytes]  # the type and the data


@dataclass(frozen=True)
class PngSettings:
    chunks: dict[bytes, bytes] = field(default_factory=dict)  # the ancillary chunks to copy, by type
    pixel_format: bytes = b""  # the bit depth and color type fields of IHDR


def read(file: BinaryIO, max_pixels: int) -> Bitmap:
    chunks = list(_iterate_chunks(file.read()))
    by_type = dict(reversed(chunks))
    width, height, bit_depth, color_type = struct.unpack_from(">2I2B", by_type[b"IHDR"])
    check_size(width, height, max_pixels)
    if b"acTL" in by_type:  # the default image counts too, if it is not the first frame
        types = [chunk_type for chunk_type, _ in chunks]
        check_frame_count(int.from_bytes(by_type[b"acTL"][:4]) + (b"fcTL" not in types[: types.index(b"IDAT")]))
    if color_type == _PALETTE_COLOR_TYPE and b"PLTE" not in by_type:
        raise ValueError("its palette is missing")
    required = (b"IHDR", b"IDAT", *((b"PLTE", b"tRNS") if color_type == _PALETTE_COLOR_TYPE else ()))
    data = _pack_chunks([*(chunk for chunk in chunks if chunk[0] in required), (b"IEND", b"")])
    if bit_depth == 16:
        photo = create_bitmap(imagecodecs.png_decode(data), bit_depth)
    else:
        photo = pillow.read_pixels(pillow.open_image(io.BytesIO(data), PngImagePlugin.PngImageFile, max_pixels))
    if color_type in (0, 2) and len(key := by_type.get(b"tRNS", b"")) == 2 * len(photo.mode):
        samples = rescale_samples(np.frombuffer(key, ">u2") & (2**bit_depth - 1), bit_depth, max(bit_depth, 8))
        photo = photo.expand_color_key(tuple(samples.tolist()))

    metadata, icc_profile = _read_metadata(chunks, by_type)
    kept = {
        chunk_type: by_type[chunk_type]
        for chunk_type in (*_COLOR_CHUNK_LENGTHS, *_DESCRIPTIVE_CHUNKS, *_PIXEL_FORMAT_CHUNKS)
        if chunk_type in by_type and _COLOR_CHUNK_LENGTHS.get(chunk_type) in (None, len(by_type[chunk_type]))
    }
    photo = photo.replace(
        icc_profile=icc_profile,
        metadata=metadata,
        settings=PngSettings(kept, by_type[b"IHDR"][8:10]),
        notes=dropped.select_notes({dropped.CONTENT_CREDENTIALS: b"caBX" in by_type}),
    )
    return _apply_color_chunks(photo, kept).to_upright(metadata.orientation)


def _apply_color_chunks(photo: Bitmap, chunks: dict[bytes, bytes]) -> Bitmap:
    """Set the color space by the precedence that PNG defines: cICP, iCCP, sRGB, and then cHRM with gAMA."""
    if cicp := chunks.get(b"cICP"):
        return color.with_code_points(photo, cicp[0], cicp[1])
    if photo.icc_profile or b"sRGB" in chunks:
        return photo
    gamma, points = int.from_bytes(chunks.get(b"gAMA", b"")), chunks.get(b"cHRM", b"")
    chromaticities = (np.frombuffer(points, ">u4") / 1e5).tolist() if points else None
    profile = color.create_profile(photo.mode, chromaticities, 1e5 / gamma if gamma else None)
    return photo.replace(implied_profile=profile)


def _read_metadata(chunks: list[Chunk], by_type: dict[bytes, bytes]) -> tuple[Metadata, bytes | None]:
    """Return the metadata and the ICC profile. ImageMagick and GIMP store both as hex in text chunks."""
    text, profiles, remaining_bytes = [], {}, _MAX_INFLATED_BYTES
    damaged_parts = [f"{iptc.decode_text(data)} chunk" for chunk_type, data in chunks if not chunk_type]
    for chunk_type, data in chunks:
        try:
            if chunk_type == b"iCCP":
                profiles["icc"] = _inflate(data.split(b"\0", 1)[1][1:], remaining_bytes)
                remaining_bytes -= len(profiles["icc"])
            elif chunk_type in _TEXT_CHUNKS:
                keyword, value = _parse_text_chunk(chunk_type, data, remaining_bytes)
                remaining_bytes -= len(value)
                if keyword == _XMP_KEYWORD:
                    profiles["xmp"] = value.encode("latin-1" if chunk_type != b"iTXt" else "utf-8")
                elif keyword.startswith(_RAW_PROFILE_PREFIX):
                    _, size, *lines = value.strip().splitlines()
                    name = keyword.removeprefix(_RAW_PROFILE_PREFIX).lower()
                    profiles.setdefault(name, bytes.fromhex("".join(lines)[: 2 * int(size)]))
                elif not keyword.startswith(pillow.NON_TEXT_KEYWORDS):
                    text.append((keyword, value))
        except (ValueError, IndexError, zlib.error):
            damaged_parts.append(f"{chunk_type.decode()} chunk")
    dpi = None
    if len(density := by_type.get(b"pHYs", b"")) == 9 and density[8] == 1:
        x, y = struct.unpack_from(">2I", density)
        dpi = x * _METERS_PER_INCH, y * _METERS_PER_INCH
    records = profiles.get("iptc", b"")
    metadata = collect_metadata(
        Exif.from_bytes(by_type.get(b"eXIf") or profiles.get("exif") or profiles.get("app1")),
        [profiles.get("xmp")],
        resources=profiles.get("8bim", records),
        records=b"" if records.startswith(b"8BIM") else records,
        text=text,
        dpi=dpi,
        damaged_parts=damaged_parts,
    )
    return metadata, profiles.get("icc") or profiles.get("icm")


def _parse_text_chunk(chunk_type: bytes, data: bytes, max_length: int) -> tuple[str, str]:
    name, value = data.split(b"\0", 1)
    keyword = name.decode("latin-1")
    if chunk_type != b"iTXt":
        return keyword, (value if chunk_type == b"tEXt" else _inflate(value[1:], max_length)).decode("latin-1")
    language, translated_keyword, text = value[2:].split(b"\0", 2)
    text = _inflate(text, max_length) if value[0] else text
    return keyword, PngImagePlugin.iTXt(text.decode(), language.decode(), translated_keyword.decode())


def _inflate(data: bytes, max_length: int) -> bytes:
    stream = zlib.decompressobj()
    inflated = stream.decompress(data, max(max_length, 1))
    if not stream.eof:
        raise ValueError(f"the zlib stream is truncated, or longer than {max_length} bytes")
    return inflated


def write(photo: Bitmap, quality: int | None) -> EncodedFile:
    stored, settings, after_palette = photo.to_stored(), photo.get_settings(PngSettings), []
    if photo.pixels.dtype == np.uint8:
        header, *body = _iterate_chunks(pillow.encode_image(stored.to_bare_image(), "PNG"))
    else:
        samples = np.ascontiguousarray(stored.restore_color_key().pixels)
        header, *body = _iterate_chunks(bytes(imagecodecs.png_encode(samples)))
        after_palette += [(b"tRNS", np.array(photo.color_key, ">u2").tobytes())] if photo.color_key else []

    types = [*_COLOR_CHUNK_LENGTHS, *(_DESCRIPTIVE_CHUNKS if photo.metadata != Metadata() else ())]
    types += _PIXEL_FORMAT_CHUNKS if header[1][8:10] == settings.pixel_format else ()
    before_palette = {chunk_type: data for chunk_type, data in settings.chunks.items() if chunk_type in types}
    after_palette += [(b"bKGD", before_palette.pop(b"bKGD"))] if b"bKGD" in before_palette else []
    if photo.cicp:
        before_palette.setdefault(b"cICP", bytes([*photo.cicp, 0, 1]))
    if photo.icc_profile:
        before_palette.pop(b"sRGB", None)
        before_palette[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(photo.icc_profile)
    if dpi := photo.metadata.dpi:
        before_palette[b"pHYs"] = struct.pack(">2IB", *(round(value / _METERS_PER_INCH) for value in dpi), 1)
    if exif := photo.get_exif_bytes():
        before_palette[b"eXIf"] = exif
    after_palette += _create_text_chunks(photo.metadata)
    index = [chunk_type for chunk_type, _ in body].index(b"IDAT")
    return EncodedFile(_pack_chunks([header, *before_palette.items(), *body[:index], *after_palette, *body[index:]]))


def _create_text_chunks(metadata: Metadata) -> list[Chunk]:
    info = PngImagePlugin.PngInfo()
    comments = (("Comment", iptc.decode_text(comment).strip("\0")) for comment in metadata.comments)
    for keyword, text in [*metadata.text, *comments]:
        info.add_text(keyword, text, zip=len(text) > 1024)
    if metadata.xmp:
        info.add_itxt(_XMP_KEYWORD, metadata.xmp)
    if resources := iptc.pack_resources(metadata.iptc):
        lines = resources.hex("\n", -36)
        info.add_text(f"{_RAW_PROFILE_PREFIX}iptc", f"\niptc\n{len(resources):8}\n{lines}\n", zip=True)
    return [(chunk_type, data) for chunk_type, data, _ in info.chunks]


def _iterate_chunks(data: bytes) -> Iterator[Chunk]:
    """Yield each chunk, or `(b"", type)` for an ancillary chunk whose CRC is wrong."""
    offset, chunk_type = len(SIGNATURE), b""
    while offset + 8 <= len(data) and chunk_type != b"IEND":
        size, chunk_type = struct.unpack_from(">I4s", data, offset)
        content, offset = data[offset + 8 : offset + 8 + size], offset + 12 + size
        crc = int.from_bytes(data[offset - 4 : offset])
        is_usable = chunk_type[:1].isupper() or zlib.crc32(chunk_type + content) == crc
        yield (chunk_type, content) if is_usable else (b"", chunk_type)


def _pack_chunks(chunks: list[Chunk]) -> bytes:
    file = io.BytesIO()
    file.write(SIGNATURE)
    for chunk in chunks:
        PngImagePlugin.putchunk(file, *chunk)
    return file.getvalue()
