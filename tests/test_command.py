"""`inpaint run`. Its protection of existing files is in test_command_outputs.py."""

import os
import shutil
import sys
from pathlib import Path
from pkgutil import resolve_name

import cv2
import numpy as np
import pytest
from command_helpers import list_files, read_files, run_with_mask, write_image
from helpers import (
    ROOT,
    create_test_hole,
    create_test_photo,
    load_displayed,
    run_inpaint,
    save_mask,
    start_python,
    wait_for_exit,
)
from PIL import Image

from inpaint_models.commands.templates import TEMPLATES


@pytest.fixture
def inputs(tmp_path):
    return write_image(tmp_path / "a.png"), save_mask(create_test_hole(), tmp_path / "m.png")


def test_result_matches_the_library_and_needs_overwrite_to_be_replaced(inputs, pipe, tmp_path, capsys):
    output = tmp_path / "new/out.png"
    assert run_with_mask(*inputs, output) == 0
    assert np.array_equal(load_displayed(output), pipe(create_test_photo(), create_test_hole()).images[0])
    assert run_with_mask(*inputs, output, "--grow", 5) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert run_with_mask(*inputs, output, "--grow", 5, "--invert-mask", "--overwrite") == 0
    assert np.array_equal(
        load_displayed(output), pipe(create_test_photo(), create_test_hole(), grow=5, invert_mask=True).images[0]
    )


@pytest.mark.parametrize("suffix", ["", ".v2/"])
def test_output_without_an_extension_or_with_a_trailing_slash_is_a_directory(inputs, tmp_path, suffix):
    assert run_with_mask(*inputs, f"{tmp_path}/out/results{suffix}", "--save-mask", f"{tmp_path}/out/m{suffix}") == 0
    suffix = suffix.rstrip("/")
    assert list_files(tmp_path / "out") == [f"m{suffix}/a_mask.png", f"results{suffix}/a.png"]


def test_directories_are_paired_by_name_and_mirrored(tmp_path, capsys):
    for name in ("a.JPG", "sub dir/été 写真.png", "b.webp", "c.png"):
        write_image(tmp_path / "in" / name)
    for name in ("a.png", "sub dir/e\u0301te\u0301 写真.png", "b_mask.bmp", "c_mask001.png", "c_mask002.png"):
        save_mask(create_test_hole(), tmp_path / "masks" / name)
    (tmp_path / "in/._a.JPG").write_bytes(b"resource fork")
    (tmp_path / "in/notes.txt").write_text("not an image")
    directories = tmp_path / "in", tmp_path / "masks", tmp_path / "out"
    assert run_with_mask(*directories) == 0
    expected = ["a.JPG", "b.webp", "c_mask001.png", "c_mask002.png", "sub dir/été 写真.png"]
    assert list_files(tmp_path / "out") == expected
    assert "5/5" in capsys.readouterr().err

    (tmp_path / "out/a.JPG").write_bytes(b"modified")
    assert run_with_mask(*directories) == 0
    assert "skipped 5" in capsys.readouterr().out
    assert (tmp_path / "out/a.JPG").read_bytes() == b"modified"


def test_invalid_files_are_reported_and_the_others_are_written(tmp_path, capsys):
    for name in "abcde":
        write_image(tmp_path / f"in/{name}.png")
    for name in "abe":
        save_mask(create_test_hole(), tmp_path / f"masks/{name}.png")
    save_mask(create_test_hole(50, 50), tmp_path / "masks/c.png")
    (tmp_path / "in/b.png").write_text("corrupt")
    assert run_with_mask(tmp_path / "in", tmp_path / "masks", tmp_path / "out") == 1
    assert list_files(tmp_path / "out") == ["a.png", "e.png"]
    stderr = capsys.readouterr().err
    for expected in ("b.png: not an image", "c.png: the mask is 50×50", "d.png: no mask was found"):
        assert expected in stderr


def test_links_are_followed_and_unreadable_entries_are_reported(inputs, tmp_path, monkeypatch, capsys):
    for name in ("in/a.png", "in/locked/b.png", "elsewhere/c.png", "in/z.png"):
        write_image(tmp_path / name)
    for link, target in {"linked": "../elsewhere", "up": "..", "loop": "loop", "gone.png": "missing"}.items():
        (tmp_path / "in" / link).symlink_to(target)
    os.mkfifo(tmp_path / "in/pipe.png")
    original_iterdir = Path.iterdir

    def iterdir(path):  # permissions do not apply to root
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return original_iterdir(path)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert run_with_mask(tmp_path / "in", inputs[1], tmp_path / "out") == 1
    assert list_files(tmp_path / "out") == ["a.png", "linked/c.png", "z.png"]
    captured = capsys.readouterr()
    assert "5 failed" in captured.out
    for expected in ("locked: Permission denied", "up: symbolic link", "loop: ", "gone.png: ", "pipe.png: not a reg"):
        assert expected in captured.err


@pytest.mark.parametrize(
    "function_name", ["commands.run.load_image", "pipeline.InpaintPipeline.fill", "commands.run.save_image"]
)
def test_library_error_or_memory_error_fails_one_image(inputs, tmp_path, monkeypatch, capsys, function_name):
    for name in "abc":
        write_image(tmp_path / f"in/{name}.png")
    function = resolve_name(f"inpaint_models.{function_name}")
    errors = [MemoryError(), cv2.error("(-215:Assertion failed)")]

    def fail_twice(*arguments, **options):
        try:
            raise errors.pop(0)
        except IndexError:
            return function(*arguments, **options)

    monkeypatch.setattr(f"inpaint_models.{function_name}", fail_twice)
    assert run_with_mask(tmp_path / "in", inputs[1], tmp_path / "out") == 1
    assert list_files(tmp_path / "out") == ["c.png"]
    stderr = capsys.readouterr().err
    assert stderr.count(".png: not enough memory") == stderr.count(".png: error: (-215:Assertion failed)") == 1
    assert "a.png: " in stderr
    assert "b.png: " in stderr


def test_quality_is_applied_and_encoder_notes_are_printed(inputs, tmp_path, capsys):
    assert run_with_mask(*inputs, tmp_path / "o.jpg", "--quality", 50) == 0
    assert Image.open(tmp_path / "o.jpg").quantization[0][:3] == [16, 11, 10]  # the table of the JPEG standard
    with pytest.raises(SystemExit):
        run_with_mask(*inputs, tmp_path / "p.jpg", "--quality", 101)
    assert "from 1 to 100" in capsys.readouterr().err
    Image.fromarray(create_test_photo()).save(tmp_path / "b.jpg", comment="A comment")
    assert run_with_mask(tmp_path / "b.jpg", inputs[1], tmp_path / "o.bmp") == 0
    assert "b.jpg: BMP cannot store" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png", "m.png", "o.png"], "does not exist"),
        (["a.png", "m.png", "o.xyz"], "extension"),
        (["a.png", "m.png", "a.png/o.png"], "cannot write"),
        (["a.png", "m.png", "o.png", "--model", "nope"], "released model"),
        (["a.png", "m.png", "o.png", "--device", "cuda:99"], "device"),
        (["a.png", "m.png", "o.png", "--portrait"], "--portrait needs a face model, such as --model cf-cgan-faces"),
        ([".", ".", "out"], "found no image with a mask"),
        ([".", "m.png", "."], "must not be"),
    ],
)
def test_invalid_arguments_get_an_error_message(inputs, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert run_with_mask(*arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mask b_mask.png --save-mask --overwrite", "would replace the input"),
        ("--text --save-mask a.png --overwrite", "would replace the input"),
        ("--text --save-mask b.png", "would both be written"),
        ("--box 0,0,9,9 --save-mask", "b_mask.png exists"),
        ("--text --save-mask m.jpg", "must end in .png"),
        ("--text --invert-mask", "needs --mask"),
        ("--extend wide", "width to height"),
        ("--box 500,0,600,10", "outside the photo"),
        ("", "specify --mask"),
    ],
)
def test_invalid_selection_flags_write_nothing(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "a.png")
    save_mask(create_test_hole(), "b_mask.png")
    original_files = read_files(tmp_path)
    assert run_inpaint("run", "--image", "a.png", "--output", "b.png", *flags.split()) == 1
    assert message in capsys.readouterr().err
    assert read_files(tmp_path) == original_files


@pytest.mark.parametrize("flags", ["--object 5", "--object a,b", "--box 1,2,3", "--box 1,2,3,4%%"])
def test_malformed_coordinates_are_a_usage_error(capsys, flags):
    with pytest.raises(SystemExit):
        run_inpaint("run", "--image", "a.png", "--output", "b.png", *flags.split())
    assert "in pixels or as percentages" in capsys.readouterr().err


def test_extended_size_is_checked_against_the_format_before_the_fill(inputs, tmp_path, monkeypatch, capsys):
    for method in ("fill", "fill_margins"):
        monkeypatch.delattr(f"inpaint_models.pipeline.InpaintPipeline.{method}")
    assert run_with_mask(*inputs, tmp_path / "o.jpg", "--extend", "700:1") == 1
    stderr = capsys.readouterr().err
    assert "67200×96" in stderr
    assert "65,500" in stderr


@pytest.mark.parametrize(
    ("flags", "expected_advice"),
    [
        ("--box 0,0,100%,100%", ""),
        ("--box 0,0,9,9 --grow 1000", " It includes --grow 1000."),
        ("--mask white.png", " White pixels of --mask are removed; use --invert-mask for the opposite."),
        ("--mask black.png --invert-mask", " Black pixels of --mask are removed; omit --invert-mask for the opposite."),
        ("--mask m.png --grow 1000", " It includes --grow 1000."),
    ],
)
def test_advice_for_a_full_hole_fits_the_flags(inputs, tmp_path, monkeypatch, capsys, flags, expected_advice):
    monkeypatch.chdir(tmp_path)
    for name in ("white", "black"):
        Image.new("L", (128, 96), name).save(f"{name}.png")
    assert run_inpaint("run", "--image", "a.png", "--output", "o.png", *flags.split()) == 1
    assert capsys.readouterr().err.endswith(f"no pixels to fill it from.{expected_advice}\n")


@pytest.mark.parametrize("code", TEMPLATES)
def test_each_template_has_a_message_in_the_library(code):
    sources = (path for path in (ROOT / "inpaint_models").rglob("*.py") if path.parent.name not in ("commands", "ui"))
    assert any(f'"{code}"' in path.read_text("utf-8") for path in sources)


def test_one_box_applies_to_mixed_sizes_and_orientations(tmp_path):
    (directory := tmp_path / "in/sub").mkdir(parents=True)
    Image.fromarray(create_test_photo(60, 200)).save(directory / "wide.png")
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(create_test_photo(80, 120)).save(directory / "rotated.png", exif=exif)
    flags = "--box", "50%,75%,100%,100%", "--grow", 0, "--save-mask", tmp_path / "masks"
    assert run_inpaint("run", "--image", directory.parent, "--output", tmp_path / "out", *flags) == 0
    for name, (top, left) in (("wide", (45, 100)), ("rotated", (90, 40))):
        changed = (load_displayed(tmp_path / f"out/sub/{name}.png") != load_displayed(directory / f"{name}.png")).any(2)
        expected = np.zeros_like(changed)
        expected[top:, left:] = True
        assert np.array_equal(load_displayed(tmp_path / f"masks/sub/{name}_mask.png"), expected * 255)
        assert not changed[~expected].any()
        assert changed[expected].mean() > 0.9


def test_saved_mask_covers_the_inverted_mask_the_box_and_the_margins(tmp_path):
    source, mask = write_image(tmp_path / "a.png"), save_mask(~create_test_hole(), tmp_path / "m.png")
    flags = "--invert-mask", "--box", "100,80,110,90", "--extend", "1:1", "--grow", 0, "--save-mask"
    assert run_with_mask(source, mask, tmp_path / "b.png", *flags) == 0
    removed = create_test_hole()
    removed[80:90, 100:110] = True
    filled = np.pad(removed, ((16, 16), (0, 0)), constant_values=True)
    assert np.array_equal(load_displayed(tmp_path / "b_mask.png") > 0, filled)
    assert np.array_equal(load_displayed(tmp_path / "b.png")[~filled], create_test_photo()[~removed])


def test_help_imports_no_numpy_and_inference_no_training():
    output = wait_for_exit(start_python("-X", "importtime", "-m", "inpaint_models", "--help"))
    assert "convert-lama" in output
    assert "numpy" not in output
    modules = wait_for_exit(start_python("-c", "import sys, inpaint_models.pipeline; print(*sys.modules)")).split()
    assert not {"datasets", "gradio", "inpaint_models.training", "inpaint_models.evaluation"} & set(modules)


@pytest.mark.parametrize(("protect", "expected_modules"), [("none", []), ("auto", ["onnxruntime"])])
def test_run_with_a_mask_imports_no_selection_network(inputs, tmp_path, protect, expected_modules):
    program = (
        "import sys; from inpaint_models.commands import main; main(sys.argv[1:]);"
        "print(sorted({'transformers.models.sam2', 'rapidocr', 'onnxruntime'} & sys.modules.keys()))"
    )
    flags = "--image", inputs[0], "--mask", inputs[1], "--output", tmp_path / "o.png", "--protect", protect
    lines = wait_for_exit(start_python("-c", program, "run", *flags)).splitlines()
    assert lines[-2:] == [f"Wrote {tmp_path / 'o.png'}", str(expected_modules)]


PEAK_MEMORY_PROGRAM = """
import re, sys
from inpaint_models.commands import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def measure_peak_megabytes(image, mask, output):
    process = start_python("-c", PEAK_MEMORY_PROGRAM, "run", "--image", image, "--mask", mask, "--output", output)
    return int(wait_for_exit(process).split()[-1]) / 1024


@requires_linux
@pytest.mark.parametrize(("size", "limit"), [(10_000, 2800), (14_140, 5600)])
def test_memory_is_bounded_at_100_and_200_megapixels(tmp_path, monkeypatch, size, limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)  # for reading the result; the command is another process
    Image.fromarray(create_test_photo(size, size)).save(tmp_path / "a.jpg")
    mask = np.zeros((1000, 1000), bool)
    mask[300:550, 400:600] = True
    assert measure_peak_megabytes(tmp_path / "a.jpg", save_mask(mask, tmp_path / "m.png"), tmp_path / "o.jpg") < limit
    assert Image.open(tmp_path / "o.jpg").size == (size, size)


@requires_linux
def test_memory_is_bounded_at_extreme_aspect_ratios(tmp_path):
    for index, shape in enumerate([(1, 100_000), (100_000, 8)]):
        mask = np.zeros(shape, bool)
        mask[: shape[0] // 3 + 1, : shape[1] // 3 + 1] = True
        save_mask(mask, tmp_path / f"{index}_mask.png")
        Image.fromarray(create_test_photo(*shape)).save(tmp_path / f"{index}.png")
    assert measure_peak_megabytes(tmp_path, tmp_path, tmp_path / "out") < 2400
    assert list_files(tmp_path / "out", "*.png") == ["0.png", "1.png"]


@requires_linux
def test_memory_is_constant_over_500_images(tmp_path):
    Image.fromarray(create_test_photo(480, 640)).save(tmp_path / "a.jpg")
    mask, peaks = np.zeros((480, 640), bool), []
    mask[100:112, 100:112] = True
    for count in (20, 500):
        (directory := tmp_path / str(count)).mkdir()
        for index in range(count):
            shutil.copy(tmp_path / "a.jpg", directory / f"{index}.jpg")
        peaks.append(measure_peak_megabytes(directory, save_mask(mask, tmp_path / "m.png"), tmp_path / f"out{count}"))
    assert peaks[1] - peaks[0] < 60


def test_wheel_works_offline_outside_the_checkout(inputs, tmp_path):
    ignore = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignore)
    wait_for_exit(start_python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", source))
    shutil.rmtree(source)
    options = {"env": {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1"}, "cwd": tmp_path}
    module_path = wait_for_exit(start_python("-c", "import inpaint_models as m; print(m.__file__)", **options))
    assert module_path.startswith(str(tmp_path / "site"))
    flags = "--image", "a.png", "--mask", "m.png", "--output", "o.png", "--grow", 0
    wait_for_exit(start_python(tmp_path / "site/bin/inpaint", "run", *flags, **options))
    assert np.array_equal(
        load_displayed(tmp_path / "o.png")[~create_test_hole()], create_test_photo()[~create_test_hole()]
    )
