"""ImageNet VGG features, for LPIPS and the perceptual losses."""

import os

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError
from safetensors import SafetensorError, safe_open
from timm.models import vgg
from torch import Tensor, nn

from ..errors import InputError
from ..models.ops import normalize

VGGFeatures = dict[tuple[int, int], Tensor]  # the key of relu3_2 is (3, 2)


def _load_layers(source: str) -> nn.Sequential:
    """Return the convolutional part of the VGG at `source`, with the depth and the widths of its tensors."""
    path = source if os.path.isfile(source) else hf_hub_download(source, "model.safetensors")
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith("features.")]  # noqa: SIM118
        tensors = {name.removeprefix("features."): file.get_tensor(name).float() for name in names}
    conv_indices = sorted({int(name.split(".")[0]) for name in tensors})
    widths = (len(tensors[f"{index}.bias"]) for index in conv_indices)
    config = [item if item == "M" else next(widths) for item in vgg.cfgs[f"vgg{len(conv_indices) + 3}"]]
    with torch.device("meta"):  # the classifier is never allocated
        layers = vgg.VGG(config).features
    layers.load_state_dict(tensors, assign=True)
    return layers


class VGG(nn.Module):
    """The first `conv_count` convolutions, or all, of a frozen VGG. `source` is a Hub id or a safetensors file."""

    def __init__(self, source: str, conv_count: int | None = None, average_pooling: bool = False) -> None:
        super().__init__()
        try:
            layers = _load_layers(source)
        except (OSError, ValueError, KeyError, RuntimeError, HfHubHTTPError, SafetensorError) as error:
            raise InputError(f"cannot load {source} as a VGG without BatchNorm: {error}") from error
        end = [index for index, layer in enumerate(layers) if isinstance(layer, nn.ReLU)][:conv_count][-1] + 1
        self.layers = nn.ModuleList(
            nn.AvgPool2d(2) if average_pooling and isinstance(layer, nn.MaxPool2d) else layer for layer in layers[:end]
        ).requires_grad_(False)

    def forward(self, image: Tensor) -> VGGFeatures:
        """Return the output of every ReLU for `image`, which is in [0, 1]."""
        x, features, block, index = normalize(image), {}, 1, 1
        for layer in self.layers:
            x = layer(x)
            if isinstance(layer, nn.ReLU):
                features[block, index], index = x, index + 1
            elif not isinstance(layer, nn.Conv2d):
                block, index = block + 1, 1
        return features
