"""A detector of partly hidden faces. Inference runs its ONNX graph, so only training and export need timm.

MobileNetV2 (Sandler et al. 2018) without its last stage, and a dense head as in CenterNet (Zhou et al. 2019).
A pose is the square of an aligned CelebA-HQ portrait: the x and y of its center, its side, and its clockwise
rotation in radians.
"""

import re
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn

from .ops import full_precision, normalize

STRIDE = 16
VIEW_SIZE = 128  # pixels of a training image
PORTRAIT_SIDES = 44, 150  # the range of sides in training, in pixels; a face is half as wide
REFINEMENT_SIDE = 104  # the model is most accurate on a centered, upright portrait of this side
INNER_FACE_BOX = (-0.19, 0.19), (-0.11, 0.33)  # brows to chin: the x and y ranges, in portrait coordinates


class FaceLocator(ModelMixin, ConfigMixin):
    config_name = "config.json"  # type: ignore[assignment]

    @register_to_config
    def __init__(self, width: int = 96) -> None:
        import timm

        super().__init__()
        backbone: Any = timm.create_model("mobilenetv2_100", in_chans=4)
        self.fine = nn.Sequential(backbone.conv_stem, backbone.bn1, *chain(*backbone.blocks[:5]))
        self.coarse = backbone.blocks[5]
        self.head = nn.Sequential()
        for inputs, size in ((96 + 160, 1), (width, 3), (width, 3)):
            conv = nn.Conv2d(inputs, width, size, padding=size // 2, bias=False)
            self.head.extend([conv, nn.BatchNorm2d(width), nn.ReLU6(inplace=True)])
        self.out = nn.Conv2d(width, 5, 1)

    def _fix_state_dict_keys_on_load(self, state_dict: dict[str, Tensor]) -> None:
        """Rename the backbone's tensors in a version 1 file, which numbered the same layers in the same order."""
        if "coarse.0.0.weight" not in state_dict:
            return
        for name in ("fine", "coarse"):
            old_keys = [key for key in state_dict if key.startswith(name)]
            old_keys.sort(key=lambda key: [int(index) for index in re.findall(r"\d+", key)])
            tensors = {key: state_dict.pop(key) for key in old_keys}
            new_keys = getattr(self, name).state_dict(prefix=f"{name}.")
            layers = dict(
                zip(*(dict.fromkeys(key.rpartition(".")[0] for key in keys) for keys in (old_keys, new_keys)))
            )
            for key, tensor in tensors.items():
                layer, _, attribute = key.rpartition(".")
                state_dict[f"{layers[layer]}.{attribute}"] = tensor

    def forward(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return for each 16-pixel cell the logit of a face centered near it (N,cells) and its pose (N,cells,4).

        `image` is N,3,H,W in [0, 1], with sides that are multiples of 32. `mask` is 1 wherever it is unknown.
        """
        stacked = torch.cat([normalize(image) * (1 - mask), mask], 1)
        fine = self.fine(stacked.contiguous(memory_format=torch.channels_last))
        features = self.head(torch.cat([fine, F.interpolate(self.coarse(fine), scale_factor=2)], 1))
        with full_precision(features):
            out = self.out(features.float()).flatten(2).transpose(1, 2)
        centers = get_cell_centers(fine.shape[2], fine.shape[3], image.device) + 2 * STRIDE * out[..., 1:3]
        return out[..., 0], torch.cat([centers, REFINEMENT_SIDE * (out[..., 3:4] / 2).exp(), out[..., 4:] / 2], -1)


def get_cell_centers(rows: int, columns: int, device: torch.device) -> Tensor:
    """Return the x and y of each cell's center, in row-major order."""
    x, y = ((torch.arange(count, device=device) + 0.5) * STRIDE for count in (columns, rows))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)
