"""The default quality of WebP, AVIF and HEIC, measured with Pillow's decoders."""

import numpy as np
import pillow_heif
import pytest
from helpers import create_test_hole, create_test_photo, load_displayed
from image_files import create_exif, create_image, read_avif_info, write_modified_copy
from PIL import Image

from inpaint_models.image_io import load_image
from inpaint_models.image_io.margins import Margins, pad_image

SUFFIXES = [".webp", ".avif", ".heic"]


def compute_psnr(expected, actual):
    return 10 * np.log10(255**2 / max(np.mean((expected.astype(float) - actual) ** 2), 1e-10))


def compute_psnr_outside_hole(source, output):
    before, after = load_displayed(source), load_displayed(output)
    outside = ~create_test_hole(*before.shape[:2])
    return compute_psnr(before[outside], after[outside])


@pytest.mark.parametrize(
    ("mode", "quality", "orientation"), [("RGB", 40, 1), ("RGB", 90, 6), ("RGBA", 70, 1), ("L", 60, 3)]
)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_second_generation_has_45_db_outside_the_hole(tmp_path, suffix, mode, quality, orientation):
    create_image(mode).save(source := tmp_path / f"in{suffix}", quality=quality, exif=create_exif(orientation))
    assert compute_psnr_outside_hole(source, write_modified_copy(source)) >= 45


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_color_noise_that_no_subsampled_encoding_reproduces_has_45_db(tmp_path, suffix):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)).save(
        source := tmp_path / "in.jpg", quality=100, subsampling=0
    )
    assert compute_psnr_outside_hole(source, write_modified_copy(source, suffix)) >= 45


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_large_flat_margin_does_not_hide_the_error_of_the_original(tmp_path, suffix):
    create_image("RGB").save(source := tmp_path / f"in{suffix}", quality=90)
    pad_image(load_image(source), Margins(right=640)).save(output := tmp_path / f"out{suffix}")
    assert compute_psnr(load_displayed(source), load_displayed(output)[:, :128]) >= 45


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_ordinary_photo_is_much_smaller_than_lossless(tmp_path, suffix):
    Image.fromarray(create_test_photo()).resize((512, 384), Image.Resampling.BICUBIC).save(
        source := tmp_path / f"in{suffix}", quality=60
    )
    size = write_modified_copy(source).stat().st_size
    assert size < 0.5 * write_modified_copy(source, ".png").stat().st_size


@pytest.mark.parametrize("subsampling", ["4:2:0", "4:2:2", "4:4:4"])
def test_subsampling_is_kept_if_it_meets_the_limit(tmp_path, subsampling):
    for name in ("in.avif", "in.heic"):
        create_image("RGB").resize((512, 384), Image.Resampling.BICUBIC).save(tmp_path / name, subsampling=subsampling)
    digits = subsampling.replace(":", "")
    assert read_avif_info(write_modified_copy(tmp_path / "in.avif"))["Format"] == f"YUV{digits}"
    assert Image.open(write_modified_copy(tmp_path / "in.heic")).info["chroma"] == int(digits)


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
def test_lossless_gray_stays_lossless(tmp_path, suffix):
    create_image("L").save(
        source := tmp_path / f"in{suffix}",
        quality=100 if suffix == ".avif" else -1,
        subsampling="4:0:0" if suffix == ".avif" else None,
    )
    assert np.array_equal(
        load_displayed(write_modified_copy(source))[~create_test_hole()], load_displayed(source)[~create_test_hole()]
    )


def test_ten_bits_have_45_db(tmp_path):
    pillow_heif.encode(
        "RGB;16",
        (128, 96),
        (create_test_photo() * np.uint16(257)).tobytes(),
        source := tmp_path / "in.heic",
        quality=50,
    )
    before, after = (
        np.array(pillow_heif.open_heif(path, convert_hdr_to_8bit=False)) / 257
        for path in (source, write_modified_copy(source))
    )
    assert compute_psnr(before[~create_test_hole()], after[~create_test_hole()]) >= 45


@pytest.mark.parametrize("suffix", [".jpg", *SUFFIXES])
def test_explicit_quality_overrides_the_default(tmp_path, suffix):
    create_image("RGB").save(source := tmp_path / f"in{suffix}", quality=90)
    low, medium, default = (write_modified_copy(source, quality=quality).stat().st_size for quality in (20, 50, None))
    assert low < 0.8 * medium < 0.64 * default
