"""Builders of small image files, and third-party readers to check the outputs with."""

import io
import json
import re
import struct
import subprocess
import zlib

import numpy as np
import pillow_heif
from helpers import create_test_hole, create_test_photo
from PIL import ExifTags, Image, ImageCms

from inpaint_models.image_io import load_image

pillow_heif.register_heif_opener()
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
Tag, IFD = ExifTags.Base, ExifTags.IFD
HOLE = create_test_hole()


def create_image(mode):
    image = Image.fromarray(create_test_photo())
    if mode.endswith("A"):
        image.putalpha(Image.fromarray(np.tile(np.arange(100, 228, dtype=np.uint8), (96, 1))))
    return image.convert(mode)


def create_exif(orientation=1):
    exif = Image.Exif()
    exif.update({Tag.Make: "Maker", Tag.Orientation: orientation})
    exif.get_ifd(IFD.Exif)[Tag.DateTimeOriginal] = "2020:01:02 03:04:05"
    exif.get_ifd(IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    return exif.tobytes()


def create_uint16_pixels(channels):
    pixels = np.dstack([create_test_photo(), create_test_photo()[::-1, :, 0]])[..., :channels] * np.uint16(256)
    return (pixels + np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint16)).squeeze()


def encode_image(image, format_name="PNG", **options):
    image.save(file := io.BytesIO(), format_name, **options)
    return file


def pack_png_chunk(chunk_type, data):
    return struct.pack(">I4s", len(data), chunk_type) + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def insert_png_chunks(path, **chunks):
    """Insert `chunks` after the IHDR chunk."""
    data = path.read_bytes()
    path.write_bytes(data[:33] + b"".join(pack_png_chunk(k.encode(), v) for k, v in chunks.items()) + data[33:])
    return path


def insert_jpeg_segment(path, marker, content):
    """Insert a segment after the SOI marker."""
    path.write_bytes(struct.pack(">HBBH", 0xFFD8, 0xFF, marker, len(content) + 2) + content + path.read_bytes()[2:])
    return path


def write_modified_copy(source, suffix=None, **options):
    """Save `source` with other pixels in `hole`, as a fill would, without running a model. Return the path."""
    image, output = load_image(source), source.with_name(f"out{suffix or source.suffix}")
    pixels, mask = image.pixels.copy(), create_test_hole(*image.pixels.shape[:2])
    pixels[mask] = np.roll(pixels, pixels.shape[1] // 2, 1)[mask]
    image.replace(pixels=pixels).save(output, **options)
    return output


def compute_mean_error(first, second):
    """Return the mean absolute difference outside `hole`."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    assert first.shape == second.shape
    return np.abs(first - second)[~create_test_hole(*first.shape[:2])].mean()


def run_tool(*arguments):
    process = subprocess.run([str(argument) for argument in arguments], capture_output=True)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr
    return process.stdout


def read_tags(*paths):
    """Return the tags that exiftool reads in each file, with keys of the form `Group:Name`."""
    actual = json.loads(run_tool("exiftool", "-json", "-G1", "-n", "-a", "-charset", "iptc=utf8", *paths))
    return actual if len(paths) > 1 else actual[0]


def write_tags(path, *assignments):
    run_tool("exiftool", "-overwrite_original", "-charset", "iptc=utf8", *assignments, path)
    return path


def read_avif_info(path):
    return dict(re.findall(r"\* ([^:\n]+?) *: (.*)", run_tool("avifdec", "--info", path).decode()))
