"""The parts of a pipeline, and how they are loaded, saved and moved together.

The saved layout is that of diffusers' `DiffusionPipeline`, which is not the base class because importing it would
add seconds to the start-up of every command.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import torch

from ..errors import InputError
from ..faces import FaceDetector
from ..hub import layout, released
from ..hub.cards import ModelInfo, get_restrictions
from ..hub.download import resolve_directory
from ..hub.mixin import HubMixin
from ..models import InpaintModel, MAEPrior
from ..models.migration import FORMAT_VERSION, migrate_config
from ..selection.subject_detector import SubjectDetector
from ..utils.device import lock_device, resolve_device
from .generator import Generator
from .steps import ALL_STEPS

_CONFIG_NAMES = "expect_faces", "disabled_steps"


class PipelineComponents(HubMixin):
    """A scene model, and optionally a face model, in any order: each is known by the `subject` in its config.

    Args:
        prior: By default the one that a generator's config names. It is loaded by the first fill that needs it.
        face_detector: By default the released one, if there is a face model.
        subject_detector: For `protect="auto"`. By default the released one, unless the generators are free of
            non-commercial terms, which it has.
        expect_faces: Add a note when a pipeline with a face model fills a hole with its scene model.
        disabled_steps: Names of solvers and refiners to skip.
    """

    def __init__(
        self,
        *generators: InpaintModel,
        prior: MAEPrior | None = None,
        face_detector: FaceDetector | None = None,
        subject_detector: SubjectDetector | None = None,
        expect_faces: bool = True,
        disabled_steps: Iterable[str] = (),
    ) -> None:
        subjects = [model.config["subject"] for model in generators]
        if sorted(subjects) not in (["scenes"], ["faces", "scenes"]):
            raise InputError(f"a pipeline has one scene model and at most one face model, not models for {subjects}")
        if len(sources := {model.config["prior"] for model in generators if model.config.get("prior")}) > 1:
            raise InputError(f"the generators of a pipeline must share one prior, not {sorted(sources)}")
        self.expect_faces, self.disabled_steps = expect_faces, sorted(disabled_steps)
        if unknown := set(self.disabled_steps) - ALL_STEPS:
            raise InputError(f"disabled_steps may contain {', '.join(sorted(ALL_STEPS))}; not {min(unknown)!r}")
        models = {subject: model.eval() for subject, model in zip(subjects, generators)}
        self.scene_model, self.face_model = models["scenes"], models.get("faces")
        self.prior = prior or next(filter(None, map(MAEPrior.for_model, generators)), None)
        self.face_detector = (face_detector or FaceDetector()) if self.face_model else None
        is_restricted = self.face_model or get_restrictions(self.scene_model.config)
        self.subject_detector = subject_detector or (SubjectDetector() if is_restricted else None)
        self._move_generators(generators[0].device, None)

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = released.DEFAULT,
        *,
        device: str | torch.device | None = None,
        **kwargs: Any,
    ) -> Self:
        """Open a released name, a directory or a Hub id, on `device` or else the first of CUDA, MPS and CPU that works.

        It holds a pipeline or one generator. A face model alone is paired with the default scene model.
        `scene_model`, `face_model` and the constructor's keywords replace what is saved. Other options, such as
        `revision` and `dtype`, are those of diffusers' `from_pretrained`.
        """
        device, name = resolve_device(device), os.fspath(model)
        overrides = {key: kwargs.pop(key) for key in (*_CONFIG_NAMES, "prior", *layout.DETECTORS) if key in kwargs}
        models = {key: kwargs.pop(key) for key in layout.GENERATORS if key in kwargs}
        index: dict[str, Any] | None = released.PIPELINES.get(name)
        if index is None:
            directory, kwargs = resolve_directory(name, **kwargs)
            index = layout.read_index(directory)
        if index is None:
            generator = InpaintModel.from_pretrained(directory, **kwargs)
            models.setdefault("face_model" if generator.config["subject"] == "faces" else "scene_model", generator)
            index, kwargs = {"components": {"scene_model": released.DEFAULT}}, {"dtype": generator.dtype}
        sources = migrate_config(index)["components"]
        for key in sources.keys() & layout.GENERATORS - models.keys():
            models[key] = InpaintModel.from_pretrained(sources[key], **kwargs)
        options = {key: index[key] for key in _CONFIG_NAMES if key in index}
        for key, detector_class in zip(layout.DETECTORS, (FaceDetector, SubjectDetector), strict=True):
            if key in sources:
                options[key] = detector_class(sources[key])
        return cls(*filter(None, models.values()), **options | overrides).to(device)

    @property
    def generators(self) -> dict[str, InpaintModel]:
        return {name: model for name in layout.GENERATORS if (model := getattr(self, name))}

    @property
    def device(self) -> torch.device:
        return self.scene_model.device

    @property
    def dtype(self) -> torch.dtype:
        return self.scene_model.dtype

    def get_generator(self, model: InpaintModel) -> Generator:
        """Return `model` with the pipeline's prior, if it takes one."""
        return Generator(model, self.prior if model.config.get("prior") else None)

    def to(self, device: str | torch.device | torch.dtype | None = None, dtype: torch.dtype | None = None) -> Self:
        """Move the generators, the prior, DETR and SAM to a device, a floating-point type, or both."""
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise InputError(f"dtype is a floating-point type of torch, not {dtype!r}")
        device = self.device if device is None else resolve_device(device)
        self._move_generators(device, dtype)
        if self.prior:
            self.prior.to(device, dtype)
        if self.subject_detector:
            self.subject_detector.device = device
        return self

    def _move_generators(self, device: torch.device, dtype: torch.dtype | None) -> None:
        with lock_device(self.device), lock_device(device):
            for model in self.generators.values():
                torch.nn.Module.to(model, device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def get_model_infos(self) -> list[ModelInfo]:
        return [info for model in self.generators.values() for info in model.get_model_infos()]

    def write_files(self, directory: Path, **options: Any) -> None:
        index: dict[str, Any] = {"_class_name": type(self).__name__, "_format_version": FORMAT_VERSION}
        for name in (*layout.GENERATORS, *layout.DETECTORS):
            component = getattr(self, name)
            index[name] = ["inpaint_models", type(component).__name__] if component else [None, None]
            if component:
                component.write_files(directory / name, **options)
        index |= {name: getattr(self, name) for name in _CONFIG_NAMES}
        (directory / layout.INDEX_NAME).write_text(json.dumps(index, indent=2) + "\n", "utf-8")
