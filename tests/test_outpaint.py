import cv2
import imagecodecs
import numpy as np
import pytest
import skimage.data
from helpers import create_test_photo, load_displayed
from image_files import IFD, Tag, create_exif, create_image, create_uint16_pixels, read_tags, write_tags
from PIL import Image

from inpaint_models import InputError
from inpaint_models.image_io import load_image
from inpaint_models.pipeline import outpaint


def crop_to_input(result, pixels):
    x, y, width, height = cv2.boundingRect((~result.mask).view(np.uint8))
    return pixels[y : y + height, x : x + width]


@pytest.mark.parametrize(
    ("options", "size", "corner"),
    [
        ({"aspect": "16:9"}, (96, 171), (0, 22)),
        ({"aspect": 1}, (128, 128), (16, 0)),
        ({"left": 1, "top": 20, "right": 30, "bottom": 7}, (123, 159), (20, 1)),
        ({"right": 300}, (96, 428), (0, 0)),
    ],
)
def test_input_is_unchanged_and_a_gradient_is_continued(pipe, options, size, corner):
    image = create_test_photo() // 16 + np.linspace(80, 160, 96).astype(np.uint8)[:, None, None]
    result = pipe.extend(image, **options).results[0]
    assert result.photo.pixels.shape == (*size, 3)
    assert np.array_equal(result.photo.pixels[corner[0] :, corner[1] :][:96, :128], image)
    assert result.mask.sum() == size[0] * size[1] - 96 * 128
    expected = np.pad(
        image, [*((start, new - start - old) for start, new, old in zip(corner, size, (96, 128))), (0, 0)], "edge"
    )
    assert np.abs(result.photo.pixels - expected.astype(int))[result.mask].mean() < 15


def test_foreground_is_not_copied_unlike_with_manual_padding(pipe):
    def find_orange_pixels(pixels):
        return cv2.inRange(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), (6, 130, 150), (14, 255, 255)) > 0

    result = pipe.extend(skimage.data.astronaut(), "16:9").results[0]
    manual = pipe.fill(result.photo, result.mask, grow=0, protect=None)
    assert (
        find_orange_pixels(result.photo.pixels)[result.mask].mean()
        < 0.01
        < find_orange_pixels(manual.photo.pixels)[result.mask].mean()
    )


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGBA", "CMYK"])
def test_every_mode_keeps_its_pixels(pipe, mode):
    image = create_image(mode)
    wider = pipe.extend(image, left=10, bottom=12).images[0]
    assert (wider.mode, wider.size) == (mode, (138, 108))
    assert np.array_equal(wider.crop((10, 0, 138, 96)), image)


def test_batch_of_16_bit_and_single_pixel_images(pipe):
    first, second = pipe.extend([create_uint16_pixels(3), np.full((1, 1), 77, np.uint8)], top=9).photos
    assert np.array_equal(first.pixels[9:], create_uint16_pixels(3))
    assert np.abs(second.pixels.astype(int) - 77).max() < 20


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_keeps_its_blocks(pipe, tmp_path, orientation):
    Image.fromarray(create_test_photo(91, 125)).save(
        source := tmp_path / "a.jpg", quality=80, exif=create_exif(orientation)
    )
    result = pipe.extend(source, "2:1", texture=False).results[0]
    result.photo.save(tmp_path / "b.jpg")
    written = load_displayed(tmp_path / "b.jpg")
    assert written.shape[1] == 2 * written.shape[0]
    assert np.array_equal(crop_to_input(result, written)[:, 17:-17], load_displayed(source)[:, 17:-17])
    assert np.abs(written - result.photo.pixels.astype(int))[result.mask].mean() < 6


def test_jpeg_with_an_unaligned_margin_is_reencoded(pipe, tmp_path):
    Image.fromarray(create_test_photo()).save(source := tmp_path / "a.jpg", quality=95)
    result = pipe.extend(source, left=5).photos[0]
    result.save(tmp_path / "b.jpg")
    assert np.abs(load_displayed(tmp_path / "b.jpg") - result.pixels.astype(int)).mean() < 4


@pytest.mark.parametrize(("name", "size"), [("b.jpg", [128, 256]), ("b.png", [256, 128]), ("b.tif", [256, 128])])
def test_metadata_matches_the_new_size(pipe, tmp_path, name, size):
    create_image("RGB").save(source := tmp_path / "a.jpg", exif=create_exif(6))
    sizes = (f"-{group}:ExifImage{side}" for group in ("ExifIFD", "XMP-exif") for side in ("Width=128", "Height=96"))
    write_tags(source, *sizes, "-SubjectArea=10 20", "-XMP-dc:Rights=Mine")
    output = pipe.extend(source, "2:1", texture=False)
    output.photos[0].save(tmp_path / name)
    saved_tags = read_tags(tmp_path / name)
    for group in ("ExifIFD", "XMP-exif"):
        assert [saved_tags[f"{group}:ExifImageWidth"], saved_tags[f"{group}:ExifImageHeight"]] == size
    assert (saved_tags["IFD0:Make"], saved_tags["XMP-dc:Rights"]) == ("Maker", "Mine")
    assert not [tag for tag in saved_tags if "SubjectArea" in tag]
    assert "subject area" in output.results[0].notes[0]
    assert output.images[0].getexif().get_ifd(IFD.Exif)[Tag.ExifImageWidth] == 256


def test_gain_map_is_extended_with_its_image(pipe, tmp_path):
    radiance = np.full((96, 128, 4), (0.3, 0.3, 0.3, 1), np.float16)
    radiance[32:64, 48:80, :3] = 6
    (source := tmp_path / "a.jpg").write_bytes(imagecodecs.ultrahdr_encode(radiance, level=95, scale=4))
    pipe.extend(source, left=32).photos[0].save(output := tmp_path / "b.jpg")
    after = imagecodecs.ultrahdr_decode(output.read_bytes())[..., :3]
    assert load_image(output).gain_map.pixels.shape[:2] == (24, 40)
    assert after[38:58, 86:106].min() > 4
    assert after[:, :70].max() < 0.6


def test_image_with_the_requested_aspect_is_unchanged(pipe):
    result = pipe.extend(create_test_photo(), "4:3").results[0]
    assert np.array_equal(result.photo.pixels, create_test_photo())
    assert "already 4:3" in result.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either an aspect"),
        ({"aspect": "1:1", "left": 4}, "either an aspect"),
        *(({"aspect": aspect}, "width to height") for aspect in ("wide", "16:0", "1:2:3", -1, "nan")),
        ({"left": -4}, "left is a whole number"),
        ({"top": 2.5}, "top is a whole number"),
        ({"aspect": "90000:1"}, "limit"),
    ],
)
def test_invalid_options_are_rejected(pipe, options, message):
    with pytest.raises(InputError, match=message):
        pipe.extend(create_test_photo(), **options)


@pytest.mark.parametrize("width", [1, 3])
def test_scan_border_is_not_continued(pipe, width):
    scan = (np.random.default_rng(0).normal(0, 4, (240, 320, 1)) + np.array([60, 140, 200])).astype(np.uint8)
    scan[:, :width] = scan[:, -width:] = 20
    wide = pipe.extend(scan, left=48, right=48).photos[0].pixels
    assert np.array_equal(wide[:, 48:-48], scan)
    for margin in (wide[:, :48], wide[:, -48:]):
        assert np.abs(margin.mean(0) - (60, 140, 200)).max() < 5


def test_thin_posts_near_the_edge_are_not_copied(pipe):
    clouds = cv2.resize(np.random.default_rng(0).normal(0, 6, (20, 30)), (600, 400), interpolation=cv2.INTER_CUBIC)
    street = (clouds[..., None] + np.array([200, 215, 235])).astype(np.uint8)
    street[300:] = np.random.default_rng(1).integers(60, 100, (100, 600, 1))
    for x in (30, 55, 535, 565):
        street[120:300, x] = street[120, x : x + 14] = 90
    object_mask = outpaint._detect_thin_objects(street[:384, :192].copy())
    assert object_mask[32:68, 30 // outpaint.FINE_FACTOR].all()
    assert not object_mask[:26].any()
    sky = np.delete(pipe.extend(street, left=100, right=100).photos[0].pixels[:280], np.s_[100:700], 1)
    assert sky[..., 0].min() > 165
