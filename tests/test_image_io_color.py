"""The color space is preserved, in the same format and in others, however the source specifies it."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from helpers import create_test_photo
from image_files import (
    PROFILE,
    create_image,
    create_uint16_pixels,
    insert_png_chunks,
    read_avif_info,
    read_tags,
    run_tool,
    write_modified_copy,
    write_tags,
)
from PIL import Image, ImageCms

COLOR = (200, 100, 50)
# COLOR in sRGB, computed from each space's published matrix and curve
FROM_P3, FROM_ADOBE_RGB, FROM_LINEAR = (215, 93, 31), (227, 100, 42), (229, 168, 122)
P3_CHROMATICITIES = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)


def read_code_points(path):
    if path.suffix == ".avif":
        metadata = read_avif_info(path)
        return int(metadata["Color Primaries"]), int(metadata["Transfer Char."])
    actual, group = read_tags(path), "PNG-cICP" if path.suffix == ".png" else "QuickTime"
    return actual[f"{group}:ColorPrimaries"], actual[f"{group}:TransferCharacteristics"]


def write_with_code_points(path, pixels, primaries, transfer):
    """`pixels` are RGB of 8 or 16 bits."""
    is_16_bit = pixels.dtype == np.uint16
    if path.suffix == ".png":
        imagecodecs.imwrite(path, pixels)
        insert_png_chunks(path, cICP=bytes([primaries, transfer, 0, 1]))
    elif path.suffix == ".avif":
        options = {"primaries": primaries, "transfer": transfer, "matrix": 6, "bitspersample": 10 if is_16_bit else 8}
        path.write_bytes(imagecodecs.avif_encode(pixels >> 6 * is_16_bit, 90, speed=10, **options))
    else:
        options = {"color_primaries": primaries, "transfer_characteristics": transfer, "matrix_coefficients": 6}
        pillow_heif.encode(
            "RGB;16" if is_16_bit else "RGB", pixels.shape[1::-1], pixels.tobytes(), path, quality=90, **options
        )
    return path


def read_srgb_pixel(path):
    """Return the last pixel in sRGB, as a viewer that supports only ICC profiles displays it."""
    image = Image.open(path)
    if profile := image.info.get("icc_profile"):
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), io.BytesIO(PROFILE), outputMode="RGB")
    return np.array(image.convert("RGB"))[-1, -1].tolist()


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize(
    "pixels", [create_test_photo(), create_uint16_pixels(3), create_uint16_pixels(1)], ids=["8 bits", "16 bits", "gray"]
)
def test_png_color_chunks_are_copied_unchanged(tmp_path, pixels, strip):
    imagecodecs.imwrite(source := tmp_path / "in.png", pixels)
    chunks = {"gAMA": struct.pack(">I", 55_556), "cHRM": P3_CHROMATICITIES}
    output = write_modified_copy(insert_png_chunks(source, **chunks), strip_metadata=strip)
    assert b"0.55556" in run_tool("pngcheck", "-v", output)
    assert all(chunk_type.encode() + data in output.read_bytes() for chunk_type, data in chunks.items())


@pytest.mark.parametrize(
    ("pixels", "points"),
    [(create_uint16_pixels(3), (9, 16)), (create_test_photo(), (12, 13))],
    ids=["HDR", "Display P3"],
)
@pytest.mark.parametrize("suffix", [".png", ".avif", ".heic"])
def test_code_points_are_kept_across_formats(tmp_path, suffix, pixels, points):
    source = write_with_code_points(tmp_path / f"in{suffix}", pixels[:64, :64], *points)
    for other in (".png", ".avif", ".heic"):
        assert read_code_points(write_modified_copy(source, other)) == points
    assert read_code_points(write_modified_copy(source, strip_metadata=True)) == points


@pytest.mark.parametrize("frames", [1, 2])
def test_code_points_in_the_av1_stream_alone_are_kept(tmp_path, frames):
    """For several frames, the encoder writes the long form of the sequence header."""
    create_image("RGB").save(tmp_path / "in.png")
    run_tool("avifenc", "-s", 10, "-d", 10, "--cicp", "9/18/9", *[tmp_path / "in.png"] * frames, tmp_path / "in.avif")
    data = (tmp_path / "in.avif").read_bytes().replace(b"colrnclx", b"freenclx")
    (source := tmp_path / "in.avif").write_bytes(data.replace(b"moov", b"free").replace(b"avis", b"avif"))
    assert read_code_points(write_modified_copy(source)) == (9, 18)


def write_color_space_sample(signaling, directory):
    flat = Image.new("RGB", (32, 32), COLOR)
    if signaling.startswith("P3"):
        return write_with_code_points(directory / f"in.{signaling.split()[-1]}", np.array(flat), 12, 13), FROM_P3
    if signaling == "gamma":
        flat.save(directory / "in.png")
        return insert_png_chunks(directory / "in.png", gAMA=struct.pack(">I", 100_000)), FROM_LINEAR
    if signaling == "profile":
        flat.save(directory / "in.png", icc_profile=imagecodecs.cms_profile("adobergb"))
        return directory / "in.png", FROM_ADOBE_RGB
    flat.save(directory / "in.jpg", quality=100)
    return write_tags(directory / "in.jpg", "-ColorSpace#=65535", "-InteropIndex#=R03"), FROM_ADOBE_RGB


@pytest.mark.parametrize("signaling", ["P3 png", "P3 avif", "P3 heic", "gamma", "profile", "camera"])
def test_conversion_preserves_the_displayed_color(tmp_path, signaling):
    source, expected = write_color_space_sample(signaling, tmp_path)
    suffixes = {".jpg", ".webp", ".tif", ".bmp", ".gif", *(() if "P3" in signaling else (".png", ".avif", ".heic"))}
    for suffix in sorted(suffixes - {source.suffix}):
        assert read_srgb_pixel(write_modified_copy(source, suffix)) == pytest.approx(expected, abs=4), suffix


def test_exif_adobe_rgb_keeps_its_index_or_gets_a_profile(tmp_path):
    source, expected = write_color_space_sample("camera", tmp_path)
    actual = read_tags(write_modified_copy(source))
    assert (actual["InteropIFD:InteropIndex"], actual["ExifIFD:ColorSpace"]) == ("R03", 65535)
    assert read_srgb_pixel(write_modified_copy(source, strip_metadata=True)) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(("transfer", "signal"), [(16, 0.3802), (18, 0.3783)], ids=["PQ", "HLG"])
def test_hdr_is_tone_mapped_with_a_note_in_an_sdr_format(tmp_path, caplog, transfer, signal):
    """Both signals are BT.2408's gray card of 26 nits, which is 12.8% of white, or 100 in sRGB."""
    pixels = np.full((32, 32, 3), round(signal * 65535), np.uint16)
    assert read_srgb_pixel(
        write_modified_copy(write_with_code_points(tmp_path / "in.png", pixels, 9, transfer), ".jpg")
    ) == pytest.approx([100] * 3, abs=2)
    assert "tone-mapped" in caplog.text


def test_gray_profile_is_applied_on_conversion_to_rgb(tmp_path):
    Image.new("L", (32, 32), 100).save(tmp_path / "in.png", icc_profile=imagecodecs.cms_profile("gray", gamma=1.0))
    assert read_srgb_pixel(write_modified_copy(tmp_path / "in.png", ".webp")) == pytest.approx([168] * 3, abs=1)


@pytest.mark.parametrize("profile", [PROFILE, b"not a profile"], ids=["for RGB", "broken"])
@pytest.mark.parametrize("suffix", [".png", ".webp", ".bmp"])
def test_non_cmyk_profile_of_a_cmyk_image_is_ignored(tmp_path, suffix, profile):
    Image.new("RGB", (32, 32), COLOR).convert("CMYK").save(tmp_path / "in.tif", icc_profile=profile)
    assert read_srgb_pixel(write_modified_copy(tmp_path / "in.tif", suffix)) == list(COLOR)
