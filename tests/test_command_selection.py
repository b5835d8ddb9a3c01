"""The flags of `inpaint run` that select, and mask-only runs. The networks run on one image, which is encoded once."""

import os

import numpy as np
import pytest
import skimage.data
from command_helpers import list_files, read_files, run_with_mask, write_image
from helpers import create_test_hole, create_test_photo, load_displayed, run_inpaint, save_mask
from PIL import Image

from inpaint_models import select_object

ASTRONAUT = skimage.data.astronaut()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "photos/a.png")


def run_command(flags):
    return run_inpaint("run", *flags.split())


def test_exclude_applies_only_to_the_preceding_object():
    Image.fromarray(ASTRONAUT).save("astronaut.png")
    flags = "--object 150,300 --exclude 225,120 --object-box 69%,0,470,290 --exclude 60,380"
    assert run_command(f"--image astronaut.png {flags} --save-mask m.png") == 0
    mask = load_displayed("m.png") > 0
    person = select_object(ASTRONAUT, [(150, 300)], [(225, 120)])
    assert np.array_equal(mask, person | select_object(ASTRONAUT, box=("69%", 0, 470, 290)))
    assert [mask[y, x] for x, y in ((150, 300), (225, 120), (410, 180), (60, 380))] == [True, False, True, True]


@pytest.mark.parametrize(
    ("pixels", "message"),
    [(ASTRONAUT, "No people were found besides the main subjects"), (skimage.data.coffee(), "No people were found.")],
)
def test_image_without_background_people_is_reported_and_unchanged(capsys, pixels, message):
    Image.fromarray(pixels).save("b.png")
    assert run_command("--image b.png --people --output out.png") == 0
    assert f"b.png: {message}" in capsys.readouterr().err
    assert np.array_equal(load_displayed("out.png"), pixels)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--exclude 5,5 --object 9,9", "must follow the --object or --object-box"),
        ("--object-box 1,2", "is not L,T,R,B"),
        ("--extend 10,10", "is not L,T,R,B"),
        ("--extend 10,-5,0,0", "is not L,T,R,B"),
        ("--extend 0,0%,0,0", "no margin greater than 0"),
    ],
)
def test_malformed_flag_is_a_usage_error(capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        run_command(f"--image photos/a.png --output out.png {flags}")
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--object 5,5 --exclude 500,5 --output out.png", "the point 500,5 is outside the photo"),
        ("--object-box 500,0,600,9 --output out.png", "the box 500,0,600,9 is outside the photo"),
        ("--text --box 0,0,9,9 --shadow --output out.png", "--shadow needs"),
        ("--extend 1.5,0,0,0 --output out.png", "non-negative integer or a percentage"),
        ("--text", "specify --output, or --save-mask PATH"),
        ("--text --save-mask", "specify --output, or --save-mask PATH"),
        ("--extend 2:1 --save-mask m.png", "--extend needs --output"),
        ("--text --save-mask m.jpg", "must end in .png"),
    ],
)
def test_invalid_request_writes_nothing(tmp_path, capsys, flags, message):
    assert run_command(f"--image photos/a.png {flags}") == 1
    assert message in capsys.readouterr().err
    assert list_files(tmp_path) == ["photos/a.png"]


def test_margins_are_pixels_or_percentages_of_each_image(tmp_path):
    write_image(tmp_path / "photos/b.png", 48)
    assert run_command("--image photos --extend 25%,0,7,12.5% --output out --save-mask") == 0
    for name, pad_width in (("a", ((0, 12), (32, 7))), ("b", ((0, 6), (16, 7)))):
        original = load_displayed(f"photos/{name}.png")
        margins = np.pad(np.zeros(original.shape[:2], bool), pad_width, constant_values=True)
        assert np.array_equal(load_displayed(f"out/{name}_mask.png") > 0, margins)
        assert np.array_equal(load_displayed(f"out/{name}.png")[~margins], original.reshape(-1, 3))


def test_mask_only_run_loads_no_generator_and_its_masks_reproduce_the_direct_result(tmp_path, monkeypatch, capsys):
    write_image(tmp_path / "photos/trip/b.jpg", 48)
    with monkeypatch.context() as patch:
        patch.setattr("inpaint_models.pipeline.InpaintPipeline.from_pretrained", None)
        assert run_command("--image photos --box 25%,25%,50%,50% --save-mask masks") == 0
    assert capsys.readouterr().out == "Wrote 2 to masks.\n"
    assert list_files(tmp_path) == ["masks/a_mask.png", "masks/trip/b_mask.png", "photos/a.png", "photos/trip/b.jpg"]
    assert run_with_mask("photos", "masks", "from_masks") == 0
    assert run_command("--image photos --box 25%,25%,50%,50% --output direct") == 0
    assert read_files(tmp_path / "from_masks") == read_files(tmp_path / "direct")


def test_mask_only_run_applies_grow_and_needs_overwrite(pipe, capsys):
    save_mask(create_test_hole(), "painted.png")
    flags = "--image photos/a.png --mask painted.png --save-mask m.png"
    assert run_command(flags) == 0
    assert run_command(f"{flags} --grow 3") == 1
    assert "m.png exists; use --overwrite" in capsys.readouterr().err
    assert np.array_equal(load_displayed("m.png") > 0, create_test_hole())
    assert run_command(f"{flags} --grow 3 --overwrite") == 0
    assert np.array_equal(load_displayed("m.png") > 0, pipe.fill(create_test_photo(), create_test_hole(), grow=3).mask)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--image photos/a.png --save-mask photos/a.png", "would replace the input"),
        ("--image photos/a.png --save-mask link.png", "would replace the input"),
        ("--image photos/a.png --mask photos/old/a_mask.png --save-mask photos/old", "would replace the input"),
        ("--image photos --save-mask photos", "must not be the directory of --image"),
        ("--image photos --save-mask photos/old", "may be an original"),
    ],
)
def test_mask_only_run_replaces_no_input(tmp_path, capsys, flags, message):
    write_image(tmp_path / "photos/old/a_mask.png")
    os.link("photos/a.png", "link.png")
    original_files = read_files(tmp_path)
    assert run_command(f"{flags} --box 0,0,9,9 --overwrite") == 1
    assert message in capsys.readouterr().err
    assert read_files(tmp_path) == original_files


def create_protect_mask():
    mask = np.zeros((96, 128), bool)
    mask[:, 30:60] = True
    return mask


@pytest.mark.parametrize("protect", ["auto", "none", "keep.png"])
def test_protect_reaches_the_fill_and_the_extension(pipe, monkeypatch, protect):
    save_mask(create_protect_mask(), "keep.png")
    values = []

    def record_protect(method):
        def call_method(*arguments, protect, **options):
            values.append(protect)
            return method(*arguments, protect=protect, **options)

        return call_method

    for name in ("fill", "fill_margins"):
        monkeypatch.setattr(type(pipe), name, record_protect(getattr(type(pipe), name)))
    assert run_command(f"--image photos/a.png --box 9,9,40,40 --extend 8,0,0,0 --protect {protect} --output o.png") == 0
    expected = {"auto": "auto", "none": None, "keep.png": create_protect_mask()}[protect]
    np.testing.assert_equal(values, [expected, expected])


@pytest.mark.parametrize("output_flags", ["--save-mask out", "--output out --save-mask"])
def test_protect_mask_is_left_out_of_the_hole_and_is_not_an_image_of_the_directory(tmp_path, output_flags):
    save_mask(create_protect_mask(), "photos/keep.png")
    save_mask(create_test_hole(), "m.png")
    assert run_command(f"--image photos --mask m.png --grow 0 --protect photos/keep.png {output_flags}") == 0
    assert list_files(tmp_path / "out", "*_mask.png") == ["a_mask.png"]
    assert np.array_equal(load_displayed("out/a_mask.png") > 0, create_test_hole() & ~create_protect_mask())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--protect square.png --output out.png", "protect mask: the mask is 50×50"),
        ("--protect square.png --save-mask out.png", "protect mask: the mask is 50×50"),
        ("--protect missing.png --output out.png", "missing.png is not a file"),
        ("--protect photos --output out.png", "photos is not a file"),
        ("--protect keep.png --output keep.png", "would replace the input"),
        ("--protect keep.png --save-mask keep.png", "would replace the input"),
    ],
)
def test_invalid_protect_changes_nothing(tmp_path, capsys, flags, message):
    save_mask(create_protect_mask(), "keep.png")
    save_mask(create_test_hole(50, 50), "square.png")
    original_files = read_files(tmp_path)
    assert run_command(f"--image photos/a.png --box 0,0,9,9 --overwrite {flags}") == 1
    assert message in capsys.readouterr().err
    assert read_files(tmp_path) == original_files
