"""The pipelines that users can choose by name: the released ones, and those that the operator added."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from ..errors import InputError
from ..hub import released
from ..messages import Message
from ..models import MAEPrior
from ..pipeline import InpaintPipeline
from . import zero_gpu
from .downloads import ModelDownload
from .zero_gpu_pipeline import ZeroGpuPipeline


def _get_display_name(source: str) -> str:
    """Return a name that does not reveal the server's path. A training run's output is named "model" or "best"."""
    path = Path(source).resolve()
    if not path.is_dir():
        return source
    return f"{path.parent.name}/{path.name}" if path.name in ("model", "best") else path.name


class ModelRegistry:
    """The released pipelines share their generators and detectors, and all with the same prior share it."""

    def __init__(self, extra_sources: Sequence[str], device: torch.device) -> None:
        load = partial((ZeroGpuPipeline if zero_gpu.IS_ENABLED else InpaintPipeline).from_pretrained, device=device)
        self.descriptions = {released.AUTO: released.AUTO_PURPOSE, **released.PURPOSES}
        self.pipelines = {name: load(name) for name in released.PURPOSES if name != released.FACES}
        subject_detector = self.pipelines[released.DEFAULT].subject_detector
        default_model, best_model = (self.pipelines[name].scene_model for name in (released.DEFAULT, released.BEST))
        self.pipelines[released.FACES] = faces = load(released.FACES, scene_model=default_model)
        load_auto = partial(load, released.AUTO, face_model=faces.face_model, face_detector=faces.face_detector)
        self.pipelines[released.AUTO] = load_auto(scene_model=best_model)
        self._offline_auto = load_auto(scene_model=default_model)
        for pipeline in (*self.pipelines.values(), self._offline_auto):
            pipeline.subject_detector = pipeline.subject_detector and subject_detector  # its terms are non-commercial
        for source in extra_sources:
            name = _get_display_name(source)
            while name in self.pipelines:
                name += "+"
            self.pipelines[name] = load(source)
            subject = "faces" if self.pipelines[name].face_model else "scenes"
            self.descriptions[name] = f"Added by this app's operator, for {subject}."

        priors: dict[tuple[str, str | None], MAEPrior] = {}
        self.prior_downloads: dict[MAEPrior, ModelDownload] = {}
        for name, pipeline in self.pipelines.items():
            if prior := pipeline.prior:
                pipeline.prior = prior = priors.setdefault(key := (prior.source, prior.revision), prior)
                self.prior_downloads.setdefault(prior, ModelDownload(f"the prior of {name}", *key, prior.load))
            if pipeline.subject_detector:
                pipeline.subject_detector.segments_instances = False  # or a fill would download SAM and DETR
            pipeline.warm_up()

    def get_pipeline(self, name: str) -> tuple[InpaintPipeline, list[str]]:
        """Return the pipeline, and a note if it is a substitute for `auto`, whose prior is not ready."""
        if (pipeline := self.pipelines.get(name)) is None:
            raise InputError(f"model is one of {', '.join(self.descriptions)}")
        if pipeline.prior is None or (download := self.prior_downloads[pipeline.prior]).is_ready:
            return pipeline, []
        reason = download.get_status_message()
        if name != released.AUTO:
            raise InputError(f"{reason}. Meanwhile, use {released.AUTO} or {released.DEFAULT}")
        note = Message(
            "model_substituted", "{model} was used, because {reason}.", model=released.DEFAULT, reason=reason
        )
        return self._offline_auto, [note]
