"""`inpaint publish`: stages a model, a pipeline or the Space in a directory, and uploads it."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from ..errors import InputError
from ..hub import cards, layout, released
from ..hub import space as space_files
from ..hub.download import resolve_directory
from ..hub.upload import FREE_HARDWARE, SCORES_NAME, check_repo, parse_hardware, upload
from ..utils.atomic_write import require_empty_directory


def create_released_documents(name: str) -> dict[str, str]:
    """Return the card, with the measured scores, and any license of the released model `name`."""
    from ..models import InpaintModel

    scores = json.loads((released.DIRECTORY / name / SCORES_NAME).read_bytes())
    return cards.create_documents(InpaintModel.from_pretrained(name).get_model_infos(), name, scores)


def stage_model(source: str, repo: str, directory: Path) -> None:
    """Stage only the configs, the weights, a card and a license, whatever else `source` contains."""
    from ..models import InpaintModel
    from ..pipeline import InpaintPipeline

    if source in released.PURPOSES:
        shutil.copytree(released.DIRECTORY / source, directory, dirs_exist_ok=True)
        cards.write_documents(directory, create_released_documents(source))
        return
    is_pipeline = source in released.PIPELINES or layout.read_index(resolve_directory(source)[0])
    model = (
        InpaintPipeline.from_pretrained(source, device="cpu") if is_pipeline else InpaintModel.from_pretrained(source)
    )
    model.stage_files(directory, repo, Path(source) if os.path.isdir(source) else None)


def publish(
    repo: str,
    model: str | None,
    space: bool = False,
    hardware: str | None = None,
    public: bool = False,
    dry_run: bool = False,
    stage: Path | None = None,
) -> None:
    check_repo(repo)
    if hardware and not space:
        raise InputError("--hardware is for --space")
    space_hardware = parse_hardware(hardware) if hardware else None
    if stage:
        require_empty_directory(stage)

    def stage_files(directory: Path) -> None:
        if model is None:
            space_files.stage_space(directory)
        else:
            stage_model(model, repo, directory)
        for file in sorted(path for path in directory.rglob("*") if path.is_file()):
            print(f"{file.stat().st_size:>12,}  {file.relative_to(directory)}")
        if stage:
            shutil.copytree(directory, stage, dirs_exist_ok=True)

    if dry_run:
        with tempfile.TemporaryDirectory() as directory:
            stage_files(Path(directory))
        suffix = f", on {(space_hardware or FREE_HARDWARE).value}" if space else ""
        print(f"Dry run: nothing was uploaded. These would go to {repo}, {'public' if public else 'private'}{suffix}.")
    else:
        patterns = space_files.REPLACED_PATTERNS if space else layout.get_file_patterns()
        url = upload(
            stage_files, repo, replaced_patterns=patterns, space=space, hardware=space_hardware, private=not public
        )
        print(f"Published {url}")
