"""AVIF. imagecodecs codes the pixels and the color space. The metadata and transforms are edited in the container."""

import os
import struct
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import imagecodecs
import numpy as np

from ..bitmap import Bitmap, EncodedFile, create_bitmap, rescale_samples
from ..formats import check_frame_count, check_size
from ..metadata import collect_metadata
from ..metadata.exif import Exif
from . import miaf
from .isobmff import Container, Property, hide_exif

_QUALITIES = (96, 99)
_KEPT_PROPERTIES = (b"pasp", b"clli", b"mdcv", b"cclv", b"amve")  # the pixel aspect ratio, and HDR metadata
# EXIF orientations, by the number of counterclockwise quarter turns and whether a vertical flip follows
_ORIENTATIONS = {(0, 0): 1, (1, 0): 8, (2, 0): 3, (3, 0): 6, (0, 1): 4, (1, 1): 5, (2, 1): 2, (3, 1): 7}


@dataclass(frozen=True)
class AvifSettings(miaf.Settings):
    properties: tuple[Property, ...] = ()


def read(file: BinaryIO, max_pixels: int) -> Bitmap:
    data = hide_exif(original := file.read())  # libavif rejects a file whose EXIF is damaged
    container = Container.from_bytes(original)
    primary = container.primary
    width, height = struct.unpack(">4x2I", primary.get_property(b"ispe"))
    check_size(width, height, max_pixels)
    info = imagecodecs.avif_info(data)
    check_frame_count(info["frames"])

    rotation, mirror = int.from_bytes(primary.get_property(b"irot")), primary.get_property(b"imir")
    rotation += 2 * (int.from_bytes(mirror) & 1)  # a horizontal flip is a half turn and a vertical flip
    orientation = _ORIENTATIONS[rotation % 4, bool(mirror)]
    items = container.find_attached_items(b"cdsc")
    exif = next((item.data[4 + int.from_bytes(item.data[:4]) :] for item in items if item.type == b"Exif"), None)
    packets = [item.data for item in items if item.type == b"mime" and b"rdf+xml" in item.names]
    auxiliary_types = (item.get_property(b"auxC").decode("latin-1") for item in container.find_attached_items(b"auxl"))
    photo = create_bitmap(_decode_samples(data), info["bitspersample"])
    photo = photo.replace(
        pixels=_apply_clean_aperture(photo.pixels, primary.get_property(b"clap")),
        icc_profile=info["iccprofile"],
        metadata=replace(collect_metadata(Exif.from_bytes(exif), packets), orientation=orientation),
        notes=miaf.find_dropped_parts(data, auxiliary_types, container.count_images()),
    )
    settings = AvifSettings(
        chroma=int(info["pixelformat"].name.removeprefix("YUV")),
        nclx=miaf.Nclx(int(info["primaries"]), int(info["transfer"]), int(info["matrix"])),
        bytes_per_pixel=len(data) / (width * height),
        properties=tuple(p for p in primary.properties if p.type in _KEPT_PROPERTIES),
    )
    return miaf.apply_settings(photo.to_upright(orientation), settings)


def _decode_samples(data: bytes) -> np.ndarray:
    return imagecodecs.avif_decode(data, 0, numthreads=os.cpu_count())


def _apply_clean_aperture(pixels: np.ndarray, aperture: bytes) -> np.ndarray:
    """Crop to the `aperture`: a size and a center offset, as fractions. An invalid one is ignored, as viewers do."""
    if len(aperture) != 32 or not (fractions := np.frombuffer(aperture, ">i4").reshape(4, 2))[:, 1].all():
        return pixels
    size, offset = (fractions[:, 0] / fractions[:, 1]).reshape(2, 2)
    start = (pixels.shape[1::-1] - size) / 2 + offset
    (left, top), (right, bottom) = np.floor([start, start + size]).astype(int)
    if not (0 <= left < right <= pixels.shape[1] and 0 <= top < bottom <= pixels.shape[0]):
        return pixels
    return np.ascontiguousarray(pixels[top:bottom, left:right])


def write(photo: Bitmap, quality: int | None) -> EncodedFile:
    settings, encode = photo.get_settings(AvifSettings), partial(_encode_pixels, photo.to_stored())
    container = Container.from_bytes(miaf.encode_image(photo, settings, quality, _QUALITIES, encode, _decode_pixels))
    container.primary.properties += settings.properties
    rotation, is_mirrored = next(key for key, orientation in _ORIENTATIONS.items() if orientation == photo.orientation)
    for item in container.items.values():  # the color and alpha items
        item.properties += [Property(b"irot", bytes([rotation]), True)] if rotation else []
        item.properties += [Property(b"imir", b"\0", True)] if is_mirrored else []
    if exif := photo.metadata.exif.to_bytes():
        container.add_metadata(b"Exif", bytes(4) + exif, b"\0")
    if photo.metadata.xmp:
        container.add_metadata(b"mime", photo.metadata.xmp, b"\0application/rdf+xml\0")
    return EncodedFile(container.to_bytes())


def _decode_pixels(data: bytes) -> np.ndarray:
    return create_bitmap(_decode_samples(data), imagecodecs.avif_info(data)["bitspersample"]).pixels


def _encode_pixels(photo: Bitmap, parameters: miaf.Parameters) -> bytes:
    (quality, chroma, bit_depth, nclx), pixels = parameters, photo.pixels
    if photo.mode.startswith("L") and quality != miaf.LOSSLESS:  # imagecodecs encodes one channel only losslessly
        pixels, chroma = photo.convert("RGB" + photo.mode[1:]).pixels, 400
    data = imagecodecs.avif_encode(
        rescale_samples(pixels, 8 * pixels.itemsize, bit_depth),
        quality,
        speed=8 if quality in _QUALITIES else 6,  # at those, 8 is three times as fast, for 5% more bytes
        bitspersample=bit_depth,
        pixelformat=getattr(imagecodecs.AVIF.PIXEL_FORMAT, f"YUV{chroma}"),
        primaries=nclx.primaries,
        transfer=nclx.transfer,
        matrix=nclx.matrix,
        iccprofile=photo.icc_profile,
        numthreads=os.cpu_count(),
    )
    return bytes(data)
