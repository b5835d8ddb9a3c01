"""Descriptive metadata is kept, and anything that can show the removed object is dropped. exiftool checks both."""

import base64
import re
import struct
import zlib

import pillow_heif
import pytest
import tifffile
from helpers import create_test_photo
from image_files import (
    HOLE,
    IFD,
    PROFILE,
    Tag,
    compute_mean_error,
    create_exif,
    create_image,
    create_uint16_pixels,
    encode_image,
    insert_jpeg_segment,
    insert_png_chunks,
    pack_png_chunk,
    read_tags,
    run_tool,
    write_modified_copy,
    write_tags,
)
from PIL import Image, PngImagePlugin

from inpaint_models.image_io import load_image
from inpaint_models.image_io.codecs.isobmff import Container

SUFFIXES = [".jpg", ".png", ".tif", ".webp", ".avif", ".heic"]
ATTRIBUTION = {
    "IFD0:Copyright": "© José",
    "IFD0:Artist": "写真家",
    "ExifIFD:UserComment": "Größe",
    "GPS:GPSAltitude": 12.5,
    "XMP-dc:Rights": "© Zoë <2020> & co",
    "XMP-dc:Subject": ["café", "cup"],
    "XMP-GPano:ProjectionType": "equirectangular",
}
IPTC = {"IPTC:Caption-Abstract": "A café", "IPTC:By-line": "José", "IPTC:Keywords": ["one", "two"]}
XMP = b"http://ns.adobe.com/xap/1.0/\0"


def format_assignments(values):
    return [f"-{name}={one}" for name, value in values.items() for one in (value if type(value) is list else [value])]


def select_tags(actual, expected):
    return {name: actual.get(name) for name in expected}


def create_packet(attributes="", elements=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" dc:source="Kept" {attributes}>'
        f"{elements}</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


@pytest.fixture
def jpeg(tmp_path):
    create_image("RGB").save(tmp_path / "in.jpg")
    return tmp_path / "in.jpg"


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif", ".heic"])
def test_metadata_is_kept_or_stripped(tmp_path, suffix, bits):
    create_image("RGB").save(
        source := tmp_path / f"in{suffix}", exif=create_exif(), icc_profile=PROFILE, dpi=(300, 300)
    )
    result = load_image(source)
    if bits == 16:
        result = result.replace(pixels=create_uint16_pixels(3), settings=None)
    result.save(tmp_path / f"kept{suffix}")
    result.save(tmp_path / f"stripped{suffix}", strip_metadata=True)
    kept, stripped = Image.open(tmp_path / f"kept{suffix}"), Image.open(tmp_path / f"stripped{suffix}")
    assert kept.info["icc_profile"] == stripped.info["icc_profile"] == PROFILE
    assert kept.getexif()[Tag.Make] == "Maker"
    assert kept.getexif().get_ifd(IFD.Exif)[Tag.DateTimeOriginal] == "2020:01:02 03:04:05"
    assert kept.getexif().get_ifd(IFD.GPSInfo)
    assert not {Tag.Make, IFD.Exif, IFD.GPSInfo} & set(stripped.getexif())
    if suffix in (".jpg", ".png", ".tif"):
        assert kept.info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_previews_are_dropped(tmp_path):
    preview = b"\xff\xd8WHAT-WAS-REMOVED\xff\xd9"
    exif = Image.Exif()
    exif.endian = "<"
    exif.get_ifd(IFD.Exif)[Tag.MakerNote] = preview
    tiff = bytearray(exif.tobytes()[6:])
    struct.pack_into("<I", tiff, 8 + 2 + 12, len(tiff))  # link a second directory, with a thumbnail
    tiff += struct.pack("<HHHIIHHIII", 2, 513, 4, 1, len(tiff) + 30, 514, 4, 1, len(preview), 0) + preview
    create_image("RGB").save(source := tmp_path / "in.jpg", exif=b"Exif\0\0" + bytes(tiff), xmp=preview)
    assert Image.open(source).getexif().get_ifd(IFD.IFD1)
    assert b"WHAT-WAS-REMOVED" not in write_modified_copy(source).read_bytes()

    create_image("RGB").save(source := tmp_path / "in.heic", thumbnails=[64])
    assert Image.open(source).info["thumbnails"]
    assert not Image.open(write_modified_copy(source)).info["thumbnails"]

    with tifffile.TiffWriter(source := tmp_path / "in.tif") as writer:
        writer.write(create_test_photo(), extratags=[(34377, "B", len(preview), preview)])
        writer.write(create_test_photo(24, 32), subfiletype=1)
    assert Image.open(output := write_modified_copy(source)).n_frames == 1
    assert b"WHAT-WAS-REMOVED" not in output.read_bytes()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_attribution_is_kept_in_every_format_unless_stripped(tmp_path, suffix):
    create_image("RGB").save(source := tmp_path / f"in{suffix}")
    write_tags(source, *format_assignments(ATTRIBUTION))
    for actual in read_tags(*(write_modified_copy(source, other) for other in SUFFIXES)):
        assert select_tags(actual, ATTRIBUTION) == ATTRIBUTION, actual["SourceFile"]
        assert "ExifTool:Warning" not in actual
    assert not read_tags(write_modified_copy(source, strip_metadata=True)).keys() & ATTRIBUTION


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_iptc_is_kept_or_becomes_xmp(tmp_path, suffix):
    create_image("RGB").save(source := tmp_path / f"in{suffix}")
    write_tags(source, *format_assignments(IPTC))
    as_xmp = dict(zip(["XMP-dc:Description", "XMP-dc:Creator", "XMP-dc:Subject"], IPTC.values()))
    for actual, expected in zip(
        read_tags(*(write_modified_copy(source, other) for other in SUFFIXES)), [IPTC] * 3 + [as_xmp] * 3
    ):
        assert select_tags(actual, expected) == expected, actual["SourceFile"]
    assert not read_tags(write_modified_copy(source, strip_metadata=True)).keys() & IPTC


@pytest.mark.parametrize("suffix", [".jpg", ".gif"])
def test_comment_is_kept(tmp_path, suffix):
    create_image("RGB").save(source := tmp_path / f"in{suffix}", comment="Hello")
    same, png, webp = read_tags(*(write_modified_copy(source, other) for other in (suffix, ".png", ".webp")))
    assert same["File:Comment"] == png["PNG:Comment"] == webp["XMP-exif:UserComment"] == "Hello"
    assert b"Hello" not in write_modified_copy(source, strip_metadata=True).read_bytes()


def test_png_text_is_kept(tmp_path):
    texts, info = {"Author": "José", "Title": "写真", "parameters": "steps: 20, " * 200}, PngImagePlugin.PngInfo()
    for key, text in texts.items():
        info.add_text(key, text, zip=key == "parameters")
    create_image("RGB").save(source := tmp_path / "in.png", pnginfo=info)
    run_tool("pngcheck", output := write_modified_copy(source))
    assert Image.open(output).text == texts
    assert read_tags(write_modified_copy(source, ".jpg"))["XMP-dc:Creator"] == "José"
    assert Image.open(write_modified_copy(source, strip_metadata=True)).text == {}


def test_format_without_metadata_logs_a_note(jpeg, caplog):
    write_modified_copy(write_tags(jpeg, "-Artist=Me"), ".bmp")
    assert "metadata is not kept" in caplog.text


@pytest.mark.parametrize("order", ["II", "MM"])
@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_exif_tags_keep_their_types_and_bytes(jpeg, order, suffix):
    values = ["-ExposureCompensation=0", "-ShutterSpeedValue=2", "-FileSource#=3", "-SceneType#=1", "-XPTitle=é"]
    values += ["-XResolution=300", "-YResolution=300", "-JFIF:all="]
    write_tags(
        jpeg, f"-ExifByteOrder={order}", "-GPSAltitudeRef#=1", "-ExifImageWidth=128", "-Copyright=© José", *values
    )

    def read_entries(path):
        return set(re.findall(rb"Tag 0x(\w{4}) (\(.*\)):\n[ |]+\w+: ((?:\w\w )+)", run_tool("exiftool", "-v3", path)))

    layout = (b"8769", b"8825", b"0213")  # the offsets of the child IFDs, and YCbCrPositioning
    before = {entry for entry in read_entries(jpeg) if entry[0] not in layout}
    assert len(before) > 10
    assert before <= read_entries(write_modified_copy(jpeg, suffix))


def test_xmp_too_large_for_one_jpeg_segment_is_kept(jpeg):
    caption = " ".join(["word"] * 20_000)
    write_tags(jpeg, f"-XMP-dc:Description={caption}", "-XMP-dc:Rights=Mine")
    actual = read_tags(write_modified_copy(jpeg))
    assert (actual["XMP-dc:Description"], actual["XMP-dc:Rights"]) == (caption, "Mine")


def test_embedded_images_are_dropped_and_other_tags_are_kept(jpeg, tmp_path):
    (thumbnail := tmp_path / "small.jpg").write_bytes(
        encode_image(create_image("RGB").resize((16, 12)), "JPEG").getvalue()
    )
    container_tags = ["XMP-xmp:ThumbnailImage", "XMP-GImage:ImageData", "IPTC:ObjectPreviewData", "ThumbnailImage"]
    write_tags(jpeg, "-XMP-dc:Source=Kept", "-IPTC:City=Kept", *(f"-{name}<={thumbnail}" for name in container_tags))
    insert_jpeg_segment(jpeg, 0xFE, base64.b64encode(thumbnail.read_bytes()))
    assert (jpeg.read_bytes().count(b"\xff\xd8\xff"), jpeg.read_bytes().count(b"/9j/")) == (3, 4)
    output = write_modified_copy(jpeg)
    assert (output.read_bytes().count(b"\xff\xd8\xff"), output.read_bytes().count(b"/9j/")) == (1, 0)
    actual = read_tags(output)
    assert actual["XMP-dc:Source"] == actual["IPTC:City"] == "Kept"


@pytest.mark.parametrize(
    ("attributes", "note"),
    [
        ('xmlns:GDepth="http://ns.google.com/photos/1.0/depthmap/" GDepth:Format="RangeInverse"', "depth map"),
        ('xmlns:GCamera="http://ns.google.com/photos/1.0/camera/" GCamera:MotionPhoto="1"', "video"),
        ('xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"', "gain map"),
    ],
)
def test_references_to_dropped_data_are_removed_with_a_note(pipe, jpeg, attributes, note):
    insert_jpeg_segment(jpeg, 0xE1, XMP + create_packet(attributes))
    jpeg.write_bytes(jpeg.read_bytes() + b"WHAT-WAS-REMOVED")
    assert note in " ".join(pipe.fill(jpeg, HOLE).notes)
    output = write_modified_copy(jpeg)
    assert [name for name in read_tags(output) if name.startswith("XMP")] == ["XMP-dc:Source"]
    assert b"WHAT-WAS-REMOVED" not in output.read_bytes()


@pytest.mark.parametrize(
    ("urn", "note"),
    [(b"urn:mpeg:hevc:2015:auxid:2", "depth map"), (b"urn:com:apple:photo:2020:aux:hdrgainmap", "gain map")],
)
def test_heic_auxiliary_image_gets_a_note(tmp_path, urn, note):
    pillow_heif.encode("RGBA", (128, 96), create_image("RGBA").tobytes(), source := tmp_path / "in.heic")
    source.write_bytes(set_auxiliary_type(source.read_bytes(), urn))
    assert note in " ".join(load_image(source).notes)
    assert Image.open(write_modified_copy(source)).mode == "RGB"


def set_auxiliary_type(data, urn):
    """Return the HEIC `data` with `urn` as the auxiliary type of its alpha plane."""
    container = Container.from_bytes(data)
    (plane,) = container.find_attached_items(b"auxl")
    plane.properties = [p._replace(data=bytes(4) + urn + b"\0") if p.type == b"auxC" else p for p in plane.properties]
    return container.to_bytes()


def test_xmp_orientation_is_not_applied_twice(jpeg):
    write_tags(jpeg, "-IFD0:Orientation#=6", "-XMP-tiff:Orientation#=6")
    actual = read_tags(write_modified_copy(jpeg, ".png"))
    assert (actual["PNG:ImageWidth"], [name for name in actual if "Orientation" in name]) == (96, [])


@pytest.mark.parametrize("trailing_text", ["", "\x07zq"])
def test_exif_stored_as_png_text_is_kept(tmp_path, trailing_text):
    create_image("RGB").save(source := tmp_path / "in.png")
    text = f"\nexif\n{len(create_exif()):8}\n{create_exif().hex()}\n{trailing_text}"
    insert_png_chunks(source, zTXt=b"Raw profile type exif\0\0" + zlib.compress(text.encode()))
    assert Image.open(write_modified_copy(source)).getexif()[Tag.Make] == "Maker"


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif", ".heic"])
@pytest.mark.parametrize("part", ["EXIF header", "EXIF offset", "XMP"])
def test_damaged_metadata_gets_a_note_and_the_rest_is_kept(tmp_path, suffix, part):
    exif, xmp, info = create_exif(), create_packet(), PngImagePlugin.PngInfo()
    damaged = {
        "EXIF header": (exif[6:], b"??"),
        "EXIF offset": (exif[6:], exif[6:10] + b"\x7f\xff\xff\x7f"),
        "XMP": (xmp, xmp.replace(b"</rdf:RDF>", b"<<rdf:RDF>")),
    }[part]
    info.add_itxt("XML:com.adobe.xmp", xmp)
    create_image("RGB").save(source := tmp_path / f"in{suffix}", exif=exif, xmp=xmp, pnginfo=info, quality=90)
    before = Image.open(source).copy()
    start = (data := source.read_bytes()).index(damaged[0][:8])
    source.write_bytes(data[:start] + damaged[1] + data[start + len(damaged[1]) :])
    assert "is damaged" in load_image(source).notes[0]
    after = Image.open(write_modified_copy(source))
    assert compute_mean_error(after, before) < 3
    assert after.getexif()[Tag.Make] == "Maker" if part == "XMP" else b"Kept" in after.info["xmp"]


@pytest.mark.parametrize(
    "chunk_type", [b"iCCP", b"zTXt", b"iTXt", b"eXIf", b"pHYs", b"gAMA", b"cHRM", b"tRNS", b"cICP"]
)
def test_malformed_ancillary_png_chunk_is_ignored(tmp_path, chunk_type):
    data = encode_image(create_image("RGB")).getvalue()
    (source := tmp_path / "in.png").write_bytes(data[:33] + pack_png_chunk(chunk_type, b"a\0\1") + data[33:])
    run_tool("pngcheck", output := write_modified_copy(source))
    assert compute_mean_error(Image.open(output), create_test_photo()) == 0


RAW_THUMBNAIL = create_test_photo(12, 16).tobytes()


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize(
    ("tag", "value"),
    [
        (0x501B, RAW_THUMBNAIL),
        (65001, RAW_THUMBNAIL),
        (65001, bytes(value | 0x80 for value in RAW_THUMBNAIL)),
        (50784, zlib.compress(encode_image(create_image("RGB"), "JPEG").getvalue())),
    ],
    ids=["GDI+", "raw", "bright raw", "deflated JPEG"],
)
def test_thumbnail_without_a_signature_is_dropped(tmp_path, suffix, tag, value):
    exif, comment = Image.Exif(), "写真の説明、" * 100
    exif.update({tag: value, Tag.XPComment: comment.encode("utf-16-le")})
    create_image("RGB").save(source := tmp_path / f"in{suffix}", exif=exif.tobytes(), comment=RAW_THUMBNAIL)
    assert value in source.read_bytes()
    output = write_modified_copy(source)
    assert value[:64] not in output.read_bytes()
    assert read_tags(output)["IFD0:XPComment"] == comment


def test_png_modification_time_is_not_copied(tmp_path):
    create_image("RGB").save(source := tmp_path / "in.png", dpi=(72, 72))
    insert_png_chunks(source, tIME=struct.pack(">H5B", 2001, 2, 3, 4, 5, 6))
    assert ["PNG:ModifyDate" in actual for actual in read_tags(source, write_modified_copy(source))] == [True, False]
