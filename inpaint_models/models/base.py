"""What every generator shares: the calling convention, strict loading, and saving with a card."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin
from diffusers.models.modeling_utils import ModelMixin
from diffusers.utils.outputs import BaseOutput
from safetensors import SafetensorError
from torch import Tensor

from ..errors import InputError
from ..hub import layout
from ..hub.cards import ModelInfo, Paper
from ..hub.download import resolve_directory
from ..hub.mixin import HubMixin
from .loading import MODEL_LOAD_LOCK, register_fork_hook
from .migration import FORMAT_VERSION, migrate_config
from .ops import composite

MODEL_CLASSES: dict[str, type["InpaintModel"]] = {}  # every subclass that has been defined, by name


@dataclass
class InpaintOutput(BaseOutput):
    """`sample` is the composited result. `stages` has each stage's raw image at its own resolution, in order.

    `uncertainty`, from a model that predicts it, is the expected absolute error at each pixel: N,2,H,W,
    first of the image and then of its low frequencies.
    """

    sample: Tensor
    stages: dict[str, Tensor]
    uncertainty: Tensor | None = None


class InpaintModel(HubMixin, ModelMixin, ConfigMixin):  # type: ignore[misc]
    """A generator. `InpaintModel.from_pretrained` opens any subclass that has been imported.

    Every config has `sample_size`, the image side that the model works best on; `subject`, which is "faces" for a
    model of aligned portraits and otherwise "scenes"; and `trust`, which is what the pipeline takes from the output.
    With "structure" it guides PatchMatch, and with "detail" it is kept. The default is "structure" if `compact`.
    """

    config_name = "config.json"  # type: ignore[assignment]
    paper: ClassVar[Paper] = Paper("Custom", "")
    size_multiple = 16  # sides are padded to a multiple of this, and to at least twice it

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        MODEL_CLASSES[cls.__name__] = cls

    def __init__(self, subject: str = "scenes", trust: str | None = None) -> None:
        super().__init__()
        register_fork_hook()
        trust = trust or ("structure" if self.config.get("compact") else "detail")
        if subject not in ("scenes", "faces"):
            raise InputError(f"subject is 'scenes' or 'faces', not {subject!r}")
        if trust not in ("structure", "detail"):
            raise InputError(f"trust is 'structure' or 'detail', not {trust!r}")
        self.register_to_config(_format_version=FORMAT_VERSION, subject=subject, trust=trust)

    # diffusers traverses every module for these two, which takes as long as filling a small hole.
    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def predict(self, image: Tensor, mask: Tensor, depth: int | None, conditioning: Tensor | None) -> InpaintOutput:
        """Run the first `depth` stages on a padded `image` whose hole is zero. `sample` is the last stage."""
        raise NotImplementedError

    def forward(
        self, image: Tensor, mask: Tensor, depth: int | None = None, conditioning: Tensor | None = None
    ) -> InpaintOutput:
        """Fill `image` (N,3,H,W in [0, 1]) where `mask` (N,1,H,W) is 1, at any H and W.

        `depth` stops after that many stages, as progressive training does. `conditioning` (N,C,H,W) is the output of
        the prior or a landmark map, for a model that takes one.
        """
        if image.ndim != 4 or image.shape[1] != 3 or not image.is_floating_point():
            raise InputError(f"image must be floats of shape N,3,H,W, not {image.dtype} {tuple(image.shape)}")
        count, _, height, width = image.shape
        if mask.shape != (count, 1, height, width):
            raise InputError(f"mask must have shape {(count, 1, height, width)}, not {tuple(mask.shape)}")
        masked_image, hole = self.pad_inputs(image, mask)
        padded_size = hole.shape[2:]
        conditioning = None if conditioning is None else _pad_to(conditioning.to(self.dtype), *padded_size)
        output = self.predict(masked_image, hole, depth, conditioning)

        sample = output.sample if depth is None else F.interpolate(output.sample, padded_size, mode="bilinear")
        if (uncertainty := output.uncertainty) is not None:
            uncertainty = F.interpolate(uncertainty, padded_size, mode="bilinear")[:, :, :height, :width]
        stages = {}
        for name, stage in output.stages.items():
            scale = padded_size[0] // stage.shape[2]
            stages[name] = stage[:, :, : (height + scale - 1) // scale, : (width + scale - 1) // scale]
        return InpaintOutput(composite(sample[:, :, :height, :width].clamp(0, 1), image, mask), stages, uncertainty)

    def pad_inputs(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return `image` with its hole zeroed, and the binary `mask`, both padded to `size_multiple`."""
        hole, multiple = mask > 0.5, self.size_multiple
        stacked = torch.cat([image.masked_fill(hole, 0), hole.to(image.dtype)], 1).to(self.dtype)
        # The sides are symbolic during export.
        size = (torch.sym_max(2, (side + multiple - 1) // multiple) * multiple for side in image.shape[2:])
        stacked = _pad_to(stacked, *size).contiguous(memory_format=torch.channels_last)
        return stacked[:, :3], stacked[:, 3:]

    @classmethod
    def from_config(cls, config: Any = None, return_unused_kwargs: bool = False, **kwargs: Any) -> Any:
        """Construct the class that `config` names, which must be `cls` or a subclass, from any format version."""
        config = migrate_config({"_class_name": cls.__name__, **config})
        classes = {name: each for name, each in MODEL_CLASSES.items() if issubclass(each, cls)}
        model_class = cls if config["_class_name"] == cls.__name__ else classes.get(config["_class_name"])
        if model_class is None:
            raise InputError(f"it holds a {config['_class_name']}, not a {' or '.join(classes)}")
        return super(InpaintModel, model_class).from_config(config, return_unused_kwargs, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Self:  # type: ignore[override]
        """Open a released name, a directory or a Hub id, in eval mode. Options are those of diffusers.

        From a saved pipeline it opens the face model if there is one, and otherwise the scene model.
        """
        name = os.fspath(pretrained_model_name_or_path)
        directory, kwargs = resolve_directory(name, **kwargs)
        if index := layout.read_index(directory):
            directory = index["components"].get("face_model") or index["components"]["scene_model"]
        # `low_cpu_mem_usage` would make `meta` tensors of the modules that other threads construct meanwhile.
        options = {"low_cpu_mem_usage": "device_map" in kwargs, **kwargs, "use_safetensors": True}
        try:
            with MODEL_LOAD_LOCK:
                loaded: Any = super().from_pretrained(directory, **options | {"output_loading_info": True})
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise InputError(f"cannot load the model {name} (only safetensors are read): {error}") from error
        model, loading_info = loaded
        for problem in ("missing", "unexpected", "mismatched"):
            if keys := loading_info[f"{problem}_keys"]:
                raise InputError(f"cannot load the model {name}: {len(keys)} {problem} tensors, such as {min(keys)}")
        # diffusers would write `_name_or_path`, a private path, into every later save.
        model._internal_dict = type(model.config)({k: v for k, v in model.config.items() if k != "_name_or_path"})
        if model.config.get("prior") == layout.BUNDLED_PRIOR:
            model.register_to_config(prior=str(directory.resolve() / layout.PRIOR_DIRECTORY))
        return model

    def write_files(self, directory: Path, **options: Any) -> None:
        if layout.read_index(directory):
            raise InputError(f"{directory} holds a pipeline, so a single model cannot be saved in it")
        try:
            ModelMixin.save_pretrained(self, directory, **options)
        except SafetensorError as error:  # such as a full disk
            raise OSError(f"cannot write the weights: {error}") from error

    def save_config(self, save_directory: Any, push_to_hub: bool = False, **kwargs: Any) -> None:
        """Write config.json. A prior from a local directory is copied beside it, and its path is not written."""
        (info,) = self.get_model_infos()
        target = Path(save_directory, layout.PRIOR_DIRECTORY)
        if info.local_prior and target.resolve() != Path(info.local_prior).resolve():
            target.mkdir(exist_ok=True)
            for name in layout.TRANSFORMER_FILES:
                shutil.copyfile(Path(info.local_prior, name), target / name)
        Path(save_directory, self.config_name).write_text(json.dumps(info.config, indent=2) + "\n", "utf-8")

    def get_model_infos(self) -> list[ModelInfo]:
        text, prior = self.to_json_string(), self.config.get("prior")
        local_prior = prior if prior and layout.is_local_path(prior) else None
        if local_prior:  # the training records hold it too
            text = text.replace(json.dumps(local_prior), json.dumps(layout.BUNDLED_PRIOR))
        return [ModelInfo(self.paper, json.loads(text), local_prior)]


def _pad_to(x: Tensor, height: Any, width: Any) -> Tensor:
    return F.pad(x, (0, width - x.shape[3], 0, height - x.shape[2]), mode="replicate")
