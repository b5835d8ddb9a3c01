"""MediaPipe's face mesh (Kartynnik et al. 2019) with a mask input, so that it also predicts hidden landmarks."""

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn

from .landmark_conditioning import LANDMARKS
from .ops import fill_smoothly, full_precision

SIDE = 192
_SAME_PADDING = 0, 1, 0, 1  # TensorFlow's padding for a stride of 2


class BlazeBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.stride, self.added_channels = stride, outputs - inputs
        self.depthwise = nn.Conv2d(inputs, inputs, 3, stride, 2 - stride, groups=inputs)
        self.pointwise = nn.Conv2d(inputs, outputs, 1)
        self.activation = nn.PReLU(outputs)

    def forward(self, x: Tensor) -> Tensor:
        skip = x
        if self.stride == 2:
            x, skip = F.pad(x, _SAME_PADDING), F.pad(F.max_pool2d(x, 2), (0, 0, 0, 0, 0, self.added_channels))
        return self.activation(self.pointwise(self.depthwise(x)) + skip)


class FaceMesh(ModelMixin, ConfigMixin):
    config_name = "config.json"  # type: ignore[assignment]

    @register_to_config
    def __init__(self) -> None:
        super().__init__()
        layers = [nn.ZeroPad2d(_SAME_PADDING), nn.Conv2d(4, 16, 3, 2), nn.PReLU(16)]
        layers += [BlazeBlock(16, 16), BlazeBlock(16, 16)]
        for inputs, outputs in ((16, 32), (32, 64), (64, 128), (128, 128), (128, 128)):
            layers += [BlazeBlock(inputs, outputs, 2), BlazeBlock(outputs, outputs), BlazeBlock(outputs, outputs)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(128, 32, 1), nn.PReLU(32), BlazeBlock(32, 32))
        self.out = nn.Conv2d(32, 2 * len(LANDMARKS), 3)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return N,len(LANDMARKS),2 fractions of the width and height of `image`, which is N,3,H,W in [0, 1]."""
        stacked = torch.cat([image * (1 - mask), mask], 1).float()
        image, coverage = F.interpolate(stacked, (SIDE, SIDE), mode="bilinear").split(3, 1)
        hole = (coverage > 0.01).float()
        stacked = torch.cat([fill_smoothly(image, hole), hole], 1).contiguous(memory_format=torch.channels_last)
        features = self.layers(stacked.to(self.out.weight.dtype))
        with full_precision(features):
            return self.out(features.to(self.out.weight.dtype)).float().view(-1, len(LANDMARKS), 2) / SIDE
