"""A JPEG keeps its DCT blocks outside the hole, and an HDR JPEG keeps its gain map."""

import io
import os
import shutil
import tempfile
from types import SimpleNamespace

import cv2
import imagecodecs
import jpeglib
import numpy as np
import pytest
from helpers import create_test_hole, create_test_photo, load_displayed
from image_files import (
    HOLE,
    compute_mean_error,
    create_exif,
    create_image,
    read_tags,
    run_tool,
    write_modified_copy,
    write_tags,
)
from PIL import Image, JpegImagePlugin

from inpaint_models.image_io import load_image, load_rgb, save_image
from inpaint_models.image_io.codecs import libjpeg
from inpaint_models.image_io.margins import Margins, pad_image


def run_djpeg(path):
    """Decode with djpeg, which treats warnings as errors."""
    return np.array(Image.open(io.BytesIO(run_tool("djpeg", "-strict", path))), int)


def assert_only_the_hole_changed(before, after, radius):
    mask = create_test_hole(*before.shape[:2])
    far = cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) == 0
    assert far.mean() > 0.5
    assert np.array_equal(before[far], after[far])
    assert np.abs(after - np.roll(before, before.shape[1] // 2, 1))[mask].mean() < 8


@pytest.mark.parametrize(
    ("flags", "radius"),
    [
        ("-sample 1x1", 7),
        ("-sample 2x1 -optimize", 16),
        ("-sample 1x2", 16),
        ("-sample 2x2 -progressive", 16),
        ("-sample 4x1 -restart 1", 32),
        ("-sample 2x2,2x1,1x1", 16),
        ("-grayscale", 7),
        ("-grayscale -sample 2x2", 7),
        ("-rgb", 7),
        ("-quality 100", 16),
        ("-quality 95,12", 16),  # tables of 16 bits
    ],
)
def test_pixels_far_from_the_hole_decode_identically(tmp_path, flags, radius):
    Image.fromarray(create_test_photo(203, 301)).save(tmp_path / "in.ppm")
    run_tool("cjpeg", "-quality", 85, *flags.split(), "-outfile", source := tmp_path / "in.jpg", tmp_path / "in.ppm")
    output = write_modified_copy(source)
    assert_only_the_hole_changed(run_djpeg(source), run_djpeg(output), radius)
    before, after = ({tuple(table) for table in Image.open(path).quantization.values()} for path in (source, output))
    assert after == before
    assert 0.9 < output.stat().st_size / source.stat().st_size < 1.1


@pytest.mark.parametrize("ycck", [False, True])
def test_cmyk_pixels_far_from_the_hole_decode_identically(tmp_path, ycck):
    cmyk = np.dstack([create_test_photo(203, 301), create_test_photo(203, 301)[::-1, :, 0]])
    coded = imagecodecs.jpeg8_encode(cmyk, 90, colorspace="CMYK", outcolorspace="YCCK" if ycck else "CMYK")
    (source := tmp_path / "in.jpg").write_bytes(coded)
    assert_only_the_hole_changed(
        *(np.array(Image.open(path), int) for path in (source, write_modified_copy(source))), 16
    )


def test_fill_changes_only_blocks_that_overlap_the_mask(pipe, tmp_path):
    create_image("RGB").save(source := tmp_path / "in.jpg", quality=60)
    pipe(source, HOLE, grow=0).photos[0].save(output := tmp_path / "out.jpg")
    before, after = (jpeglib.read_dct(str(path)) for path in (source, output))
    for name, side in (("Y", 8), ("Cb", 16), ("Cr", 16)):
        changed = (getattr(before, name) != getattr(after, name)).any((2, 3))
        assert np.array_equal(changed, HOLE.reshape(96 // side, side, -1, side).any((1, 3)))


@pytest.mark.parametrize(
    ("orientation", "transform"),
    list(enumerate(["-flip h", "-rotate 180", "-flip v", "-transpose", "-rotate 90", "-transverse", "-rotate 270"], 2)),
)
def test_strip_metadata_rotates_blocks_as_jpegtran_does(tmp_path, orientation, transform):
    create_image("RGB").save(source := tmp_path / "in.jpg", exif=create_exif(orientation), subsampling=1)
    run_tool("jpegtran", *transform.split(), "-outfile", tmp_path / "expected.jpg", source)
    load_image(source).save(tmp_path / "out.jpg", strip_metadata=True)
    assert np.array_equal(run_djpeg(tmp_path / "out.jpg"), run_djpeg(tmp_path / "expected.jpg"))


@pytest.mark.parametrize("case", ["as a Pillow image", "cropped", "with partial blocks to rotate"])
def test_reencoded_jpeg_keeps_its_quantization_tables(tmp_path, case):
    Image.fromarray(create_test_photo(99, 131)).save(
        source := tmp_path / "in.jpg", quality=88, subsampling=1, exif=create_exif(3)
    )
    image, expected = load_image(Image.open(source) if "Pillow" in case else source), load_displayed(source)
    if case == "cropped":
        image, expected = image.replace(pixels=image.pixels[5:]), expected[5:]
    image.save(output := tmp_path / "out.jpg", strip_metadata="rotate" in case)
    assert Image.open(output).quantization == Image.open(source).quantization
    assert JpegImagePlugin.get_sampling(Image.open(output)) == 1
    assert compute_mean_error(load_displayed(output), expected) < 4


def test_out_of_range_coefficients_do_not_exit_the_process(tmp_path):
    Image.fromarray(np.tile(np.uint8([0, 255]).repeat(8), (8, 16))).save(source := tmp_path / "in.jpg", quality=100)
    data = source.read_bytes()
    table = data.index(bytes(range(12)))  # the sizes of DC differences: all become the largest
    source.write_bytes(data[:table] + bytes([15] * 12) + data[table + 12 :])
    assert np.abs(jpeglib.read_dct(str(source)).Y.astype(int)).max() > 4096
    assert run_djpeg(write_modified_copy(source)).shape == (8, 256)


def test_full_temporary_directory_raises_os_error(tmp_path, monkeypatch):
    create_image("RGB").save(source := tmp_path / "in.jpg")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(OSError, match=r"temporary directory .* needs .* free bytes"):
        write_modified_copy(source)


def write_ultra_hdr(path, scale=1):
    """Write, with libultrahdr, a gray scene with one highlight inside `HOLE` and one outside it."""
    linear = np.full((96, 128, 4), (0.3, 0.3, 0.3, 1), np.float16)
    linear[20:44, 20:38, :3] = linear[64:88, 88:120, :3] = 6
    path.write_bytes(imagecodecs.ultrahdr_encode(linear, level=95, scale=scale))
    return path


def read_gain_map(path):
    return Image.open(io.BytesIO(run_tool("exiftool", "-b", "-MPImage2", path)))


def read_luminance(path):
    return imagecodecs.ultrahdr_decode(path.read_bytes())[..., :3].astype(float).mean(2)


@pytest.mark.parametrize(("scale", "options"), [(1, {}), (4, {}), (2, {"strip_metadata": True}), (2, {"quality": 90})])
def test_object_is_removed_from_the_ultra_hdr_gain_map(pipe, tmp_path, scale, options):
    source, output = write_ultra_hdr(tmp_path / "in.jpg", scale), tmp_path / "out.jpg"
    result = pipe.fill(source, HOLE, grow=0)
    result.photo.save(output, **options)
    before, after = read_luminance(source), read_luminance(output)
    assert result.notes == []
    assert before[HOLE].max() > 4
    assert after[HOLE].max() < 0.5
    assert after[68:84, 92:116].min() > 4
    assert np.abs(after - before)[64:].mean() <= (0.05 if "quality" in options else 0)

    gains = np.array(read_gain_map(output).convert("L").resize((128, 96)), int)
    assert abs(gains[24:40, 24:34].mean() - gains[4:12, 64:].mean()) < (gains[76, 104] - gains[8, 96]) / 8


def test_fully_masked_gain_map_gets_the_mean_unmasked_gain(pipe, tmp_path):
    source, mask = write_ultra_hdr(tmp_path / "in.jpg", 4), np.ones((96, 128), bool)
    mask[0, :] = False
    pipe.fill(source, mask, grow=0).photo.save(output := tmp_path / "out.jpg")
    before, after = (np.array(read_gain_map(path), int) for path in (source, output))
    assert np.abs(after - before[0].mean(0)).max() <= 2
    assert read_luminance(output).max() < 1


@pytest.mark.parametrize("scale", [4, 32])
def test_one_pixel_hole_is_filled_with_a_downscaled_gain_map(pipe, tmp_path, scale):
    source, mask = write_ultra_hdr(tmp_path / "in.jpg", scale), np.zeros((96, 128), bool)
    mask[4, 100] = True
    pipe.fill(source, mask, grow=0).photo.save(output := tmp_path / "out.jpg")
    assert np.abs(read_luminance(output) - read_luminance(source)).max() < 0.5


def test_xmp_gain_map_keeps_its_orientation_and_container_directory(pipe, tmp_path):
    """As Android 14 writes it: a gray map, and no ISO segment."""
    gains, rdf = (
        Image.fromarray(create_test_hole(48, 64)[::-1] * np.uint8(255)),
        "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    )
    xmp = (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{rdf}"><rdf:Description hdrgm:Version="1.0" '
        'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:GainMapMax="2" hdrgm:HDRCapacityMax="2"/>'
        "</rdf:RDF></x:xmpmeta>"
    )
    gains.save(tmp_path / "map.jpg", xmp=xmp.encode())
    create_image("RGB").save(source := tmp_path / "in.jpg", exif=create_exif(6))
    write_tags(source, "-XMP-dc:Rights=Mine")
    source.write_bytes(source.read_bytes() + (tmp_path / "map.jpg").read_bytes())
    mask = np.zeros((128, 96), bool)
    mask[100:120, 60:80] = True
    pipe.fill(source, mask, grow=0).photo.save(output := tmp_path / "out.jpg")
    actual, ratio = read_tags(output), read_luminance(output) / ((run_djpeg(output) / 255) ** 2.2 + 0.02).mean(2)
    assert (actual["XMP-dc:Rights"], actual["XMP-hdrgm:Version"], actual["IFD0:Orientation"]) == ("Mine", 1.0, 6)
    assert ratio[52:76, 20:38].mean() > 3 * ratio[52:76, 60:].mean()


def test_dropped_gain_map_gets_a_note(tmp_path, caplog):
    image = load_image(write_ultra_hdr(tmp_path / "in.jpg"))
    image.save(tmp_path / "out.png")
    image.replace(pixels=image.pixels[:50]).save(tmp_path / "out.jpg")
    assert ["gain map" in message and "SDR" in message for message in caplog.messages] == [True, False, True]
    assert Image.open(tmp_path / "out.jpg").format == "JPEG"

    (tmp_path / "truncated.jpg").write_bytes((tmp_path / "in.jpg").read_bytes()[:-200])
    assert "gain map cannot be kept" in load_image(tmp_path / "truncated.jpg").notes[0]


@pytest.mark.parametrize("sampling", ["2x2", "4x1"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_snapped_margins_preserve_the_original_blocks(tmp_path, orientation, sampling):
    Image.fromarray(create_test_photo(131, 165)).save(tmp_path / "in.ppm")
    run_tool("cjpeg", "-sample", sampling, "-outfile", source := tmp_path / "in.jpg", tmp_path / "in.ppm")
    image, dragged = load_image(write_tags(source, f"-Orientation#={orientation}")), Margins(3, 45, 21, 50)
    margins = dragged.snap_to_blocks(image)
    assert all(margin > 0 and abs(margin - exact) < 32 for margin, exact in zip(margins, dragged))
    pad_image(image, margins).save(output := tmp_path / "out.jpg")
    interior = load_displayed(output)[margins.top : -margins.bottom, margins.left : -margins.right]
    assert np.array_equal(interior[33:-33, 33:-33], load_displayed(source)[33:-33, 33:-33])


def test_snapping_keeps_zero_margins_and_those_of_other_formats(tmp_path):
    create_image("RGB").save(source := tmp_path / "in.jpg")
    assert Margins(0, 21, 5, 0).snap_to_blocks(load_image(source)) == (0, 16, 5, 0)
    assert Margins(3, 21, 5, 0).snap_to_blocks(load_image(create_test_photo())) == (3, 21, 5, 0)


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "José").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def test_temporary_path_is_passed_in_the_system_code_page(tmp_path, temporary_directory, monkeypatch):
    """As on Windows, `fopen` finds the directory only by its name in code page 1252."""
    monkeypatch.setattr(libjpeg, "_PATH_ENCODING", "cp1252")
    os.symlink(temporary_directory, str(temporary_directory).encode("cp1252"))
    assert libjpeg._encode_path("é") == b"\xe9"
    Image.fromarray(create_test_photo(203, 301)).save(source := tmp_path / "in.jpg")
    assert_only_the_hole_changed(run_djpeg(source), run_djpeg(write_modified_copy(source)), 16)
    assert not list(temporary_directory.iterdir())


def test_temporary_path_outside_the_code_page_reencodes_with_a_note(tmp_path, temporary_directory, monkeypatch):
    monkeypatch.setattr(libjpeg, "_PATH_ENCODING", "cp1251")
    create_image("RGB").save(source := tmp_path / "in.jpg", quality=90)
    (note,) = save_image(load_image(source), output := tmp_path / "out.jpg")
    assert (note.code, "code page" in note) == ("jpeg_reencoded", True)
    assert compute_mean_error(run_djpeg(output), run_djpeg(source)) < 1
    assert not list(temporary_directory.iterdir())


@pytest.mark.parametrize("function", ["read_jpeg_dct", "write_jpeg_dct"])
def test_libjpeg_failure_leaves_no_temporary_copy(tmp_path, temporary_directory, monkeypatch, function):
    monkeypatch.setattr(libjpeg._load_library(), function, lambda *arguments: 0)
    create_image("RGB").save(source := tmp_path / "in.jpg")
    with pytest.raises(ValueError, match=r"cannot write .*libjpeg"):
        write_modified_copy(source)
    assert not list(temporary_directory.iterdir())


def test_margin_off_the_block_grid_gets_a_note(tmp_path):
    create_image("RGB").save(source := tmp_path / "in.jpg")
    notes = [save_image(pad_image(load_image(source), Margins(left)), tmp_path / "out.jpg") for left in (16, 5)]
    assert [[note.code for note in group] for group in notes] == [[], ["jpeg_reencoded"]]


@pytest.mark.parametrize("quality", [None, 90])
def test_cmyk_resolution_is_stored_without_a_jfif_segment(tmp_path, quality):
    create_image("CMYK").save(source := tmp_path / "in.jpg", dpi=(300, 300))
    image = Image.open(write_modified_copy(source, quality=quality))
    assert ("jfif" in image.info, image.info["dpi"]) == (False, (300, 300))


@pytest.mark.parametrize("side", [None, 20, 50, 101, 102])
def test_draft_decoding_matches_pillow(tmp_path, side):
    Image.fromarray(create_test_photo(203, 301)).save(source := tmp_path / "in.jpg")
    expected = Image.open(source)
    expected.draft(None, side and (side, side))
    assert np.array_equal(load_rgb(source, side), expected)
