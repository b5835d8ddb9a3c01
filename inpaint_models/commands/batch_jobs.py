"""Plans the output files of `inpaint run`, and refuses any that would replace an input."""

import hashlib
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from ..errors import InputError
from ..image_io.formats import get_format
from ..image_io.listing import ImagePair, Listing, list_directory, pair_masks
from ..utils.paths import FileId, get_file_id, resolve_output_path

# An output directory inside an input directory may hold originals. There, only files in the manifest are replaced.
MANIFEST_NAME = ".inpaint-outputs"


@dataclass(frozen=True)
class OutputFile:
    path: Path
    is_in_input_directory: bool = False

    def exists(self) -> bool:
        return os.path.exists(os.path.realpath(self.path))

    def get_manifest_entry(self) -> str:
        with open(os.path.realpath(self.path), "rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(os.fsencode(self.path.name))
        return digest.hexdigest()

    def record_in_manifest(self) -> None:
        if self.is_in_input_directory:
            with open(_get_manifest_path(self.path), "a", encoding="ascii") as manifest:
                manifest.write(f"{self.get_manifest_entry()}\n")


@dataclass(frozen=True)
class Job:
    image: Path
    mask: Path | None
    result: OutputFile | None  # None in a mask-only run
    saved_mask: OutputFile | None

    @property
    def outputs(self) -> list[OutputFile]:
        """The mask is first, so that an interrupted job has no result."""
        return [file for file in (self.saved_mask, self.result) if file]


def plan_jobs(
    image: Path,
    mask: Path | None,
    protect: Path | None,
    output: str | None,
    save_mask: str | Literal[True] | None,
    overwrite: bool,
) -> tuple[list[Job], list[str]]:
    """Return the jobs for these flags of `inpaint run`, and an error message for each input that cannot be used.

    Raises `InputError` if an output would replace an input or another output.
    """
    inputs = [image, mask] if mask else [image]
    outputs = [resolve_output_path(path) for path in (output, save_mask) if isinstance(path, str)]
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    if protect and not protect.is_file():
        raise InputError(f"--protect is auto, none or a mask file, and {protect} is not a file")
    for path in outputs if image.is_dir() else ():
        if path.is_file():
            raise InputError(f"{path} is a file, but the output for a directory must be a directory")
        if get_file_id(path) in map(get_file_id, inputs):
            raise InputError(f"the output directory {path} must not be the directory of --image or --mask")

    images = list_directory(image, outputs + inputs) if image.is_dir() else Listing(image.parent, [image])
    if protect and image.is_dir():
        images.images = [path for path in images.images if not path.samefile(protect)]
    if mask and mask.is_dir():
        masks = list_directory(mask, [*outputs, images.root])
        pairs, errors = pair_masks(images, masks)
    else:
        masks, errors = Listing(Path(), inputs[1:]), []
        paths = [path for path in images.images if path is image or not (mask and path.samefile(mask))]
        pairs = [ImagePair(path, mask, path.relative_to(images.root)) for path in paths]
        if not pairs:
            raise InputError("\n".join([f"found no image in {image}", *images.errors[:5]]))

    input_directory_ids = images.directory_ids | masks.directory_ids

    @cache
    def is_input_directory(directory: Path) -> bool:
        spellings = directory.absolute(), Path(os.path.realpath(directory))
        return any(get_file_id(path) in input_directory_ids for each in spellings for path in (each, *each.parents))

    jobs = []
    for pair, output_paths in zip(pairs, _get_output_paths(image, pairs, output, save_mask)):
        result, saved_mask = (OutputFile(p, is_input_directory(p.parent)) if p else None for p in output_paths)
        jobs.append(Job(pair.image, pair.mask, result, saved_mask))
    _check_collisions(jobs, images.images + masks.images + ([protect] if protect else []))
    if overwrite:
        _check_manifests(jobs)
    return jobs, list(dict.fromkeys(images.errors + (masks.errors if image.is_dir() else []) + errors))


def _is_file_output(output: str, image: Path, pair_count: int) -> bool:
    path = resolve_output_path(output)
    is_file = image.is_file() and bool(path.suffix) and not (output.endswith(("/", os.sep)) or path.is_dir())
    if is_file and pair_count > 1:
        raise InputError(f"{image} has {pair_count} masks, so {output} must be a directory")
    return is_file


def _get_output_paths(
    image: Path, pairs: list[ImagePair], output: str | None, save_mask: str | Literal[True] | None
) -> list[tuple[Path | None, Path | None]]:
    """Return the paths of the result and the saved mask of each pair."""
    directory, names = None if output is None else resolve_output_path(output), [pair.name for pair in pairs]
    if output is not None and _is_file_output(output, image, len(pairs)):
        get_format(path := resolve_output_path(output))
        directory, names = path.parent, [Path(path.name)]
    mask_path = resolve_output_path(save_mask) if isinstance(save_mask, str) else directory if save_mask else None
    if isinstance(save_mask, str) and _is_file_output(save_mask, image, len(pairs)):
        if Path(save_mask).suffix.lower() != ".png":
            raise InputError(f"--save-mask writes PNG, so {save_mask} must end in .png")
        return [(directory and directory / names[0], mask_path)]
    return [
        (directory and directory / name, mask_path and mask_path / name.with_name(f"{name.stem}_mask.png"))
        for name in names
    ]


def _check_collisions(jobs: list[Job], inputs: list[Path]) -> None:
    inputs_by_id, jobs_by_output_id = {get_file_id(path): path for path in inputs}, dict[FileId, Job]()
    for job in jobs:
        for output in job.outputs:
            file_id = get_file_id(output.path)
            if file_id in inputs_by_id:
                raise InputError(f"{output.path} would replace the input {inputs_by_id[file_id]}; use another output")
            if other := jobs_by_output_id.get(file_id):
                sources = "the result and its mask" if other is job else f"outputs for {other.image} and {job.image}"
                raise InputError(f"{sources} would both be written to {output.path}")
            jobs_by_output_id[file_id] = job


def _get_manifest_path(output_path: Path) -> Path:
    return Path(os.path.realpath(output_path.parent), MANIFEST_NAME)


def _check_manifests(jobs: list[Job]) -> None:
    @cache
    def read_manifest(path: Path) -> set[str]:
        return set(path.read_text("ascii", "replace").split()) if path.exists() else set()

    for output in (output for job in jobs for output in job.outputs):
        if not (output.is_in_input_directory and os.path.isfile(os.path.realpath(output.path))):
            continue
        if output.get_manifest_entry() not in read_manifest(_get_manifest_path(output.path)):
            raise InputError(
                f"{output.path} is inside an input directory and is not an unmodified output of an earlier run, so "
                "it may be an original. Use another output directory, or delete the file"
            )
