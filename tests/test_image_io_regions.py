"""Tags of a removed person are deleted, and those of the others are kept. exiftool writes and reads them."""

import json

import numpy as np
import pytest
from helpers import load_displayed
from image_files import create_exif, create_image, read_tags, run_tool, write_tags
from PIL import Image, ImageOps

from inpaint_models.image_io import load_image
from inpaint_models.image_io.margins import Margins, pad_image

# left, top, width and height, as fractions of the stored image
BOXES = {"Jane Doe": (0.125, 0.125, 0.25, 0.125), "Zoë": (0.625, 0.625, 0.125, 0.25)}
SIZE = np.array((128, 96))


def format_region(schema, name, box):
    x, y, w, h = box
    left, top, width, height = np.multiply(box, [*SIZE, *SIZE])
    iptc = "Name={name},RCtype=[{{Name=human}}],RegionBoundary={{{boundary}}}"
    return {
        "mwg": f"Name={name},Type=Face,Area={{X={x + w / 2},Y={y + h / 2},W={w},H={h},Unit=normalized}}",
        "microsoft": f"PersonDisplayName={name},Rectangle={x}|, {y}|, {w}|, {h}",
        "rectangle": iptc.format(
            name=name, boundary=f"RbShape=rectangle,RbUnit=relative,RbX={x},RbY={y},RbW={w},RbH={h}"
        ),
        "circle": iptc.format(
            name=name, boundary=f"RbShape=circle,RbUnit=pixel,RbX={left + width / 2},RbY={top + height / 2},RbRx=8"
        ),
        "polygon": iptc.format(
            name=name,
            boundary=f"RbShape=polygon,RbUnit=relative,RbVertices=[{{RbX={x},RbY={y}}},{{RbX={x + w},RbY={y}}},"
            f"{{RbX={x},RbY={y + h}}}]",
        ),
    }[schema]


def format_assignment(schema, boxes=BOXES):
    regions = ",".join(f"{{{format_region(schema, name, box)}}}" for name, box in boxes.items())
    if schema == "mwg":
        return f"-RegionInfo={{AppliedToDimensions={{W=128,H=96,Unit=pixel}},RegionList=[{regions}]}}"
    return f"-RegionInfoMP={{Regions=[{regions}]}}" if schema == "microsoft" else f"-ImageRegion=[{regions}]"


def create_mask(name, orientation=1):
    """Return a small mask at the center of the region of `name`, rotated as the image is displayed."""
    x, y = (SIZE * (np.array(BOXES[name][:2]) + np.array(BOXES[name][2:]) / 2)).astype(int)
    mask = Image.new("1", tuple(SIZE))
    mask.paste(1, (x - 2, y - 2, x + 2, y + 2))
    mask.getexif()[0x0112] = orientation
    return np.array(ImageOps.exif_transpose(mask))


def fill_region(source, mask, name="out.jpg"):
    image = load_image(source)
    filled = image.with_fill(image.pixels, mask)
    filled.save(output := source.with_name(name))
    return output, [note.code for note in filled.notes]


def read_structures(path):
    return json.loads(run_tool("exiftool", "-json", "-struct", "-n", "-XMP:all", path))[0]


@pytest.fixture
def source(tmp_path):
    create_image("RGB").save(tmp_path / "in.jpg")
    return tmp_path / "in.jpg"


@pytest.mark.parametrize("orientation", range(1, 9))
def test_covered_region_is_removed_and_the_other_is_unchanged(tmp_path, orientation):
    for iptc_shape in ("rectangle", "circle", "polygon"):
        schemas = "mwg", "microsoft", iptc_shape
        for name, boxes in (("in.jpg", BOXES), ("expected.jpg", {"Zoë": BOXES["Zoë"]})):
            create_image("RGB").save(tmp_path / name, exif=create_exif(orientation))
            write_tags(tmp_path / name, *(format_assignment(schema, boxes) for schema in schemas))
        output, codes = fill_region(tmp_path / "in.jpg", create_mask("Jane Doe", orientation))
        assert read_structures(output) | {"SourceFile": ""} == read_structures(tmp_path / "expected.jpg") | {
            "SourceFile": ""
        }
        assert codes == ["regions_removed"]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".avif", ".heic"])
def test_regions_follow_the_pixels_when_the_image_is_stored_upright(tmp_path, suffix):
    create_image("RGB").save(source := tmp_path / f"in{suffix}", exif=create_exif(6))
    write_tags(source, *map(format_assignment, ("mwg", "microsoft", "circle")))
    output, _ = fill_region(source, create_mask("Jane Doe", 6))
    assert load_displayed(output).shape[:2] == (128, 96) == Image.open(output).size[::-1]
    actual = read_structures(output)
    assert actual["RegionInfo"]["AppliedToDimensions"] == {"W": 96, "H": 128, "Unit": "pixel"}
    (region,) = actual["RegionInfo"]["RegionList"]
    assert (region["Name"], region["Area"]) == (
        "Zoë",
        {"X": 0.25, "Y": 0.6875, "W": 0.25, "H": 0.125, "Unit": "normalized"},
    )
    assert actual["RegionInfoMP"]["Regions"][0]["Rectangle"] == "0.125, 0.625, 0.25, 0.125"
    assert [actual["ImageRegion"][0]["RegionBoundary"][name] for name in ("RbX", "RbY", "RbRx")] == [24, 88, 8]


def test_regions_move_with_the_padding_and_are_removed_by_a_later_fill(source):
    write_tags(source, "-Orientation#=6", format_assignment("mwg"), "-XMP-dc:Subject=Jane Doe", "-XMP-dc:Subject=Zoë")
    margins = Margins(top=128, right=96)  # the stored image gains them on its left and top
    padded = pad_image(load_image(source), margins)
    padded.with_fill(padded.pixels, np.pad(create_mask("Jane Doe", 6), margins.pad_width)).save(source)
    actual = read_structures(source)
    (region,) = actual["RegionInfo"]["RegionList"]
    assert region["Area"] == {"X": 0.84375, "Y": 0.875, "W": 0.0625, "H": 0.125, "Unit": "normalized"}
    assert actual["Subject"] == ["Zoë"]


def test_name_is_removed_from_every_list_of_keywords(pipe, source):
    flat = ["XMP-dc:Subject", "XMP-iptcExt:PersonInImage", "IPTC:Keywords"]
    hierarchical = {"XMP-lr:HierarchicalSubject": "|", "XMP-digiKam:TagsList": "/", "XMP-microsoft:LastKeywordXMP": "/"}
    assignments = [f"-{tag}={name}" for tag in flat for name in (*BOXES, "beach")]
    assignments += [f"-{tag}=People{separator}{name}" for tag, separator in hierarchical.items() for name in BOXES]
    assignments += ["-XPKeywords=Jane Doe;Zoë", "-XMP-pdf:Keywords=Zoë, jane doe"]
    assignments += ["-PersonInImageWDetails=[{PersonName=Jane Doe},{PersonName=Zoë}]"]
    assignments += ["-HierarchicalKeywords={Keyword=People,Children=[{Keyword=Jane Doe},{Keyword=Zoë}]}"]
    assignments += ["-RegionInfoMP={Regions=[{PersonDisplayName=Jane Doe},{PersonDisplayName=Zoë}]}"]
    result = pipe.fill(write_tags(source, format_assignment("mwg"), *assignments), create_mask("Jane Doe"), grow=0)
    result.photo.save(output := source.with_name("out.jpg"))
    assert [(note.code, note.parameters) for note in result.notes] == [("regions_removed", {"names": "Jane Doe"})]
    before, after = read_tags(source, output)
    assert "jane" not in str(after).lower()
    assert [after[tag] for tag in flat] == [["Zoë", "beach"]] * 3
    assert {tag for tag in after if "Zoë" in str(after[tag])} == {tag for tag in before if "Zoë" in str(before[tag])}
    assert b"Jane" not in result.photo.to_image().info["xmp"]


def test_fields_stored_as_attributes_are_read(source):
    write_tags(source, "-api", "Compact=Shorthand", format_assignment("mwg"), format_assignment("microsoft"))
    assert b"stArea:x=" in source.read_bytes()
    actual = read_tags(fill_region(source, create_mask("Zoë"))[0])
    assert actual["XMP-mwg-rs:RegionName"] == actual["XMP-MP:RegionPersonDisplayName"] == "Jane Doe"


def test_name_is_kept_while_another_region_of_it_is_visible(source):
    write_tags(source, format_assignment("mwg").replace("Zoë", "Jane Doe"), "-XMP-dc:Subject=Jane Doe")
    actual = read_tags(fill_region(source, create_mask("Zoë"))[0])
    assert (actual["XMP-mwg-rs:RegionAreaX"], actual["XMP-dc:Subject"]) == (0.25, "Jane Doe")


def test_caption_that_mentions_the_name_is_kept_with_a_note(source):
    write_tags(source, format_assignment("mwg"), "-XMP-dc:Description=Zoë at the beach")
    output, codes = fill_region(source, create_mask("Zoë"))
    assert (read_tags(output)["XMP-dc:Description"], codes) == ("Zoë at the beach", ["regions_removed", "name_remains"])


def test_mask_outside_every_region_changes_no_metadata(source):
    image, mask = load_image(write_tags(source, format_assignment("mwg"))), np.zeros((96, 128), bool)
    mask[12:24, 48:70] = True  # adjacent to the first region
    filled = image.with_fill(image.pixels, mask)
    assert (filled.metadata, filled.notes) == (image.metadata, ())


@pytest.mark.parametrize("rectangle", ["nan|, 0|, 1|, 1", "0|,5|, 0|,5|, 0|,1|, 0|,1", "left"])
def test_region_with_invalid_coordinates_is_removed(source, rectangle):
    write_tags(
        source, "-Orientation#=6", f"-RegionInfoMP={{Regions=[{{PersonDisplayName=Ann,Rectangle={rectangle}}}]}}"
    )
    assert b"Ann" in source.read_bytes()
    assert b"Ann" not in fill_region(source, create_mask("Zoë", 6))[0].read_bytes()
