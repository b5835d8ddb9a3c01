"""Size limits, damaged files and process-wide state."""

import io
import struct
import sys
import types
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import start_python, wait_for_exit
from image_files import create_exif, create_image, encode_image
from PIL import Image

from inpaint_models import InputError
from inpaint_models.image_io import load_image, read_mask
from inpaint_models.image_io.margins import Margins, pad_image


def create_png_header(width, height):
    """Return a 1×1 PNG whose header specifies `width` × `height`."""
    data = bytearray(encode_image(Image.new("L", (1, 1))).getvalue())
    struct.pack_into(">II", data, 16, width, height)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return io.BytesIO(data)


@pytest.mark.parametrize("side", [14_200, 25_000, 90_000])
def test_pixel_limit_is_checked_on_the_header(side):
    with pytest.raises(InputError, match=f"{side * side:,} pixels.*200 megapixels"):
        load_image(create_png_header(side, side))


@pytest.mark.parametrize("size", [(100_001, 1), (2_000_000, 1), (1, 32_000_000)])
@pytest.mark.parametrize("read", [load_image, read_mask])
def test_side_limit_is_checked_on_the_header(read, size):
    with pytest.raises(InputError, match="100,000 pixels a side"):
        read(create_png_header(*size))


def test_side_limit_applies_to_arrays():
    with pytest.raises(InputError, match="100,000 pixels a side"):
        load_image(np.zeros((1, 100_001), np.uint8))


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF"])
def test_error_states_max_pixels(format_name):
    with pytest.raises(InputError, match=r"12,288 pixels is more than the limit of 10,000 \(0.01 megapixels"):
        load_image(encode_image(create_image("RGB"), format_name), 10_000)


def test_error_states_max_pixels_above_pillows_limit():
    data = bytearray(encode_image(create_image("L"), "JPEG").getvalue())
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60_000, 60_000)
    with pytest.raises(InputError, match=r"3,600,000,000 pixels.*\(64 megapixels"):
        load_image(io.BytesIO(data), 64_000_000)


@pytest.mark.parametrize(
    ("suffix", "limit"), [(".jpg", 65_500), (".webp", 16_383), (".gif", 65_535), (".avif", 32_768), (".heic", 32_768)]
)
def test_format_is_written_up_to_its_side_limit(tmp_path, suffix, limit):
    load_image(np.zeros((limit, 32, 3), np.uint8)).save(output := tmp_path / f"out{suffix}")
    assert np.array(Image.open(output)).shape[:2] == (limit, 32)
    with pytest.raises(InputError, match=f"32×{limit + 1}.*at most {limit:,} pixels a side"):
        load_image(np.zeros((limit + 1, 32, 3), np.uint8)).save(output)


@pytest.mark.parametrize(
    ("format_name", "palette", "other"), [("PNG", b"PLTE", b"plTe"), ("TIFF", b"@\1\3\0", b"@\xf1\3\0")]
)
def test_missing_palette_error_states_the_cause(format_name, palette, other):
    with pytest.raises(InputError, match="palette is missing"):
        load_image(io.BytesIO(encode_image(create_image("P"), format_name).getvalue().replace(palette, other, 1)))


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF"])
def test_corrupted_file_raises_input_error_or_can_be_saved(tmp_path, format_name):
    intact = encode_image(
        create_image("RGB").resize((32, 24)), format_name, exif=create_exif(6), xmp=b"<a/>"
    ).getvalue()
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(40):
        data = bytearray(intact)
        data[random.integers(min(len(data), 1200))] = random.integers(256)
        try:
            image = load_image(io.BytesIO(data), 100_000)
        except InputError:
            outcomes.add("rejected")
            continue
        image.save(output := tmp_path / f"out.{format_name}", quality=50 if format_name in ("AVIF", "HEIF") else None)
        assert sorted(Image.open(output).size) == sorted(image.pixels.shape[:2])
        outcomes.add("saved")
    assert "saved" in outcomes


def test_image_loads_while_torch_is_partially_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", types.ModuleType("torch"))
    assert load_image(np.zeros((4, 6, 3), np.uint8)).pixels.shape == (4, 6, 3)


def test_importing_and_saving_change_no_process_wide_setting(tmp_path):
    create_image("RGB").save(source := tmp_path / "in.jpg")
    script = f"""
import jpeglib
from PIL import Image
jpeglib.version.set("9e")
get_state = lambda: (Image.MAX_IMAGE_PIXELS, "HEIF" in Image.OPEN, jpeglib.version.get(), jpeglib.version._get_lib())
before = get_state()
from inpaint_models.image_io import load_image
for name in ("out.jpg", "out.heic"):
    load_image({str(source)!r}).save({str(tmp_path)!r} + "/" + name)
assert get_state() == before, (before, get_state())
"""
    wait_for_exit(start_python("-c", script))


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("mode", ["P", "RGB", "YCbCr"])
def test_only_max_pixels_limits_the_size_in_any_thread(monkeypatch, mode):
    format_names = {"P": ["PNG", "GIF", "BMP", "TIFF"], "RGB": ["JPEG", "WEBP", "AVIF", "HEIF"], "YCbCr": ["TIFF"]}[
        mode
    ]
    files = [encode_image(create_image(mode), format_name) for format_name in format_names]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)

    def convert_file(file):
        image = pad_image(load_image(file), Margins(16))
        image.save(io.BytesIO())
        return image.size

    with ThreadPoolExecutor() as executor:
        assert set(executor.map(convert_file, files)) == {(144, 96)}
    assert Image.MAX_IMAGE_PIXELS == 1000
