"""The state that the page's actions and the HTTP API share, and the one function through which they edit."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from ..editing import EditRequest, edit_image, get_output_size
from ..errors import InputError
from ..hub import released
from ..image_io import Photo
from ..image_io.formats import FORMATS
from ..pipeline.output import Result
from ..selection import detr, sam
from ..utils.device import resolve_device
from . import zero_gpu
from .downloads import DownloadManager, ModelDownload
from .file_store import FileStore
from .jobs import JobTracker, add_stop_checks, check_work_limit
from .model_registry import ModelRegistry
from .session import SessionStore
from .zero_gpu_pipeline import enable_offloading

Protect = np.ndarray | Literal["auto"] | None  # the field of `EditRequest`


class Backend:
    def __init__(self, extra_models: Sequence[str], device: str | None, max_pixels: int, files: FileStore) -> None:
        self.max_pixels, self.files, self.sessions, self.jobs = max_pixels, files, SessionStore(), JobTracker()
        requested_device = resolve_device(device)
        self.device = torch.device("cpu") if zero_gpu.IS_ENABLED else requested_device
        self.models = ModelRegistry(extra_models, self.device)
        self.selector_downloads = [
            ModelDownload("the object selector", *released.SAM, lambda: add_stop_checks(sam.load_model(self.device))),
            ModelDownload("the people detector", *released.DETR, lambda: add_stop_checks(detr.load_model(self.device))),
        ]
        downloads = [*self.selector_downloads, *self.models.prior_downloads.values()]
        self.download_manager = DownloadManager(downloads, self.jobs, self.device)
        self.download_manager.start_missing(should_wait=lambda model: zero_gpu.IS_ENABLED or model.is_cached)
        if zero_gpu.IS_ENABLED:
            enable_offloading(self.models.pipelines.values(), requested_device)

    def get_selector_error(self) -> str | None:
        """Return why objects, people and shadows cannot be selected yet, or None if they can."""
        return next((each.get_status_message() for each in self.selector_downloads if not each.is_ready), None)

    def check_selector(self) -> None:
        if reason := self.get_selector_error():
            raise InputError(reason)

    def edit_image(self, model: str, image: Photo, request: EditRequest, **options: Any) -> Result:
        """Run `editing.edit_image` with the pipeline named `model`, within the limits of the current job."""
        pipeline, notes = self.models.get_pipeline(model)
        if pipeline.subject_detector:
            pipeline.subject_detector.segments_instances = not self.get_selector_error()
        side = max(get_output_size(image, request))
        if image.format and side > (max_side := FORMATS[image.format].max_side):  # the result could not be downloaded
            raise InputError(f"the result would be {side:,} pixels long, but {image.format} allows only {max_side:,}")
        with zero_gpu.allow_one_request():
            result = edit_image(
                pipeline, image, request, max_pixels=self.max_pixels, progress_callback=check_work_limit, **options
            )
        result.notes += notes
        return result
