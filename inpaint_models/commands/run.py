"""`inpaint run`: edits image files. Decoding, editing and encoding overlap in separate threads."""

import io
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..image_io import load_image, read_mask, save_image
from ..image_io.encode import resolve_output_format
from ..utils.atomic_write import remove_stale_temporaries
from ..utils.paths import FileId, get_file_id
from ..utils.prefetch import prefetch_map
from .batch_jobs import Job, plan_jobs
from .templates import format_for_command


@dataclass
class _Task:
    """The state of a job. `image` and `mask` are the inputs before the edit stage, and the outputs after it."""

    job: Job
    image: Any = None
    mask: Any = None
    notes: list[str] = field(default_factory=list)
    is_mask_empty: bool = False
    error: Exception | None = None


Stage = Callable[[_Task], None]


def edit_files(
    image: Path,
    mask: Path | None,
    protect: Path | Literal["auto"] | None,
    output: str | None,
    save_mask: str | Literal[True] | None,
    model: str,
    device: str | None,
    strip_metadata: bool,
    quality: int | None,
    overwrite: bool,
    **request_fields: Any,
) -> int:
    """Return the exit status. `request_fields` are `extend` and fields of `EditRequest`."""
    flags = request_fields | {"mask": mask, "output": output, "save_mask": save_mask}
    _check_flags(flags)
    protect_path = protect if isinstance(protect, Path) else None
    jobs, errors = plan_jobs(image, mask, protect_path, output, save_mask, overwrite)
    request_fields["protect"] = read_mask(protect_path) if protect_path else protect
    pending_jobs = [job for job in jobs if overwrite or not all(file.exists() for file in job.outputs)]
    if image.is_file() and not pending_jobs:
        raise InputError(f"{jobs[0].outputs[-1].path} exists; use --overwrite to replace it")
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    for directory in {file.path.parent for job in jobs for file in job.outputs}:
        remove_stale_temporaries(directory)

    def edit_tasks(tasks: Iterator[_Task]) -> Iterator[_Task]:
        for task in tasks:
            if task.error:  # reported without waiting for the models to load
                yield task
                continue
            stage = _create_edit_stage(None if output is None else model, device, **request_fields)
            # Much of a fill is single-threaded, so two run at once. The selection networks already use every core.
            uses_networks = any(request_fields[name] for name in ("objects", "people", "text", "shadow"))
            yield from _run_stage(stage, itertools.chain([task], tasks), 0 if uses_networks else 2)

    tasks = _run_stage(_create_read_stage(), map(_Task, pending_jobs), 1)
    write_stage = _create_write_stage(overwrite, strip_metadata=strip_metadata, quality=quality)
    tasks = _run_stage(write_stage, edit_tasks(tasks), 1)

    written_count, unchanged_count, failed_count = 0, 0, len(errors)
    for task in tqdm(tasks, total=len(pending_jobs), unit="image", disable=len(pending_jobs) < 2):
        prefix = f"{task.job.image}: "
        for note in task.notes:
            tqdm.write(prefix + format_for_command(note, flags), sys.stderr)
        if task.error:
            tqdm.write(f"error: {prefix}{format_for_command(task.error, flags).removeprefix(prefix)}", sys.stderr)
            failed_count += 1
        else:
            written_count += 1
            unchanged_count += task.is_mask_empty

    if image.is_dir() or len(jobs) > 1:
        skipped_count = len(jobs) - len(pending_jobs)
        summary = f"Wrote {written_count} to {save_mask if output is None else output}"
        summary += (
            f", {unchanged_count} of them {'empty' if output is None else 'unchanged'}" if unchanged_count else ""
        )
        summary += f", {failed_count} failed" if failed_count else ""
        summary += f", skipped {skipped_count} whose output exists (see --overwrite)" if skipped_count else ""
        print(f"{summary}.")
    elif written_count:
        print(f"Wrote {jobs[0].outputs[-1].path}")
    return 1 if failed_count else 0


def _check_flags(flags: dict[str, Any]) -> None:
    has_object = any(flags[name] for name in ("mask", "objects", "people")) or (flags["boxes"] and not flags["text"])
    if not (has_object or flags["text"] or flags["extend"]):
        raise InputError("specify --mask, --object, --object-box, --people, --text, --box or --extend")
    if flags.get("invert_mask") and not flags["mask"]:
        raise InputError("--invert-mask needs --mask")
    if flags["shadow"] and not has_object:
        raise InputError("--shadow needs --mask, --object, --object-box or --people, or --box without --text")
    if flags["output"] is None and not isinstance(flags["save_mask"], str):
        raise InputError("specify --output, or --save-mask PATH to write only the mask")
    if flags["output"] is None and flags["extend"]:
        raise InputError("--extend needs --output")


def _run_stage(stage: Stage, tasks: Iterator[_Task], thread_count: int) -> Iterator[_Task]:
    """Apply `stage` to each task that has not failed. An exception fails only its own task."""

    def run_task(task: _Task) -> _Task:
        try:
            if task.error is None:
                stage(task)
        except Exception as error:  # each library has its own exception types, also for lack of memory
            error.__cause__ = error.__context__ = None  # with the traceback, these keep the pixels in memory
            task.image, task.mask, task.error = None, None, error.with_traceback(None)
        return task

    return prefetch_map(run_task, tasks, thread_count) if thread_count else map(run_task, tasks)


def _create_read_stage() -> Stage:
    read_cached_mask = lru_cache(maxsize=1)(read_mask)  # one mask often serves a whole directory

    def read_inputs(task: _Task) -> None:
        task.image, task.mask = load_image(task.job.image), task.job.mask and read_cached_mask(task.job.mask)

    return read_inputs


def _create_edit_stage(
    model: str | None, device: str | None, objects: list[dict[str, Any]], extend: str | list[str] | None, **fields: Any
) -> Stage:
    """Import and load the models, which takes seconds. An error here would affect every image, so it ends the run.

    Without `model`, the stage only selects the mask.
    """
    from ..editing import EditRequest, ObjectPrompt, edit_image, get_output_size, select_mask
    from ..pipeline import InpaintPipeline
    from ..pipeline.outpaint import parse_aspect
    from ..pipeline.protection import read_protection
    from ..selection.subjects import load_networks
    from ..utils.device import resolve_device
    from ..utils.image_ops import dilate_mask

    fields["aspect" if isinstance(extend, str) else "margins"] = extend
    request = EditRequest(objects=[ObjectPrompt(**prompt) for prompt in objects], **fields)
    if request.aspect is not None:
        parse_aspect(request.aspect)
    pipeline = None if model is None else InpaintPipeline.from_pretrained(model, device=device)
    selection_device = resolve_device(device)
    if request.needs_segmentation:
        load_networks(selection_device)

    def edit_task(task: _Task) -> None:
        task_request = replace(request, mask=task.mask)
        if pipeline and task.job.result:
            width, height = get_output_size(task.image, request)
            placeholder = np.broadcast_to(task.image.pixels[:1, :1], (height, width, task.image.pixels.shape[2]))
            resolve_output_format(task.image.replace(pixels=placeholder), task.job.result.path)  # checks the size limit
            result = edit_image(pipeline, task.image, task_request)
            task.image, task.mask, task.notes = result.photo, result.mask, result.notes
        else:  # automatic dilation is left to the run that fills this mask
            mask, task.notes = select_mask(task.image, task_request, selection_device)
            mask = dilate_mask(mask, 0 if request.grow == "auto" else request.grow)
            if (protection := read_protection(request.protect, task.image)) and protection.kept is not None:
                mask = mask & ~protection.kept
            task.image, task.mask = None, mask
        task.is_mask_empty = not task.mask.any()

    return edit_task


def _create_write_stage(overwrite: bool, **save_options: Any) -> Stage:
    # Names that differ only in case can be one file, which shows only after the first of them is written.
    written_ids = set[FileId]()

    def save_output(task: _Task, path: Path, target: Path | io.BytesIO) -> Sequence[str]:
        if task.job.result and path == task.job.result.path:
            return save_image(task.image, target, path.suffix[1:], **save_options)
        return save_image(load_image(task.mask * np.uint8(255)), target, "png")

    def write_outputs(task: _Task) -> None:
        new_files = []
        for file in task.job.outputs:
            if overwrite or not file.exists():
                new_files.append(file)
            else:  # an interrupted job is completed only if it reproduces the output that it has
                save_output(task, file.path, buffer := io.BytesIO())
                if buffer.getbuffer() != Path(os.path.realpath(file.path)).read_bytes():
                    raise InputError(f"{file.path} exists and has other contents; use --overwrite to replace it")
        for file in new_files:
            if get_file_id(file.path) in written_ids:
                raise InputError(f"{file.path} is also another output of this run, on a case-insensitive file system")
            if file.path.is_symlink():
                task.notes.append(f"The symbolic link {file.path} is replaced. The file that it points to is kept.")
            task.notes += save_output(task, file.path, file.path)
            file.record_in_manifest()
            written_ids.add(get_file_id(file.path))
        task.image = task.mask = None

    return write_outputs
