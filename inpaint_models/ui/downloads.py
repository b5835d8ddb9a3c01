"""The pretrained networks that are too large to ship. They are downloaded while the app is already in use."""

import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from huggingface_hub import try_to_load_from_cache
from tqdm import tqdm

from ..errors import InputError
from ..hub.download import download_files
from ..utils.device import lock_device
from .jobs import JobCanceledError, JobTracker

logger = logging.getLogger(__name__)
WEIGHTS_NAME = "model.safetensors"


@dataclass
class ModelDownload:
    title: str  # shown to users
    source: str  # a Hub id or a directory
    revision: str | None
    load: Callable[[], object]  # called once the weights are on disk
    state: Literal["missing", "downloading", "ready"] = "missing"
    progress_bars: list[tqdm] = field(default_factory=list)

    @property
    def percent(self) -> int:
        return max((round(100 * bar.n / bar.total) for bar in self.progress_bars if bar.total), default=0)

    @property
    def is_ready(self) -> bool:
        return self.state == "ready"

    @property
    def is_cached(self) -> bool:
        is_local = os.path.isdir(self.source)
        return is_local or bool(try_to_load_from_cache(self.source, WEIGHTS_NAME, revision=self.revision))

    def get_status_message(self) -> str:
        """Return why the network is not ready."""
        if self.state == "downloading":
            return f"{self.title} is still downloading ({self.percent}%)"
        return f"{self.title} could not be downloaded"


@dataclass
class DownloadManager:
    """Downloads networks, and loads them onto `device`."""

    downloads: list[ModelDownload]
    jobs: JobTracker
    device: torch.device

    def start_missing(self, should_wait: Callable[[ModelDownload], bool] = lambda _: False) -> None:
        """Start each download that is not running or complete: in a background thread, unless `should_wait` for it."""
        for model in self.downloads:
            if model.state == "missing":
                model.state, model.progress_bars = "downloading", []
                if should_wait(model):
                    self._download_and_load(model)
                else:
                    threading.Thread(target=self._download_and_load, args=[model], daemon=True).start()

    def _download_and_load(self, model: ModelDownload) -> None:
        class RecordedProgressBar(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options)
                model.progress_bars.append(self)

        try:
            download_files(model.source, model.revision, [WEIGHTS_NAME], "continue without it", RecordedProgressBar)
            with self.jobs.run_job(), lock_device(self.device):
                model.load()
            model.state = "ready"
        except (InputError, OSError) as error:
            logger.warning(error)
        except JobCanceledError:  # the server is shutting down
            pass
        finally:
            if not model.is_ready:
                model.state = "missing"
