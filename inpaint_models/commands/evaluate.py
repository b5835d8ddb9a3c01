"""`inpaint evaluate`: checks that no output replaces an input, and runs the evaluation."""

from pathlib import Path
from typing import Any

from ..errors import InputError
from ..evaluation.run import evaluate
from ..image_io.listing import list_directory
from ..utils.paths import get_file_id


def _list_images(source: str | Path | None) -> list[Path]:
    """Return the image files of a file or a directory, and none for a Hub id or a list of mask kinds."""
    return list_directory(Path(source)).images if source else []


def run_evaluation(overwrite: bool, **flags: Any) -> None:
    output, save_cases = flags["output"], flags["save_cases"]
    for path in (output / "scores.json", output / "scores.md", output / "sheet.png", save_cases):
        if path and path.exists() and not overwrite:
            raise InputError(f"{path} exists; use --overwrite to replace it")

    inputs = _list_images(flags["data"]) + _list_images(flags["masks"])
    inputs += [path for path in _list_images(flags["outputs"]) if path.stem.endswith(flags["suffix"])]
    inputs_by_id = {get_file_id(path): path for path in inputs}
    # Beside scores.json, sheet.png is that of an earlier evaluation.
    replaceable_paths = _list_images(save_cases) + ([] if (output / "scores.json").exists() else [output / "sheet.png"])
    for path in replaceable_paths:
        if input_path := inputs_by_id.get(get_file_id(path)):
            raise InputError(f"the input {input_path} could be replaced; use another --output or --save-cases")
    evaluate(**flags)
