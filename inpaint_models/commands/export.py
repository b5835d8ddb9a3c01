"""`inpaint export`: a generator as one ONNX file that takes any batch and size."""

from pathlib import Path

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..hub import cards, released
from ..models import InpaintModel
from ..models.onnx_graph import export_program
from ..models.onnx_runtime import import_onnxruntime
from ..utils.atomic_write import write_atomically


class _SampleOnly(nn.Module):
    def __init__(self, model: InpaintModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        return self.model(image, mask).sample


def export_onnx(model: str, output: Path, overwrite: bool) -> None:
    """Inputs `image` (N,3,H,W in [0, 1]) and `mask` (N,1,H,W; 1 is the hole). Output `result`, composited."""
    import_onnxruntime()  # before onnxscript can
    import onnxscript  # noqa: F401 (fail now, by name, if the extra is missing)

    if output.resolve().exists() and not overwrite:
        raise InputError(f"{output} exists; use --overwrite to replace it")
    if model in released.PIPELINES:
        raise InputError(f"{model} is two models, and one has a prior. Export {released.DEFAULT} or {released.FACES}")
    loaded = InpaintModel.from_pretrained(model)
    if prior := loaded.config.get("prior"):
        raise InputError(
            f"{model} cannot be exported: it corrects the output of {prior}, which is not ours to ship and runs "
            f"only for some masks. Export {released.DEFAULT}, which has no prior."
        )
    axes = {0: "batch", 2: "height", 3: "width"}
    program = export_program(
        _SampleOnly(loaded),
        (torch.rand(2, 3, 200, 328), torch.zeros(2, 1, 200, 328)),
        input_names=["image", "mask"],
        output_names=["result"],
        dynamic_shapes={"image": axes, "mask": dict.fromkeys(axes, torch.export.Dim.DYNAMIC)},
    )
    program.model.metadata_props["model_license"] = cards.format_terms(loaded.get_model_infos())
    with write_atomically(output) as path:
        program.save(path, external_data=False)
    print(f"Wrote {output}")
