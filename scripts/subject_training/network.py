"""The subject segmenter: timm's MobileNetV2 with a small feature pyramid. Inference uses its ONNX graph."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn

from inpaint_models.models.cf_cgan import ConvBNReLU
from inpaint_models.models.ops import normalize

BACKBONE = "mobilenetv2_100.ra_in1k"


def create_backbone(pretrained: bool) -> Any:
    """Return the network with outputs at strides 4, 8, 16 and 32."""
    return timm.create_model(BACKBONE, pretrained=pretrained, features_only=True, out_indices=(1, 2, 3, 4))


class SubjectSegmenter(ModelMixin, ConfigMixin):
    config_name = "config.json"  # type: ignore[assignment]

    @register_to_config
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 96)) -> None:
        super().__init__()
        self.backbone = create_backbone(pretrained=False)
        channels = self.backbone.feature_info.channels()
        self.decoder = nn.ModuleList(
            nn.Sequential(ConvBNReLU(nn.Conv2d(skip + coarser, width, 1)), ConvBNReLU(nn.Conv2d(width, width, 3, 1, 1)))
            for skip, coarser, width in zip(channels, (*widths[1:], 0), widths)
        )
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return N,1,H/4,W/4 logits of people and animals.

        `image` is N,3,H,W in [0, 1], with sides that are multiples of 32. It is ignored where `mask` is 1.
        """
        *skips, x = self.backbone(normalize(image) * (1 - mask))
        for level in reversed(self.decoder):
            x = level(x)
            if skips:
                x = torch.cat([skips.pop(), F.interpolate(x, scale_factor=2.0, mode="bilinear")], 1)
        return self.head(x)
