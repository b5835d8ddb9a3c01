"""Each test writes a file with an independent encoder, fills it, and reads the result."""

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import create_test_hole, create_test_photo, load_displayed
from image_files import (
    HOLE,
    PROFILE,
    compute_mean_error,
    create_exif,
    create_image,
    create_uint16_pixels,
    read_avif_info,
    run_tool,
    write_modified_copy,
)
from PIL import Image

from inpaint_models import InputError
from inpaint_models.image_io import load_image


@pytest.fixture
def fill_and_save(pipe, tmp_path):
    def fill_and_save(source, mask=HOLE, suffix=None, **options):
        output = tmp_path / f"out{suffix or source.suffix}"
        pipe(source, mask, grow=0).photos[0].save(output, **options)
        return output

    return fill_and_save


@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [
        *((".png", mode, {}) for mode in ("1", "P", "L", "LA", "RGB", "RGBA")),
        *((".TIF", mode, {"compression": "tiff_lzw"}) for mode in ("1", "P", "L", "LA", "RGB", "RGBA", "CMYK")),
        *((".bmp", mode, {}) for mode in ("1", "P", "L", "RGB")),
        *((".webp", mode, {"lossless": True, "icc_profile": PROFILE}) for mode in ("RGB", "RGBA")),
        (".tiff", "RGB", {}),
        (".gif", "P", {}),
        (".png", "P", {"transparency": 0}),
        (".heic", "RGB", {"quality": -1, "chroma": 444, "matrix_coefficients": 0}),
    ],
)
def test_lossless_file_keeps_mode_and_unmasked_pixels(fill_and_save, tmp_path, suffix, mode, options):
    create_image(mode).save(source := tmp_path / f"in{suffix}", **options)
    before, after = Image.open(source), Image.open(fill_and_save(source))
    assert (after.format, after.mode, after.size) == (before.format, before.mode, before.size)
    a, b = (np.array(image.convert("RGBA") if mode == "P" else image) for image in (before, after))
    assert np.array_equal(a[~HOLE], b[~HOLE])
    assert not np.array_equal(a[HOLE], b[HOLE])
    assert abs(a[HOLE].mean() - b[HOLE].mean()) < 40


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        (".JPG", "L"),
        (".jpeg", "RGB"),
        (".jpg", "CMYK"),
        (".WebP", "RGB"),
        (".webp", "RGBA"),
        (".avif", "RGB"),
        (".avif", "RGBA"),
        (".HEIC", "RGB"),
        (".heic", "L"),
    ],
)
def test_lossy_file_keeps_mode_and_appearance(fill_and_save, tmp_path, suffix, mode):
    create_image(mode).save(source := tmp_path / f"in{suffix}", quality=80)
    output = fill_and_save(source)
    before, after = Image.open(source), Image.open(output)
    assert (after.format, after.mode, after.size) == (before.format, before.mode, before.size)
    assert np.abs(np.array(after, int) - np.array(before))[~HOLE].mean() < 3


@pytest.mark.parametrize(
    ("suffix", "channels"), [*((".png", n) for n in (1, 2, 3, 4)), *((".tif", n) for n in (1, 2, 3, 4))]
)
def test_16_bit_samples_are_preserved(fill_and_save, tmp_path, suffix, channels):
    pixels, source = create_uint16_pixels(channels), tmp_path / f"in{suffix}"
    if suffix == ".png":
        imagecodecs.imwrite(source, pixels)
    else:
        layout = {"photometric": "rgb" if channels > 2 else "minisblack", "extrasamples": [2] * (1 - channels % 2)}
        tifffile.imwrite(source, pixels, byteorder=">", compression="zlib", **layout)
    result = imagecodecs.imread(
        fill_and_save(source),
    )
    assert (result.dtype, result.shape) == (np.uint16, pixels.shape)
    assert np.array_equal(result[~HOLE], pixels[~HOLE])
    assert len(np.unique(result[HOLE])) > 256


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
def test_10_bit_depth_is_preserved(fill_and_save, tmp_path, suffix):
    source = tmp_path / f"in{suffix}"
    if suffix == ".avif":
        source.write_bytes(imagecodecs.avif_encode(create_uint16_pixels(3) >> 6, 90, bitspersample=10))
    else:
        pillow_heif.encode("RGB;16", (128, 96), create_uint16_pixels(3).tobytes(), source, quality=90)
    output = fill_and_save(source)
    if suffix == ".avif":
        bits, pixels = int(read_avif_info(output)["Bit Depth"]), imagecodecs.imread(output) << 6
    else:
        bits, pixels = (heif := pillow_heif.open_heif(output, convert_hdr_to_8bit=False)).info["bit_depth"], heif
    assert bits == 10
    assert compute_mean_error(pixels, create_uint16_pixels(3)) < 4 * 257


def test_lossless_avif_stays_lossless(fill_and_save, tmp_path):
    (source := tmp_path / "in.avif").write_bytes(imagecodecs.avif_encode(create_test_photo()))
    assert np.array_equal(load_displayed(fill_and_save(source))[~HOLE], create_test_photo()[~HOLE])


def test_alpha_is_filled_in_the_hole(fill_and_save, tmp_path):
    Image.fromarray(np.dstack([create_test_photo(), np.where(HOLE, 0, 200).astype(np.uint8)])).save(
        source := tmp_path / "in.png"
    )
    assert (load_displayed(fill_and_save(source))[..., 3] == 200).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("suffix", "mode"), [*((s, "RGB") for s in (".jpg", ".png", ".tif", ".avif", ".heic")), (".png", "P")]
)
def test_mask_applies_to_the_upright_image(fill_and_save, tmp_path, orientation, suffix, mode):
    create_image(mode).save(source := tmp_path / f"in{suffix}", exif=create_exif(orientation), quality=95)
    upright = load_displayed(source)
    mask = create_test_hole(*upright.shape[:2])
    for strip in (False, True):
        output = fill_and_save(source, mask, strip_metadata=strip)
        change = np.abs(load_displayed(output).astype(int) - upright)
        assert change[~mask].mean() < 3 < change[mask].mean()
        if suffix in (".jpg", ".png") and not strip:
            assert Image.open(output).size == (128, 96)


@pytest.mark.parametrize("mode", ["1", "P", "L", "LA", "RGBA", "CMYK", "I;16"])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".avif", ".heic", ".gif"])
def test_output_extension_selects_the_format(tmp_path, mode, suffix):
    (Image.fromarray(create_uint16_pixels(1)) if mode == "I;16" else create_image(mode)).save(tmp_path / "in.tif")
    original = load_image(tmp_path / "in.tif")
    original.save(output := tmp_path / f"out{suffix}")
    assert Image.open(output).format == Image.registered_extensions()[suffix]
    if not (suffix == ".gif" and mode.endswith("A")):  # a GIF has no partial transparency
        a, b = (p.convert("RGB").to_uint8().pixels.astype(int) for p in (original, load_image(output)))
        assert np.abs(cv2.blur(np.float32(a - b), (3, 3))).mean() < 6  # lossy formats smooth dithering


def test_mpo_is_written_as_jpeg(fill_and_save, tmp_path):
    create_image("RGB").save(source := tmp_path / "in.jpg", "MPO", save_all=True, append_images=[create_image("RGB")])
    assert (Image.open(source).format, Image.open(fill_and_save(source)).format) == ("MPO", "JPEG")


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp", ".tif", ".avif"])
def test_animations_and_multipage_files_are_rejected(tmp_path, suffix):
    create_image("RGB").save(tmp_path / f"in{suffix}", save_all=True, append_images=[create_image("RGB").rotate(90)])
    with pytest.raises(InputError, match="2 frames or pages"):
        load_image(tmp_path / f"in{suffix}")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif", ".heic", ".bmp"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.6])
def test_truncated_file_error_includes_the_path(tmp_path, suffix, fraction):
    create_image("RGB").save(source := tmp_path / f"in{suffix}")
    source.write_bytes(source.read_bytes()[: int(fraction * source.stat().st_size)])
    with pytest.raises(InputError, match=source.name):
        load_image(source)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif", ".heic", ".bmp", ".gif"])
def test_truncated_file_error_states_the_cause(tmp_path, suffix):
    create_image("RGB").save(source := tmp_path / f"in{suffix}")
    source.write_bytes(source.read_bytes()[: int(0.8 * source.stat().st_size)])
    with pytest.raises(InputError, match=r"(?i)truncated") as error_info:
        load_image(source)
    assert (error_info.value.args[0].code, error_info.value.args[0].parameters["path"]) == ("cannot_read", str(source))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_ycbcr_tiff_is_read_upright(tmp_path, orientation):
    create_image("YCbCr").save(source := tmp_path / "in.tif", compression="tiff_lzw", tiffinfo={274: orientation})
    assert np.array_equal(load_image(source).pixels, Image.open(source).convert("RGB"))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_premultiplied_tiff_keeps_every_sample(tmp_path, dtype):
    straight = create_uint16_pixels(4) if dtype == np.uint16 else np.array(create_image("RGBA"))
    stored = straight.copy()
    stored[..., :3] = np.rint(straight[..., :3] * (straight[..., 3:] / np.iinfo(dtype).max))
    tifffile.imwrite(source := tmp_path / "in.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    output = write_modified_copy(source)
    assert Image.open(output).tag_v2[338] == (1,)
    assert np.array_equal(imagecodecs.tiff_decode(output.read_bytes())[~HOLE], stored[~HOLE])
    visible = ~HOLE & (straight[..., 3] > np.iinfo(dtype).max // 4)
    assert np.abs(imagecodecs.imread(write_modified_copy(source, ".png")).astype(int) - straight)[visible].max() <= 2


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
def test_10_bit_premultiplied_alpha_keeps_brightness(tmp_path, suffix):
    straight, source = np.full((96, 128, 4), (52_000, 40_000, 20_000, 32_768), np.uint16), tmp_path / f"in{suffix}"
    if suffix == ".heic":
        stored = straight // np.array([2, 2, 2, 1], np.uint16)
        pillow_heif.encode("RGBa;16", (128, 96), stored.tobytes(), source, quality=95)
    else:
        imagecodecs.imwrite(tmp_path / "in.png", straight)
        run_tool("avifenc", "--premultiply", "--depth", 10, "--speed", 10, tmp_path / "in.png", source)
    assert compute_mean_error(Image.open(write_modified_copy(source)).convert("RGBA"), straight / 257) < 2


@pytest.mark.parametrize("pixels", [np.array(create_image("RGBA")), create_uint16_pixels(4)], ids=["8", "16"])
def test_unspecified_extra_sample_is_not_alpha(tmp_path, pixels):
    tifffile.imwrite(source := tmp_path / "in.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
    assert np.array_equal(
        imagecodecs.tiff_decode(write_modified_copy(source).read_bytes())[~HOLE], pixels[~HOLE][:, :3]
    )
    assert "extra channels are not kept" in load_image(source).notes[0]


@pytest.mark.parametrize("suffix", [".tif", ".heic", ".avif"])
def test_12_bit_gray_keeps_brightness(tmp_path, suffix):
    gray, source = create_uint16_pixels(1), tmp_path / f"in{suffix}"
    if suffix == ".tif":
        tifffile.imwrite(source, gray >> 4, bitspersample=12)
    elif suffix == ".heic":
        pillow_heif.encode("L;16", (128, 96), gray.tobytes(), source, quality=95, bit_depth=12)
    else:
        source.write_bytes(imagecodecs.avif_encode(gray >> 4, bitspersample=12))
    assert compute_mean_error(Image.open(write_modified_copy(source, ".png")), gray) < 257
    same = Image.open(write_modified_copy(source))
    assert compute_mean_error(np.array(same, float) * (257 if same.mode == "L" else 1), gray) < 2 * 257


@pytest.mark.parametrize("in_subifd", [False, True])
def test_tiff_preview_page_is_skipped(tmp_path, in_subifd):
    with tifffile.TiffWriter(source := tmp_path / "in.tif") as writer:
        writer.write(
            create_test_photo(24, 32), subfiletype=1, subifds=int(in_subifd) or None, extratags=[(271, "s", 0, "Maker")]
        )
        writer.write(create_test_photo())
    result = Image.open(write_modified_copy(source))
    assert (result.n_frames, result.getexif()[271], compute_mean_error(result, create_test_photo())) == (1, "Maker", 0)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("1", {"compression": "group4"}),
        ("1", {"compression": "group3"}),
        ("L", {"compression": "packbits"}),
        ("RGB", {"compression": "jpeg"}),
        ("RGB", {"big_tiff": True}),
        ("YCbCr", {"compression": "jpeg"}),
        ("YCbCr", {"compression": "tiff_lzw"}),
    ],
)
def test_tiff_compressions_decode_as_in_libtiff(tmp_path, mode, options):
    create_image(mode).save(source := tmp_path / "in.tif", **options)
    assert (
        compute_mean_error(Image.open(write_modified_copy(source)).convert("RGB"), Image.open(source).convert("RGB"))
        == 0
    )


@pytest.mark.parametrize("options", [{"planarconfig": "separate"}, {"tile": (32, 48)}, {"photometric": "miniswhite"}])
def test_tiff_layouts_decode_as_in_pillow(tmp_path, options):
    pixels = create_test_photo()[..., 0] if "photometric" in options else create_test_photo()
    stored = np.moveaxis(pixels, 2, 0) if "planarconfig" in options else pixels
    tifffile.imwrite(source := tmp_path / "in.tif", stored, **{"photometric": "rgb", **options})
    assert compute_mean_error(Image.open(write_modified_copy(source)), Image.open(source)) == 0


@pytest.mark.parametrize("transform", [[], ["--irot", 1], ["--imir", 0], ["--imir", 1], ["--irot", 3, "--imir", 1]])
def test_avif_is_cropped_before_rotation(tmp_path, transform):
    Image.fromarray(create_test_photo()).save(tmp_path / "in.png")
    run_tool("avifenc", "-l", "-s", 10, "--crop", "10,20,64,48", *transform, tmp_path / "in.png", tmp_path / "in.avif")
    flags = dict(zip(transform[::2], transform[1::2]))
    expected = np.rot90(create_test_photo()[20:68, 10:74], flags.get("--irot", 0))
    expected = np.flip(expected, flags["--imir"]) if "--imir" in flags else expected
    assert np.array_equal(load_image(tmp_path / "in.avif").pixels, expected)
    outside = ~create_test_hole(*expected.shape[:2])
    assert np.array_equal(load_displayed(write_modified_copy(tmp_path / "in.avif"))[outside], expected[outside])


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif", ".gif", ".avif", ".heic"])
def test_color_key_stays_transparent(tmp_path, mode, suffix):
    pixels = np.array(create_image(mode)) | 1
    pixels[60:, 80:] = 0
    Image.fromarray(pixels).save(source := tmp_path / "in.png", transparency=0 if mode == "L" else (0, 0, 0))
    result = Image.open(write_modified_copy(source, suffix))
    assert np.array_equal(np.array(result.convert("RGBA"))[..., 3] > 127, np.atleast_3d(pixels).any(2))
    assert suffix != ".png" or result.mode == mode


def test_multi_image_heic_loads_the_primary_image(tmp_path):
    others = [create_image("RGB"), Image.new("RGB", (64, 64))]
    Image.new("RGB", (80, 64)).save(
        source := tmp_path / "in.heic", save_all=True, append_images=others, primary_index=1, quality=95
    )
    assert "3 images" in load_image(source).notes[0]
    result = Image.open(write_modified_copy(source))
    assert result.n_frames == 1
    assert compute_mean_error(result, create_test_photo()) < 4


@pytest.mark.parametrize("quality", [0, 101, 0.9, "high"])
def test_invalid_quality_is_rejected(tmp_path, quality):
    with pytest.raises(InputError, match="from 1 to 100"):
        load_image(create_test_photo()).save(tmp_path / "out.jpg", quality=quality)
