"""Seeded files of random format, mode, size, orientation and metadata, written and read by Pillow."""

import cv2
import numpy as np
import pytest
from helpers import create_test_hole, create_test_photo
from image_files import IFD, PROFILE, Tag, write_modified_copy
from PIL import Image, ImageOps, PngImagePlugin

MODES = {
    ".jpg": ["L", "RGB", "CMYK"],
    ".png": ["1", "P", "L", "LA", "I;16", "RGB", "RGBA"],
    ".tif": ["1", "P", "L", "LA", "I;16", "RGB", "RGBA", "CMYK"],
    ".webp": ["RGB", "RGBA"],
    ".avif": ["L", "RGB", "RGBA"],
    ".heic": ["L", "RGB", "RGBA"],
    ".bmp": ["1", "P", "L", "RGB"],
    ".gif": ["P"],
}
CASES = [(suffix, mode) for suffix, modes in MODES.items() for mode in modes]
NO_METADATA, LOSSY = (".bmp", ".gif"), (".jpg", ".avif", ".heic")
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:source>{}</dc:source></rdf:Description>'
    "</rdf:RDF></x:xmpmeta>"
)


def write_random_file(random, path, mode):
    """Return the metadata that Pillow reads back from the file."""
    height, width = random.integers(9, 70, 2)
    pixels = create_test_photo(200, 300)[60 : 60 + height, 100 : 100 + width]
    image = (
        Image.fromarray(pixels[..., 0] * np.uint16(251)) if mode == "I;16" else Image.fromarray(pixels).convert(mode)
    )
    if mode.endswith("A"):
        image.putalpha(Image.fromarray(pixels[::-1, :, 0] // 2 + 64))
    word = "".join(random.choice(list("aé©写ß"), 6))
    candidates = {"artist": word.encode(), "altitude": int(random.integers(1, 9000)), "xmp": word.encode()}
    candidates |= {"profile": PROFILE} if mode.startswith("RGB") else {}
    metadata = {
        name: value for name, value in candidates.items() if random.random() < 0.6 and path.suffix not in NO_METADATA
    }

    exif, options = Image.Exif(), {"quality": int(random.integers(75, 96))} if path.suffix in LOSSY else {}
    exif.endian = random.choice(["<", ">"])
    exif[Tag.Orientation] = int(random.integers(1, 9))
    if "artist" in metadata:
        exif[Tag.Artist] = metadata["artist"]
    if "altitude" in metadata:
        exif.get_ifd(IFD.GPSInfo)[6] = metadata["altitude"]
    if "xmp" in metadata:
        options |= {"xmp": XMP.format(word).encode(), "pnginfo": PngImagePlugin.PngInfo()}
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", options["xmp"])
        exif.update({Tag.XMLPacket: options["xmp"]} if path.suffix == ".tif" else {})
    image.save(path, exif=exif.tobytes(), icc_profile=metadata.get("profile"), lossless=True, **options)
    actual = read_metadata(path)  # in some formats, Pillow writes question marks for letters outside ASCII
    assert actual.keys() == metadata.keys()
    return actual


def read_metadata(path):
    with Image.open(path) as image:
        exif, xmp = image.getexif(), image.info.get("xmp") or b""
        actual = {
            "artist": exif.get(Tag.Artist, "").encode("latin-1"),
            "altitude": exif.get_ifd(IFD.GPSInfo).get(6),
            "xmp": xmp.partition(b"<dc:source>")[2].partition(b"<")[0],
            "profile": image.info.get("icc_profile"),
        }
    return {name: value for name, value in actual.items() if value}


def read_rgba(path):
    """Return upright RGBA values from 0 to 255, and the mode of the file."""
    with path.open("rb") as file, Image.open(file) as image:
        mode, image = image.mode, ImageOps.exif_transpose(image)
        if mode.startswith("I;16"):
            gray = np.array(image) / 257
            return np.dstack([gray, gray, gray, np.full_like(gray, 255)]), "I;16"
        return np.array(image.convert("RGBA"), float), mode


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("suffix", "mode"), CASES)
def test_random_file_keeps_its_pixels_and_metadata(tmp_path, suffix, mode, seed):
    random = np.random.default_rng([seed, CASES.index((suffix, mode))])
    metadata = write_random_file(random, source := tmp_path / f"in{suffix}", mode)
    before, mode = read_rgba(source)
    mask = create_test_hole(*before.shape[:2])
    expected = np.where(mask[..., None], np.roll(before, before.shape[1] // 2, 1), before)

    strip = random.random() < 0.3
    kept = {name: value for name, value in metadata.items() if name == "profile" or not strip}
    after, new_mode = read_rgba(output := write_modified_copy(source, strip_metadata=strip))
    assert (new_mode, after.shape, read_metadata(output)) == (mode, before.shape, kept)
    assert np.abs(after - expected).mean() <= (4 if suffix in LOSSY else 0)

    other = random.choice([name for name in MODES if name not in (suffix, ".gif")])
    after, _ = read_rgba(
        output := write_modified_copy(source, other, strip_metadata=strip, quality=95 if other in LOSSY else None)
    )
    if other in (".jpg", ".bmp"):
        expected = np.dstack([255 - (255 - expected[..., :3]) * expected[..., 3:] / 255, np.full(mask.shape, 255)])
    assert read_metadata(output) == ({} if other in NO_METADATA else kept)
    if other in LOSSY or (suffix in LOSSY and other == ".webp"):
        assert np.abs(cv2.blur(after - expected, (3, 3))).mean() < 3  # subsampling smooths dithering
    else:
        assert np.abs(after - expected).max() <= 0.51
