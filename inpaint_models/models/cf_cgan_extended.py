"""CF-CGAN with the additions that the released models use: compact layers, conditioning and predicted uncertainty.

Attribute names are the keys of saved weights, and their order is that of saved optimizer states.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from diffusers.utils.constants import SAFETENSORS_WEIGHTS_NAME
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import InputError
from ..hub import released
from .base import InpaintOutput
from .cf_cgan import STAGE_NAMES, CFCGANModel, ConvBNReLU, FFCBlocks, ResidualBlock, TransposedUpsample, create_conv
from .landmark_conditioning import CHANNEL_COUNT, render_landmark_map
from .mesh import FaceMesh
from .noise import NoiseInjection
from .ops import composite, downsample, fill_smoothly, upsample


def zero_init[Layer: nn.Module](layer: Layer) -> Layer:
    """Zero the parameters of `layer`, so that adding it to a trained model does not change the output."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class LandmarkProjection(nn.Module):
    """Adds a projection of the landmark map to the features. It is the identity unless `enabled`."""

    def __init__(self, enabled: bool, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.read = zero_init(nn.Conv2d(CHANNEL_COUNT, outputs, 3, stride, 1, bias=False)) if enabled else None

    def forward(self, x: Tensor, landmark_map: Tensor) -> Tensor:
        return x if self.read is None else x + self.read(4 * landmark_map)


class SkipUpsample(nn.Module):
    """Bilinear upsampling, which has no checkerboard artifacts, plus the encoder's features."""

    def __init__(self, inputs: int, outputs: int, grain: bool) -> None:
        super().__init__()
        self.grain = NoiseInjection(outputs) if grain else nn.Identity()
        self.narrow = nn.Conv2d(inputs, outputs, 1, bias=False)
        self.layer = ConvBNReLU(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False))

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.layer(self.grain(upsample(self.narrow(x)) + skip))


class NoSkipUpsample(TransposedUpsample):
    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        return super().forward(x)


@dataclass(frozen=True)
class LayerFactory:
    """Creates the layers that differ between the paper's form and the compact one."""

    compact: bool
    grain: bool

    def create_conv(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, bias: bool = True) -> nn.Conv2d:
        if self.compact:  # reflection padding copies the feature map, which dominates the time of a narrow layer
            return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=bias)
        return create_conv(inputs, outputs, kernel, stride, bias)

    def create_stem(self, inputs: int, outputs: int, bias: bool) -> nn.Module:
        return ConvBNReLU(self.create_conv(inputs, outputs, 3 if self.compact else 7, bias=bias))

    def create_upsample(self, inputs: int, outputs: int) -> nn.Module:
        return SkipUpsample(inputs, outputs, self.grain) if self.compact else NoSkipUpsample(inputs, outputs)

    def create_residual_blocks(self, channels: int, count: int) -> nn.Module:
        blocks = [ResidualBlock(channels, self.create_conv) for _ in range(count)]
        for block in blocks if self.compact else ():
            zero_init(block[-1])
        return nn.Sequential(*blocks)

    def create_head(self, inputs: int) -> nn.Conv2d:
        return zero_init(self.create_conv(inputs, 3)) if self.compact else create_conv(inputs, 3, 7)


class ExtendedGlobalGenerator(nn.Module):
    def __init__(self, width: int, blocks: int, config: Any, layers: LayerFactory) -> None:
        super().__init__()
        widths, conv = [width, 2 * width, 4 * width], layers.create_conv
        self.stem = layers.create_stem(8 if config["aligned"] else 4, width, bias=False)
        self.hint = zero_init(conv(3, width, bias=False)) if config["prior"] else None
        self.sketched = LandmarkProjection(config["sketch"], width)
        self.down = nn.ModuleList(ConvBNReLU(conv(w, 2 * w, stride=2, bias=False)) for w in widths)
        self.position = nn.Parameter(0.3 * torch.randn(1, 8 * width, 8, 8)) if config["aligned"] else None
        self.body = FFCBlocks(8 * width, blocks, conv)
        self.up = nn.ModuleList(layers.create_upsample(2 * w, w) for w in reversed(widths))
        count = config["decoder_blocks"]
        self.decoder = nn.ModuleList(
            [FFCBlocks(4 * width, count, conv), layers.create_residual_blocks(2 * width, count), nn.Identity()]
        )
        self.head = layers.create_head(width)

    def forward(self, x: Tensor, conditioning: Tensor) -> Tensor:
        if self.position is not None:  # the mirrored half of an aligned face predicts the hidden half
            x = torch.cat([x, x.flip(3)], 1)
        x, skips = self.sketched(self.stem(x), conditioning), []
        if self.hint is not None:
            x = x + self.hint(8 * conditioning)
        for down in self.down:
            skips.append(x)
            x = down(x)
        if self.position is not None:
            x = x + F.interpolate(self.position, x.shape[2:], mode="bilinear")
        x = self.body(x)
        for up, blocks in zip(self.up, self.decoder, strict=True):
            x = blocks(up(x, skips.pop()))
        return x


class ExtendedLocalEnhancer(nn.Module):
    def __init__(self, width: int, blocks: int, config: Any, layers: LayerFactory) -> None:
        super().__init__()
        self.stem = layers.create_stem(4, width, bias=True)
        self.down = ConvBNReLU(nn.Conv2d(width, 2 * width, 3, 2, padding=1))
        self.sketched = LandmarkProjection(config["sketch"], width)
        self.sketched_down = LandmarkProjection(config["sketch"], 2 * width, stride=2)
        self.body = layers.create_residual_blocks(2 * width, blocks)
        self.up = layers.create_upsample(2 * width, width)
        self.head = layers.create_head(width)

    def forward(self, x: Tensor, coarse_features: Tensor, conditioning: Tensor) -> Tensor:
        skip = self.sketched(self.stem(x), conditioning)
        return self.up(self.body(self.sketched_down(self.down(skip) + coarse_features, conditioning)), skip)


class UncertaintyHead(nn.Sequential):
    """Predicts `InpaintOutput.uncertainty` from G1's features, at half their resolution."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.AvgPool2d(2),
            nn.Conv2d(width, 32, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, padding=2, dilation=2),
            nn.ReLU(inplace=True),
            zero_init(nn.Conv2d(32, 2, 1)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.sigmoid(super().forward(x).float() - 3)


class ExtendedCFCGANModel(CFCGANModel):
    """`CFCGANModel` with optional additions. Its first seven arguments are the same.

    Args:
        compact: Use skip connections, 3×3 outer layers and zero padding, and let each level predict a residual over
            the previous one, starting from a smooth fill. A small model learns faster in this form.
        aligned: For aligned portraits: G1 also takes the mirrored image and a learned position embedding.
        grain: Inject noise into the decoder of a compact model, from which it can learn to generate texture.
        uncertainty: Also predict the absolute error, which tells the pipeline how closely to follow the output.
        decoder_blocks: FFC blocks after G1's first upsampling, and residual blocks after its second.
        prior, prior_revision: The Hub id or directory of a masked autoencoder, and its commit. The `conditioning`
            of a compact model is then the output of that `MAEPrior`, whose weights are not part of the model.
        sketch: For portraits: the `conditioning` is a landmark map, by default from the model's own face mesh.
    """

    @register_to_config
    def __init__(
        self,
        width: int = 64,
        blocks: int = 9,
        enhancers: int = 1,
        enhancer_blocks: int = 3,
        sample_size: int = 256,
        subject: str = "scenes",
        trust: str | None = None,
        compact: bool = False,
        aligned: bool = False,
        grain: bool = False,
        uncertainty: bool = False,
        decoder_blocks: int = 0,
        prior: str | None = None,
        prior_revision: str | None = None,
        sketch: bool = False,
    ) -> None:
        if prior and (sketch or not compact):
            raise InputError(f"prior={prior!r} needs compact=True and sketch=False, not {compact} and {sketch}")
        super().__init__(width, blocks, enhancers, enhancer_blocks, sample_size, subject, trust)
        self.uncertainty_head = UncertaintyHead(2 * width) if uncertainty else None
        self.mesh = FaceMesh() if sketch else None

    def create_levels(self, width: int, blocks: int, enhancer_widths: list[int], enhancer_blocks: int) -> list[Any]:
        layers = LayerFactory(self.config["compact"], self.config["grain"])
        return [
            ExtendedGlobalGenerator(width, blocks, self.config, layers),
            *(ExtendedLocalEnhancer(w, enhancer_blocks, self.config, layers) for w in enhancer_widths),
        ]

    def load_released_mesh(self) -> None:
        """Copy the released weights into the face mesh, which is trained separately from the generator."""
        if self.mesh is not None:
            self.mesh.load_state_dict(load_file(released.DIRECTORY / released.MESH / SAFETENSORS_WEIGHTS_NAME))

    @torch.no_grad()
    def render_landmarks(self, image: Tensor, mask: Tensor) -> Tensor:
        """Return the landmark map of the portraits in `image`, for a model with `sketch`."""
        assert self.mesh is not None
        return render_landmark_map(self.mesh(image, mask), image, mask).to(image.dtype)

    def predict(self, image: Tensor, mask: Tensor, depth: int | None, conditioning: Tensor | None) -> InpaintOutput:
        if conditioning is None and self.config["sketch"]:
            conditioning = self.render_landmarks(image, mask)
        if conditioning is None and self.config["prior"]:
            raise InputError(
                f"this model corrects the output of {self.config['prior']}: use it in an InpaintPipeline, "
                "or pass conditioning=MAEPrior.for_model(model).load()(image, mask)"
            )
        stages: dict[str, Tensor] = {}
        features = sample = uncertainty = None
        for index, level in enumerate(self.levels[:depth]):
            x, m = downsample(image, mask, factor := 2 ** (len(self.levels) - 1 - index))
            c = None if conditioning is None else F.avg_pool2d(conditioning, factor)
            if self.config["compact"]:
                if sample is not None:
                    initial = composite(upsample(sample), x, m)
                elif c is not None and self.config["prior"]:  # the prior's output, color-matched to the known pixels
                    initial = c + fill_smoothly(x - c, m)
                else:
                    initial = fill_smoothly(x, m)
                source = torch.cat([4 * initial - 2, m], 1).contiguous(memory_format=torch.channels_last)
            else:
                source = torch.cat([x * (1 - m), m], 1)
            features = level(source, features, c) if index else level(source, c)
            rgb = level.head(features)
            sample = composite(initial + 0.25 * rgb, x, m) if self.config["compact"] else torch.sigmoid(rgb)
            stages[STAGE_NAMES[index]] = sample
            if index == 0 and self.uncertainty_head is not None:
                uncertainty = self.uncertainty_head(features)
        return InpaintOutput(next(reversed(stages.values())), stages, uncertainty)
