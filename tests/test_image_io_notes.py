"""Every part of a file that is lost gets a note."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import create_test_photo, run_inpaint, save_mask
from image_files import (
    HOLE,
    IFD,
    Tag,
    create_image,
    create_uint16_pixels,
    encode_image,
    insert_jpeg_segment,
    insert_png_chunks,
)
from PIL import Image

from inpaint_models.image_io import load_image, save_image
from inpaint_models.image_io.codecs.isobmff import Container, Item


def pack_box(box_type, content):
    return struct.pack(">I4s", 8 + len(content), box_type) + content


MANIFEST = pack_box(b"jumb", pack_box(b"jumd", bytes.fromhex("6332706100110010800000aa00389b71") + b"\3c2pa\0"))
VIDEO = pack_box(b"ftyp", b"mp42\0\0\0\0isommp42") + pack_box(b"mdat", b"WHAT-WAS-REMOVED")


def append_bytes(path, data):
    path.write_bytes(path.read_bytes() + data)


def get_load_codes(source):
    return [note.code for note in load_image(source).notes]


def create_maker_note_exif():
    exif = Image.Exif()
    exif.get_ifd(IFD.Exif)[Tag.MakerNote] = b"vendor data"
    return exif.tobytes()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".gif", ".avif", ".heic"])
def test_content_credentials_get_a_note(tmp_path, suffix):
    create_image("RGB").save(source := tmp_path / f"in{suffix}")
    assert get_load_codes(source) == []
    data = source.read_bytes()
    if suffix == ".jpg":
        insert_jpeg_segment(source, 0xEB, b"JP\0\1\0\0\0\1" + MANIFEST)
    elif suffix == ".png":
        insert_png_chunks(source, caBX=MANIFEST)
    elif suffix == ".webp":
        body = data[8:] + struct.pack("<4sI", b"C2PA", len(MANIFEST)) + MANIFEST
        source.write_bytes(struct.pack("<4sI", b"RIFF", len(body)) + body)
    elif suffix == ".tif":
        tifffile.imwrite(source, create_test_photo(), extratags=[(52545, 7, len(MANIFEST), MANIFEST)])
    elif suffix == ".gif":
        source.write_bytes(data[:-1] + b"\x21\xff\x0bC2PA_GIF\1\0\0" + bytes([len(MANIFEST)]) + MANIFEST + b"\0;")
    else:
        append_bytes(source, pack_box(b"uuid", bytes.fromhex("d8fec3d61b0e483c92975828877ec481") + MANIFEST))
    assert get_load_codes(source) == ["content_credentials_dropped"]
    load_image(source).save(output := io.BytesIO())
    assert b"c2pa" not in output.getvalue()


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
def test_maker_notes_get_a_note(format_name):
    file = encode_image(create_image("RGB"), format_name, exif=create_maker_note_exif())
    assert get_load_codes(file) == get_load_codes(Image.open(file)) == ["maker_notes_dropped"]


def test_photoshop_layers_get_a_note(tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", create_test_photo(), extratags=[(37724, 7, 6, b"layers")])
    assert get_load_codes(source) == ["layers_dropped"]


@pytest.mark.parametrize(
    ("suffix", "trailer"),
    [
        (".jpg", b"\0\0\x30\x0a\x10\0\0\0MotionPhoto_Data"),
        (".jpg", VIDEO),
        (".heic", pack_box(b"mpvd", VIDEO)),
        (".heic", pack_box(b"sefd", b"\0\0\x30\x0a\x10\0\0\0MotionPhoto_Data" + VIDEO)),
        (".avif", pack_box(b"mpvd", VIDEO)),
    ],
    ids=["Samsung JPEG", "JPEG", "HEIC", "Samsung HEIC", "AVIF"],
)
def test_motion_video_without_xmp_gets_a_note(tmp_path, suffix, trailer):
    create_image("RGB").save(source := tmp_path / f"in{suffix}")
    append_bytes(source, trailer)
    assert get_load_codes(source) == ["motion_video_dropped"]


@pytest.mark.parametrize("format_name", ["MPO", "HEIF", "AVIF"])
def test_second_image_gets_a_note(format_name):
    if format_name == "AVIF":
        container = Container.from_bytes(encode_image(create_image("RGBA"), format_name).getvalue())
        container.items[9] = Item(b"av01", container.primary.data, properties=container.primary.properties)
        file = io.BytesIO(container.to_bytes())
    else:
        file = encode_image(create_image("RGB"), format_name, save_all=True, append_images=[create_image("RGB")])
    assert [(note.code, note.parameters) for note in load_image(file).notes] == [
        ("secondary_images_dropped", {"count": 2})
    ]


@pytest.mark.parametrize(
    ("create_input", "format_name", "expected_codes"),
    [
        (lambda: create_uint16_pixels(4), "JPEG", ["bit_depth_reduced", "alpha_flattened"]),
        (lambda: create_uint16_pixels(4), "PNG", []),
        (lambda: create_uint16_pixels(3), "WEBP", ["bit_depth_reduced"]),
        (lambda: create_uint16_pixels(3), "AVIF", ["bit_depth_reduced"]),
        (
            lambda: io.BytesIO(imagecodecs.avif_encode(create_uint16_pixels(3) >> 6, bitspersample=10, speed=10)),
            "HEIF",
            [],
        ),
        (lambda: create_test_photo() / 255, "TIFF", ["bit_depth_reduced"]),
        (lambda: create_image("LA"), "BMP", ["alpha_flattened"]),
        (lambda: create_image("RGB").convert("RGBA"), "JPEG", []),
        (lambda: encode_image(create_image("P"), transparency=0), "TIFF", []),
        (lambda: encode_image(create_image("P"), transparency=0), "BMP", ["alpha_flattened"]),
        (lambda: create_image("CMYK"), "PNG", ["cmyk_converted"]),
        (lambda: create_image("CMYK"), "JPEG", []),
        (lambda: create_image("RGBA"), "GIF", ["colors_reduced", "alpha_reduced"]),
        (lambda: create_image("P"), "GIF", []),
    ],
)
def test_conversion_notes_name_each_loss(create_input, format_name, expected_codes):
    notes = save_image(load_image(create_input()), io.BytesIO(), format_name)
    assert [note.code for note in notes] == expected_codes


def test_notes_reach_the_library_log_and_the_command(pipe, tmp_path, caplog, capsys):
    create_image("RGBA").save(source := tmp_path / "in.png", exif=create_maker_note_exif())
    pipe(source, HOLE, grow=0).photos[0].save(tmp_path / "library.jpg")
    log = caplog.text
    assert (
        run_inpaint(
            "run",
            "--image",
            source,
            "--mask",
            save_mask(HOLE, tmp_path / "mask.png"),
            "--output",
            tmp_path / "command.jpg",
        )
        == 0
    )
    for text in (log, capsys.readouterr().err):
        assert "maker notes are not kept" in text
        assert "cannot store transparency" in text
    assert np.array(Image.open(tmp_path / "command.jpg")).shape == (96, 128, 3)
