"""No command replaces an original, and an interrupted `inpaint run` can be completed."""

import os
from pathlib import Path

import numpy as np
import pytest
from command_helpers import list_files, read_files, run_with_mask, write_image
from helpers import create_test_hole, load_displayed, run_inpaint, save_mask, start_python, wait_for_exit
from PIL import Image

from inpaint_models.utils.atomic_write import write_atomically


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(Path("photos/a.png"))
    save_mask(create_test_hole(), "masks/a.png")


def run_on_image(output, *flags):
    return run_with_mask("photos/a.png", "masks/a.png", output, *flags)


@pytest.fixture
def assert_refused(tmp_path, capsys):
    def check_refusal(arguments, message):
        original_files, original_entries = read_files(tmp_path), sorted(os.listdir())
        assert run_inpaint(*arguments.split()) == 1
        assert message in capsys.readouterr().err
        assert (read_files(tmp_path), sorted(os.listdir())) == (original_files, original_entries)

    return check_refusal


@pytest.mark.parametrize(
    "flags",
    [
        "--image photos/a.png --mask masks --output masks",
        "--image photos/a.png --mask masks --output photos",
        "--image photos/a.png --mask masks/a.png --output photos/a.png",
        "--image photos/a.png --mask masks/a.png --output masks/../masks/a.png",
        "--image photos/a.png --mask masks/a.png --output missing/../photos/a.png",
        "--image photos/a.png --mask masks/a.png --output photos/missing/..",
        "--image photos/a.png --mask masks/a.png --output dangling",
        "--image photos/a.png --mask masks/a.png --output symbolic.png",
        "--image photos/a.png --mask masks/a.png --output hard.png",
        "--image symbolic.png --mask masks/a.png --output photos/a.png",
        "--image photos/a.png --mask masks/a.png --output b.png --save-mask missing/../photos/a.png",
        "--image photos/a.png --mask masks/a.png --output b.png --save-mask missing/../masks/a.png",
        "--image photos/raw --mask masks/a.png --output photos",
        "--image photos/raw --mask masks/a.png --output links",
    ],
)
def test_output_never_replaces_an_input(assert_refused, flags):
    for name in ("photos/raw/b.png", "photos/raw/raw/b.png"):
        write_image(Path(name))
    os.symlink("photos/a.png", "symbolic.png")
    os.symlink("missing/../photos", "dangling")
    os.link("photos/a.png", "hard.png")
    os.mkdir("links")
    os.symlink("../missing/../photos/raw", "links/raw")
    assert_refused(f"run {flags}", "would replace the input")
    assert_refused(f"run {flags} --overwrite", "would replace the input")


def test_existing_output_is_found_through_a_missing_directory(assert_refused):
    write_image(Path("b.png"))
    assert_refused("run --image photos/a.png --mask masks/a.png --output missing/../b.png", "b.png exists")


def test_results_with_one_name_are_refused(assert_refused):
    write_image(Path("photos/a_mask1.png"))
    for name in ("photos/a_mask2.png", "photos/a_mask1_mask.png"):
        save_mask(create_test_hole(), name)
    assert_refused("run --image photos --mask photos --output out --overwrite", "would both be written")


@pytest.mark.parametrize(
    ("original", "flags"),
    [
        ("photos/trip/a.png", "--output photos/trip"),
        ("photos/trip/a.png", "--output missing/../photos/trip"),
        ("photos/.hidden/a.png", "--output photos/.hidden"),
        ("external/a.png", "--output external"),
        ("external/a.png", "--output photos/link"),
        ("masks/old/a.png", "--output masks/old"),
        ("photos/trip/a_mask.png", "--output out --save-mask photos/trip"),
    ],
)
def test_original_in_an_output_directory_inside_an_input_directory_is_kept(assert_refused, original, flags):
    write_image(Path(original), 48)
    Path("external").mkdir(exist_ok=True)
    os.symlink("../external", "photos/link")
    assert_refused(f"run --image photos --mask masks {flags} --overwrite", "may be an original")


@pytest.mark.parametrize("mask", ["photos", "photos/a_mask.png"])
def test_rerun_inside_the_input_directory_replaces_only_its_own_outputs(assert_refused, mask):
    save_mask(create_test_hole(), "photos/a_mask.png")
    arguments = f"run --image photos --mask {mask} --output photos/out --save-mask"
    for flags, expected_area in (("--grow 0", "same"), ("--grow 3", "same"), ("--grow 3 --overwrite", "larger")):
        assert run_inpaint(*arguments.split(), *flags.split()) == 0
        assert list_files(Path("photos/out"), "*.png") == ["a.png", "a_mask.png"]
        assert np.array_equal(load_displayed("photos/out/a_mask.png") > 0, create_test_hole()) == (
            expected_area == "same"
        )
    write_image(Path("photos/out/a.png"), 48)
    assert_refused(f"{arguments} --overwrite", "may be an original")


@pytest.fixture
def case_insensitive_output(monkeypatch):
    """Make the names of files in a directory called `out` case-insensitive."""

    def fold_case(path):
        is_output = not isinstance(path, int) and Path(os.fsdecode(path)).parent.name == "out"
        return Path(path).with_name(Path(path).name.lower()) if is_output else path

    stat, replace = os.stat, os.replace
    monkeypatch.setattr(os, "stat", lambda path, **options: stat(fold_case(path), **options))
    monkeypatch.setattr(os, "replace", lambda source, target: replace(source, fold_case(target)))


@pytest.mark.usefixtures("case_insensitive_output")
def test_outputs_that_differ_only_in_case_do_not_replace_each_other(capsys):
    write_image(Path("photos/A.jpg"), 48)
    assert run_with_mask("photos", "masks/a.png", "out", "--save-mask", "--overwrite") == 1
    assert "case-insensitive" in capsys.readouterr().err
    assert load_displayed("out/a_mask.png").shape == (48, 64)  # that of A.jpg, which is first


def test_symbolic_link_is_replaced_with_a_note_and_its_target_is_kept(capsys):
    Path("target.png").write_bytes(b"original")
    os.symlink("target.png", "link.png")
    assert run_on_image("link.png", "--overwrite") == 0
    assert "symbolic link link.png is replaced" in capsys.readouterr().err
    assert (Image.open("link.png").size, Path("target.png").read_bytes()) == ((128, 96), b"original")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_overwrite_keeps_the_permissions(mode):
    (output := Path("o.png")).touch()
    output.chmod(mode)
    assert run_on_image(output, "--overwrite") == 0
    assert (Image.open(output).size, output.stat().st_mode & 0o777) == ((128, 96), mode)


def test_failed_write_keeps_the_old_file_and_leaves_no_temporary(monkeypatch, capsys):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    Path("o.png").write_bytes(b"old")
    assert run_on_image("o.png", "--overwrite") == 1
    assert "No space left" in capsys.readouterr().err
    assert (sorted(os.listdir()), Path("o.png").read_bytes()) == (["masks", "o.png", "photos"], b"old")


@pytest.mark.parametrize("missing_name", ["a.png", "a_mask.png"])
def test_rerun_completes_an_interrupted_job_only_with_the_same_flags(assert_refused, missing_name):
    arguments = "run --image photos --mask masks --output out --save-mask"
    assert run_inpaint(*arguments.split()) == 0
    expected = read_files(Path("out"))
    Path("out", missing_name).unlink()
    assert_refused(f"{arguments} --grow 9", "has other contents")
    assert run_inpaint(*arguments.split()) == 0
    assert read_files(Path("out")) == expected


KILLED_WRITER_PROGRAM = """
import os, pathlib, sys
from inpaint_models.utils.atomic_write import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as temporary_path:
    temporary_path.write_text("incomplete")
    os._exit(9)
"""


def test_rerun_removes_only_the_temporaries_of_killed_writers(tmp_path):
    (unrelated := Path("out/.partial-download")).mkdir(parents=True)
    os.utime(unrelated, (0, 0))
    with write_atomically(Path("out/running.txt")) as temporary_path:
        temporary_path.write_text("complete")
        wait_for_exit(start_python("-c", KILLED_WRITER_PROGRAM, tmp_path / "out/a.png"), 9)
        assert len(os.listdir("out")) == 3
        assert run_on_image("out") == 0
    assert sorted(os.listdir("out")) == [unrelated.name, "a.png", "running.txt"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--output scores --save-cases missing/../photos", "exists"),
        ("--output missing/../photos", "sheet.png exists"),
        ("--output photos --overwrite", "could be replaced"),
        ("--output scores --save-cases photos --overwrite", "could be replaced"),
        ("--output scores --save-cases . --overwrite", "could be replaced"),
        ("--output scores --save-cases masks --masks masks --overwrite", "could be replaced"),
        ("--output scores --save-cases masks --outputs masks --overwrite", "could be replaced"),
    ],
)
def test_evaluate_never_replaces_an_input(assert_refused, flags, message):
    write_image(Path("photos/sheet.png"))
    assert_refused(f"evaluate --data photos --no-fid {flags}", message)


def test_export_finds_an_existing_output_and_never_replaces_a_model_file(assert_refused, capsys):
    Path("old.onnx").write_bytes(b"old")
    assert_refused("export --output missing/../old.onnx", "old.onnx exists")
    with pytest.raises(SystemExit):
        run_inpaint(
            "export", "--model", "model", "--output", "model/diffusion_pytorch_model.safetensors", "--overwrite"
        )
    assert "could replace a file of the model" in capsys.readouterr().err
