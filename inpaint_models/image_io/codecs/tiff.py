"""TIFF, through tifffile."""

import io
from dataclasses import dataclass
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base as Tag
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ...errors import InputError
from .. import dropped
from ..bitmap import Bitmap, EncodedFile, create_bitmap, get_oriented_view, premultiply_alpha, unpremultiply_alpha
from ..formats import CORRUPT_FILE, check_frame_count, check_size
from ..metadata import collect_metadata, iptc
from ..metadata.exif import BYTE, LONG, UNDEFINED, Exif, Value
from . import pillow

_COLOR_CHANNEL_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4,
}  # fmt: skip
_RESOLUTION_TAGS = (Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit)


@dataclass(frozen=True)
class TiffSettings:
    is_compressed: bool = True
    is_premultiplied: bool = False


def read(file: BinaryIO, max_pixels: int) -> Bitmap:
    with tifffile.TiffFile(file) as tiff:
        first_page, page = tiff.pages.first, _find_main_page(tiff)
        check_size(page.imagewidth, page.imagelength, max_pixels)
        check_frame_count(page.imagedepth)
        exif = Exif.from_tiff(file, page.offset)
        if page is not first_page:  # the first page is a preview, and has the descriptive tags
            exif = Exif(Exif.from_tiff(file, first_page.offset).tags | exif.tags, exif.byte_order, exif.is_damaged)
        packet, resources, records = map(exif.get_bytes, (Tag.XMLPacket, Tag.ImageResources, Tag.IPTCNAA))
        metadata = collect_metadata(exif, [packet], resources=resources, records=records)
        is_raw_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG
        photo = _decode_ycbcr(file, page) if is_raw_ycbcr else _decode_page(page)
        settings = TiffSettings(page.compression != COMPRESSION.NONE, EXTRASAMPLE.ASSOCALPHA in page.extrasamples)
    icc_profile = exif.get_bytes(Tag.InterColorProfile) or None
    return photo.to_upright(metadata.orientation).replace(icc_profile=icc_profile, metadata=metadata, settings=settings)


def _find_main_page(tiff: tifffile.TiffFile) -> Any:
    """Return the page that is not a preview or a mask. It may be in a SubIFD of its preview."""
    pages: list[Any] = list(tiff.pages)
    full_pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    check_frame_count(len(full_pages))
    return max(full_pages or [*pages, *(pages[0].pages or ())], key=lambda page: page.imagewidth * page.imagelength)


def _decode_ycbcr(file: BinaryIO, page: Any) -> Bitmap:
    """Decode with libtiff, because tifffile converts YCbCr to RGB only in JPEG-compressed pages."""
    if max(np.add(page.dataoffsets, page.databytecounts)) > file.seek(0, io.SEEK_END):  # libtiff would ignore this
        raise ValueError(CORRUPT_FILE)
    file.seek(0)
    rgb = imagecodecs.tiff_decode(file.read(), index=page.index, asrgb=True)[..., :3]
    # libtiff applies orientations 1 to 4, and treats 5 to 8 as those. Each is its own inverse.
    return create_bitmap(get_oriented_view(rgb, (page.tags.valueof(Tag.Orientation, 1) - 1) % 4 + 1), 8)


def _decode_page(page: Any) -> Bitmap:
    bit_depth, color_count = page.bitspersample, _COLOR_CHANNEL_COUNTS.get(page.photometric)
    if page.sampleformat != tifffile.SAMPLEFORMAT.UINT or not isinstance(bit_depth, int) or bit_depth > 16:
        raise InputError(f"pixels of type {page.dtype} are not supported; save it with 8 or 16 bits")
    if not color_count or not color_count <= page.samplesperpixel <= color_count + 16:
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"{page.samplesperpixel} channels of {name} are not supported; save it as gray, RGB or CMYK")
    samples = page.asarray(squeeze=False)[:, 0]  # planes, rows, columns, and the samples within a plane
    samples = np.moveaxis(samples, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    samples = samples.astype(np.uint8) if samples.dtype == bool else samples

    # Viewers treat a single undeclared extra sample as alpha.
    has_undeclared_alpha = page.samplesperpixel - color_count == 1 and color_count < 4
    extra_types = page.extrasamples or [EXTRASAMPLE.UNASSALPHA] * has_undeclared_alpha
    alpha_indices = [index for index, extra in enumerate(extra_types) if extra != EXTRASAMPLE.UNSPECIFIED][:1]
    if alpha_indices and (color_count == 4 or page.photometric == PHOTOMETRIC.PALETTE):
        raise InputError("CMYK or a palette with transparency is not supported; save it as RGB, or without")
    notes = dropped.select_notes({dropped.EXTRA_CHANNELS: samples.shape[2] > color_count + len(alpha_indices)})
    if notes:
        samples = samples[..., [*range(color_count), *(color_count + index for index in alpha_indices)]]
    if page.photometric == PHOTOMETRIC.PALETTE:
        if page.colormap is None:
            raise ValueError("its palette is missing")
        return _apply_palette(samples[..., 0], page.colormap.T).with_notes(*notes)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples[..., 0] ^= 2**bit_depth - 1
    photo = create_bitmap(samples, bit_depth, "CMYK" if color_count == 4 else None).with_notes(*notes)
    if alpha_indices and extra_types[alpha_indices[0]] == EXTRASAMPLE.ASSOCALPHA:
        return photo.replace(pixels=unpremultiply_alpha(photo.pixels))
    is_bilevel = bit_depth == 1 and photo.mode == "L"
    return photo.replace(indexed=Image.fromarray(samples[..., 0] > 0)) if is_bilevel else photo


def _apply_palette(indices: np.ndarray, palette: np.ndarray) -> Bitmap:
    if len(palette) > 256:
        return create_bitmap(palette[indices], 16)
    image = Image.fromarray(indices)
    image.putpalette((palette >> 8 if palette.max() > 255 else palette).astype(np.uint8).tobytes())
    return pillow.read_pixels(image)


def write(photo: Bitmap, quality: int | None) -> EncodedFile:
    photo, metadata, settings = photo.to_stored(), photo.metadata, photo.get_settings(TiffSettings)
    pixels, options = photo.pixels, dict[str, Any]()
    options["photometric"] = {"L": "minisblack", "R": "rgb", "C": "separated"}[photo.mode[0]]
    if photo.indexed is not None:
        image = photo.to_bare_image()
        pixels = np.asarray(image)[..., None]
        if image.mode == "P":
            palette = np.resize(np.array(image.getpalette(), np.uint16), (256, 3))
            options = {"photometric": "palette", "colormap": 257 * palette.T}
    elif photo.mode.endswith("A"):
        pixels = premultiply_alpha(pixels) if settings.is_premultiplied else pixels
        options["extrasamples"] = [EXTRASAMPLE.ASSOCALPHA if settings.is_premultiplied else EXTRASAMPLE.UNASSALPHA]
    if settings.is_compressed:
        options |= {"compression": "zlib", "predictor": photo.indexed is None}
    tifffile.imwrite(
        file := io.BytesIO(),
        pixels if pixels.shape[2] > 1 else pixels[..., 0],
        byteorder="<" if metadata.exif.byte_order == "<" else ">",
        planarconfig="contig" if pixels.shape[2] > 1 else None,
        iccprofile=photo.icc_profile,
        resolution=metadata.dpi,
        metadata=None,
        software=False,
        **options,
    )

    # tifffile cannot write the EXIF and GPS IFDs, so append an IFD that has them and make it the first.
    tags = {
        tag: value for tag, value in Exif.from_tiff(file).tags.items() if metadata.dpi or tag not in _RESOLUTION_TAGS
    }
    records = metadata.iptc.get(iptc.RECORDS_ID, b"")
    blocks = {
        Tag.XMLPacket: Value(BYTE, metadata.xmp),
        Tag.IPTCNAA: Value(LONG, records + bytes(-len(records) % 4)),
        Tag.ImageResources: Value(UNDEFINED, iptc.pack_resources(metadata.iptc)),
    }
    tags |= {tag: value for tag, value in blocks.items() if value.data}
    exif = Exif(metadata.exif.tags | tags, metadata.exif.byte_order).with_orientation(photo.orientation)
    file.write(bytes(file.seek(0, io.SEEK_END) % 2))
    offset = file.tell()
    file.write(exif.pack_directory(offset))
    file.seek(0)
    file.write(exif.pack_header(offset))
    return EncodedFile(file.getvalue())
