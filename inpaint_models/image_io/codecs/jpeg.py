"""JPEG. Pillow decodes it and encodes new files. A file that was read is rewritten from its DCT coefficients."""

import hashlib
import io
import struct
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, Self

import numpy as np
from PIL import Image, JpegImagePlugin

from ...messages import Message
from .. import dropped
from ..bitmap import ORIENTATION_STEPS, Bitmap, EncodedFile, get_oriented_view, invert_orientation
from ..formats import CORRUPT_FILE, check_size
from ..metadata import Metadata, collect_metadata, exif, iptc, xmp
from . import dct, libjpeg, pillow, ultrahdr
from .segments import APP0, APP1, APP2, APP11, APP13, APP14, COM, MAX_SEGMENT_LENGTH, Segment, Stream, split_payload
from .ultrahdr import XMP_PREFIX

_JFIF_PREFIX, _ICC_PREFIX, _PHOTOSHOP_PREFIX = b"JFIF\0", b"ICC_PROFILE\0", b"Photoshop 3.0\0"
_EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"  # followed by a digest, the total length and an offset
_VIDEO_SIGNATURES = (b"MotionPhoto_Data", b"ftypmp4", b"ftypiso", b"ftypqt ")  # Samsung's trailer, and appended videos
_DEFAULT_QUALITY = 95
_GAIN_MAP_MISMATCH = Message("gain_map_mismatch", "The HDR gain map no longer matches the image, so the result is SDR.")
_REENCODED = "The whole JPEG was encoded again, which slightly changes every pixel, because {reason}."


@dataclass(frozen=True)
class JpegSettings:
    quantization_tables: list[list[int]] | None = None
    subsampling: int = 0  # as in Pillow: 0 is 4:4:4, 1 is 4:2:2 and 2 is 4:2:0
    keep_rgb: bool = False
    stream: Stream | None = None  # the source file, without metadata
    frame: dct.Frame | None = None  # None if `stream` cannot be rewritten
    orientation: int = 1  # of `stream`
    # Only for a gain map: the segments with its parameters, and its height and width relative to the primary image
    gain_map_segments: list[Segment] = field(default_factory=list)
    gain_map_scale: tuple[float, ...] = ()

    @classmethod
    def from_image(cls, image: Any) -> Self:
        """Return the settings of a JPEG that Pillow opened."""
        return cls(
            [table for _, table in sorted(image.quantization.items())],
            max(JpegImagePlugin.get_sampling(image), 0),  # -1 for layouts that Pillow cannot write
            image.mode == "RGB" and image.info.get("adobe_transform") == 0,
        )


def get_block_size(photo: Bitmap) -> int:
    """Return the step, in pixels, by which `photo` can move and keep its DCT blocks. It is 1 for other formats."""
    if not isinstance(photo.settings, JpegSettings):
        return 1
    return max(16, *photo.settings.frame.mcu_shape) if photo.settings.frame else 16


def read(file: BinaryIO, max_pixels: int) -> Bitmap:
    stream = Stream.from_bytes(file.read())
    metadata = _read_metadata(stream)
    photo = _decode_stream(stream, metadata.orientation, max_pixels).replace(metadata=metadata)
    secondary_images = list(ultrahdr.iterate_secondary_images(stream))
    for secondary in secondary_images:
        if not photo.gain_map and (segments := ultrahdr.get_parameter_segments(secondary)):
            with suppress(OSError, ValueError, SyntaxError):  # the primary image is usable without it
                gain_map = _decode_stream(secondary, metadata.orientation, max_pixels)
                scale = tuple(np.divide(gain_map.pixels.shape[:2], photo.pixels.shape[:2]))
                settings = replace(
                    gain_map.get_settings(JpegSettings), gain_map_segments=segments, gain_map_scale=scale
                )
                photo = photo.replace(gain_map=gain_map.replace(format="JPEG", settings=settings))
    return photo.with_notes(*_find_dropped_parts(stream, secondary_images, photo.gain_map is not None))


def read_draft(file: BinaryIO, max_pixels: int, min_side: int | None) -> Bitmap:
    """Read only the upright pixels and the ICC profile, downscaled by up to 8 to no less than `min_side` a side."""
    stream = Stream.from_bytes(file.read())
    return _decode_stream(stream, _read_metadata(stream).orientation, max_pixels, min_side)


def _decode_stream(stream: Stream, orientation: int, max_pixels: int, min_side: int | None = None) -> Bitmap:
    marker, frame_header = stream.get_frame_header()
    height, width = struct.unpack_from(">xHH", frame_header)
    check_size(width, height, max_pixels)
    # Pillow's header parser applies the process-wide `Image.MAX_IMAGE_PIXELS`, so it is given a size of 1×1.
    bare = stream.strip_metadata()
    segments = [(code, data[:1] + b"\0\1\0\1" + data[5:] if code == marker else data) for code, data in bare.segments]
    header: Any = JpegImagePlugin.JpegImageFile(io.BytesIO(Stream(segments, bare.scans[:256]).to_bytes()))
    frame = dct.Frame.from_stream(stream)
    scale = next((scale for scale in (8, 4, 2) if frame and min_side and min(height, width) >= scale * min_side), 1)
    size = -(-width // scale), -(-height // scale)
    try:
        image = Image.frombytes(header.mode, size, bare.to_bytes(), "jpeg", *header.tile[0].args, scale, 0)
    except ValueError as error:
        raise ValueError(CORRUPT_FILE) from error
    photo = pillow.read_pixels(image).to_upright(orientation)
    photo.pixels.flags.writeable = False  # so that every edit shows as a difference from `lossy_source`
    settings = replace(JpegSettings.from_image(header), stream=bare, frame=frame, orientation=orientation)
    icc_profile = b"".join(chunk[2:] for chunk in sorted(stream.find_segments(APP2, _ICC_PREFIX))) or None
    return photo.replace(icc_profile=icc_profile, settings=settings).with_lossy_source()


def _read_metadata(stream: Stream) -> Metadata:
    packets, extension = stream.find_segments(APP1, XMP_PREFIX), stream.find_segments(APP1, _EXTENDED_XMP_PREFIX)
    referenced_chunks = (chunk for chunk in extension if any(chunk[:32] in packet for packet in packets))
    dpi = None
    for jfif in stream.find_segments(APP0, _JFIF_PREFIX)[:1]:
        if len(jfif) >= 7 and (units_per_inch := {1: 1, 2: 2.54}.get(jfif[2])):
            dpi = int.from_bytes(jfif[3:5]) * units_per_inch, int.from_bytes(jfif[5:7]) * units_per_inch
    return collect_metadata(
        exif.Exif.from_bytes(b"".join(stream.find_segments(APP1, exif.PREFIX))),
        [*packets, b"".join(chunk[40:] for chunk in sorted(referenced_chunks))],
        resources=b"".join(stream.find_segments(APP13, _PHOTOSHOP_PREFIX)),
        comments=stream.find_segments(COM),
        dpi=dpi,
    )


def _find_dropped_parts(stream: Stream, secondary_images: list[Stream], has_gain_map: bool) -> tuple[Message, ...]:
    """Return notes for the parts of the file that the primary image's metadata does not already announce."""
    packets = b"".join(packet for image in secondary_images for packet in image.find_segments(APP1, XMP_PREFIX))
    image_count = 1 + sum(not ultrahdr.mentions_gain_map(image) for image in secondary_images)
    conditions = {
        dropped.GAIN_MAP: not has_gain_map and any(map(ultrahdr.mentions_gain_map, [stream, *secondary_images])),
        dropped.DEPTH_MAP: b"DualShot_DepthMap" in stream.scans[-4096:],  # in the index of Samsung's trailer
        dropped.MOTION_VIDEO: any(signature in stream.scans for signature in _VIDEO_SIGNATURES),
        dropped.CONTENT_CREDENTIALS: any(b"c2pa" in data for data in stream.find_segments(APP11)),
        dropped.describe_secondary_images(image_count): image_count > 1,
    }
    return *dropped.select_notes(conditions), *xmp.find_dropped_parts(packets)


def write(photo: Bitmap, quality: int | None) -> EncodedFile:
    body, notes = _encode_pixels(photo, quality)
    if not (photo.gain_map and _matches_gain_map(photo, photo.gain_map)):
        stream = Stream(_create_header(photo, body, photo.metadata.xmp) + body.segments, body.scans)
        return EncodedFile(stream.to_bytes(), (*notes, _GAIN_MAP_MISMATCH) if photo.gain_map else notes)
    gain_map = photo.gain_map.to_uint8().replace(orientation=photo.orientation)
    secondary, _ = _encode_pixels(gain_map, quality)
    header = _create_header(gain_map.replace(orientation=1), secondary, b"")
    header += gain_map.get_settings(JpegSettings).gain_map_segments
    secondary = Stream(header + secondary.segments, secondary.scans)
    packet = xmp.merge_packets(ultrahdr.create_container_xmp(secondary), photo.metadata.xmp)
    return EncodedFile(ultrahdr.pack_file(_create_header(photo, body, packet), body, secondary), notes)


def _matches_gain_map(photo: Bitmap, gain_map: Bitmap) -> bool:
    """Return False if only one of the two was cropped or padded, or if `gain_map` has no parameters."""
    scale = gain_map.get_settings(JpegSettings).gain_map_scale
    return bool(scale) and np.abs(np.multiply(photo.pixels.shape[:2], scale) - gain_map.pixels.shape[:2]).max() <= 1


def _encode_pixels(photo: Bitmap, quality: int | None) -> tuple[Stream, tuple[Message, ...]]:
    """Return a stream without metadata, and a note if it should have kept the source's blocks but could not."""
    settings, notes = photo.get_settings(JpegSettings), tuple[Message, ...]()
    if quality is None and settings.stream:
        if not libjpeg.can_open_temporary_files():
            reason = "the path of the temporary directory has characters outside the system's code page"
        elif stream := _rewrite_blocks(photo, settings):
            return stream, ()
        else:
            reason = "its DCT blocks do not align with the result"
        notes = (Message("jpeg_reencoded", _REENCODED, reason=reason),)
    options: dict[str, Any] = {"subsampling": settings.subsampling, "keep_rgb": settings.keep_rgb}
    if quality or settings.quantization_tables is None:
        options["quality"] = quality or _DEFAULT_QUALITY
    else:
        options["qtables"] = settings.quantization_tables
    stream = Stream.from_bytes(pillow.encode_image(photo.to_stored().to_bare_image(), "JPEG", **options))
    return Stream([segment for segment in stream.segments if segment[0] != APP0], stream.scans), notes


def _rewrite_blocks(photo: Bitmap, settings: JpegSettings) -> Stream | None:
    """Return the source with only its changed blocks replaced, or None if its block grid does not fit `photo`."""
    is_supported_orientation = photo.orientation in (1, settings.orientation)
    if not (settings.stream and settings.frame and photo.lossy_source and is_supported_orientation):
        return None
    rotation = 1 if photo.orientation == settings.orientation else settings.orientation
    frame, changed = settings.frame.apply_orientation(rotation), photo.lossy_source.get_changed_mask(photo.pixels)
    (top, bottom), (left, right) = photo.lossy_source.padding
    transpose, flip_vertical, flip_horizontal = ORIENTATION_STEPS[photo.orientation]
    row, column = bottom if flip_vertical else top, right if flip_horizontal else left
    origin = (column, row) if transpose else (row, column)
    if frame is None or changed is None or np.mod(origin, frame.mcu_shape).any():
        return None
    pixels, changed = (get_oriented_view(a, invert_orientation(photo.orientation)) for a in (photo.pixels, changed))
    return dct.rewrite_stream(settings.stream, settings.frame, rotation, origin, pixels, changed)


def _create_header(photo: Bitmap, body: Stream, packet: bytes) -> list[Segment]:
    """Return the metadata segments for `body`, with `packet` as the XMP."""
    metadata, segments = photo.metadata, []
    if not body.find_segments(APP14):
        density = [min(max(round(value), 1), 65_535) for value in metadata.dpi or (1, 1)]
        segments.append((APP0, _JFIF_PREFIX + struct.pack(">3B2H2x", 1, 1, bool(metadata.dpi), *density)))
    elif metadata.dpi and metadata.exif.get_dpi() != metadata.dpi:  # JFIF allows neither RGB nor CMYK
        photo = photo.replace(metadata=replace(metadata, exif=metadata.exif.with_dpi(metadata.dpi)))
    segments += [(APP1, exif.PREFIX + chunk) for chunk in split_payload(photo.get_exif_bytes(), len(exif.PREFIX))]
    segments += _create_xmp_segments(packet) if packet else []
    profile = list(split_payload(photo.icc_profile or b"", len(_ICC_PREFIX) + 2))
    segments += [(APP2, _ICC_PREFIX + bytes([index, len(profile)]) + chunk) for index, chunk in enumerate(profile, 1)]
    resources = split_payload(iptc.pack_resources(metadata.iptc), len(_PHOTOSHOP_PREFIX))
    segments += [(APP13, _PHOTOSHOP_PREFIX + chunk) for chunk in resources]
    return segments + [(COM, chunk) for comment in metadata.comments for chunk in split_payload(comment, 0)]


def _create_xmp_segments(packet: bytes) -> list[Segment]:
    """Split `packet` into a main segment and, if it is too long, extended XMP that the main one names by digest."""
    main, extension = xmp.split_packet(packet, MAX_SEGMENT_LENGTH - 500)
    if not extension:
        return [(APP1, XMP_PREFIX + main)]
    digest = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper()
    reference = xmp.create_packet(
        f'<rdf:Description xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="{digest}"/>'
    )
    segments, offset = [(APP1, XMP_PREFIX + xmp.merge_packets(main, reference))], 0
    for chunk in split_payload(extension, len(_EXTENDED_XMP_PREFIX) + 40):
        header = _EXTENDED_XMP_PREFIX + digest.encode() + struct.pack(">2I", len(extension), offset)
        segments.append((APP1, header + chunk))
        offset += len(chunk)
    return segments
