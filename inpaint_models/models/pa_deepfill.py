"""PA-DeepFill, from "Progressive-Augmented-Based DeepFill for High-Resolution Image Inpainting".

A progressive generator generates the fill from 1/16 scale upwards, learned filters adjust it, and
DeepFill v2's gated network refines it. docs/pa-deepfill.md lists the departures from the paper.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from ..errors import InputError
from .base import InpaintModel, InpaintOutput, Paper
from .noise import NoiseInjection
from .ops import composite, fill_smoothly, full_precision, gaussian_blur, upsample

SCALES = ("coarse 1/16", "coarse 1/8", "coarse 1/4", "coarse 1/2", "coarse")
MAX_SCORES = 1 << 24  # attention scores held at once, for each image: 64 MB


def create_conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation)


def upsample_nearest(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0)


class GatheredAttention(nn.Module):
    """A dilated residual block whose update is gated by pixel (PAB) and by channel (CAB)."""

    def __init__(self, channels: int, dilation: int, pixel: bool, channel: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            create_conv(channels, channels, dilation=dilation), nn.ReLU(), create_conv(channels, channels)
        )
        self.pixel = (
            nn.ModuleList([create_conv(channels, channels // 4, 1), create_conv(channels // 4, 1)]) if pixel else None
        )
        self.channel = create_conv(channels, channels, 1) if channel else None

    def forward(self, f: Tensor) -> Tensor:
        h, gates = self.body(f), []
        if self.pixel is not None:
            u = F.relu(self.pixel[0](h))
            gates.append(torch.sigmoid(self.pixel[1](u + u.mean((2, 3), keepdim=True))))
        if self.channel is not None:
            gates.append(torch.sigmoid(self.channel(h.amax((2, 3), keepdim=True))))
        return f + (h * sum(gates) if gates else h)


class SmoothTransition(nn.Module):
    """Doubles the features, and fades the new scale's image in over the previous one."""

    def __init__(self, inputs: int, outputs: int, pixel: bool, channel: bool, compact: bool) -> None:
        super().__init__()
        self.compact = compact
        self.up = (
            nn.Sequential(create_conv(inputs, outputs, 1), nn.Upsample(scale_factor=2.0, mode="bilinear"))
            if compact
            else nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)
        )
        self.merge = create_conv(outputs + 4, outputs)
        self.block = GatheredAttention(outputs, 1, pixel, channel)
        self.to_rgb = create_conv(outputs, 3)
        self.fade = create_conv(inputs, 1)
        nn.init.zeros_(self.fade.weight)
        self.fade.bias = nn.Parameter(torch.tensor([-1.0 if compact else -3.0]))

    def forward(self, f: Tensor, rgb: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        alpha = torch.sigmoid(self.fade(f))
        f = self.block(F.relu(self.merge(torch.cat([F.relu(self.up(f)), source], 1))))
        if self.compact:
            return f, upsample(rgb) + upsample(alpha) * self.to_rgb(f)
        alpha = upsample_nearest(alpha)
        return f, alpha * torch.sigmoid(self.to_rgb(f)) + (1 - alpha) * upsample_nearest(rgb)


class ProgressiveGenerator(nn.Module):
    """G1."""

    def __init__(self, width: int, blocks: int, pixel: bool, channel: bool, compact: bool) -> None:
        super().__init__()
        self.compact = compact
        self.encoder = nn.Sequential(
            nn.Conv2d(4, width // 4, 8, 4, 2), nn.ReLU(),
            nn.Conv2d(width // 4, width // 2, 4, 2, 1), nn.ReLU(),
            nn.Conv2d(width // 2, width, 4, 2, 1), nn.ReLU(),
        )  # fmt: skip
        self.body = nn.Sequential(*(GatheredAttention(width, 2 ** (i % 4), pixel, channel) for i in range(blocks)))
        self.to_rgb = create_conv(width, 3)
        self.transitions = nn.ModuleList(
            SmoothTransition(width >> i, width >> (i + 1), pixel, channel, compact) for i in range(4)
        )

    def forward(self, source: Tensor, depth: int | None) -> list[Tensor]:
        f = self.body(self.encoder(source))
        # A compact model's images are residuals, which the caller adds to the smooth fill.
        images = [0.25 * self.to_rgb(f) if self.compact else torch.sigmoid(self.to_rgb(f))]
        for i, transition in enumerate(list(self.transitions)[: None if depth is None else depth - 1]):
            f, rgb = transition(f, images[-1], F.avg_pool2d(source, 8 >> i))
            images.append(rgb)
        return images


def apply_filters(p: Tensor, q: Tensor) -> Tensor:
    """White balance, gamma, contrast, tone and sharpening of `p`, set by the 30 values `q` (N,30,1,1)."""
    balance, gamma, contrast, tone, sharpen = q.split([3, 1, 1, 24, 1], 1)
    p = p * torch.exp(0.5 * balance.tanh())
    p = p.clamp_min(1e-4) ** (3 ** gamma.tanh())  # the floors keep gradients finite at black
    luminance = (0.25 * p[:, :1] + 0.65 * p[:, 1:2] + 0.1 * p[:, 2:]).clamp(0, 1)
    p = torch.lerp(p, p * 0.5 * (1 - torch.cos(math.pi * luminance)) / (luminance + 1e-6), contrast.tanh())
    slopes = (1.25 + 0.75 * tone.tanh()).split(3, 1)
    p = sum((8 * p - j).clamp(0, 1) * slope for j, slope in enumerate(slopes)) / sum(slopes)  # type: ignore[assignment]
    p = p + 5 * torch.sigmoid(sharpen - 4) * (p - gaussian_blur(p, 25, 5.0, "reflect"))
    return p.clamp(0, 1)


class Enhancer(nn.Module):
    """A small network predicts the parameters of the five filters from the image."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, 16), (16, 32), (32, 32), (32, 32), (32, 32)):
            layers += [create_conv(inputs, outputs, stride=2), nn.LeakyReLU(0.1)]
        last = nn.Linear(64, 30)
        nn.init.normal_(last.weight, std=1e-3)
        nn.init.zeros_(last.bias)
        self.net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * (side // 32) ** 2, 64), nn.LeakyReLU(0.2), last)

    def forward(self, rgb: Tensor) -> Tensor:
        q = self.net(2 * F.interpolate(rgb, (self.side, self.side), mode="bilinear") - 1)
        with full_precision(rgb):
            return apply_filters(rgb.float(), q.float()[:, :, None, None]).to(rgb.dtype)


class GatedConv2d(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1, elu: bool = False
    ) -> None:
        super().__init__()
        self.activation = nn.ELU() if elu else nn.ReLU()
        self.conv = create_conv(inputs, 2 * outputs, kernel, stride, dilation)
        # Each gate halves the signal; under the default initialization none of it reaches the output.
        nn.init.normal_(self.conv.weight[:outputs], std=math.sqrt((5 if elu else 8) / (inputs * kernel**2)))
        self.conv.bias = nn.Parameter(torch.zeros(2 * outputs))

    def forward(self, x: Tensor) -> Tensor:
        feature, gate = self.conv(x).chunk(2, 1)
        return self.activation(feature) * torch.sigmoid(gate)


def contextual_attention(f: Tensor, mask: Tensor) -> Tensor:
    """Reconstruct the quarter-resolution features `f` from their hole-free patches. Return zeros if there are none."""
    with full_precision(f):
        x = f.float()
        queries = F.unfold(x[:, :, ::2, ::2], 3, padding=1)  # N, 9C, L
        keys = 10 * queries / queries.norm(dim=1, keepdim=True).clamp_min(1e-4)
        values = F.unfold(x, 4, padding=1, stride=2)  # N, 16C, L
        invalid = F.max_pool2d(F.max_pool2d(mask, 8), 3, 1, 1).flatten(2) > 0.5  # N, 1, L
        values = values.masked_fill(invalid, 0).transpose(1, 2)

        def attend(chunk: Tensor) -> Tensor:
            return (chunk.transpose(1, 2) @ keys).masked_fill(invalid, -1e30).softmax(2) @ values

        if torch.compiler.is_exporting():  # a graph cannot loop over a size that it does not know
            patches = attend(queries)
        else:
            patches = torch.cat([attend(c) for c in queries.split(max(1, MAX_SCORES // keys.shape[2]), 2)], 1)
        return (F.fold(patches.transpose(1, 2), f.shape[2:], 4, padding=1, stride=2) / 4).to(f.dtype)


class Refiner(nn.Module):
    """G2: DeepFill v2's refinement network."""

    def __init__(self, w: int, elu: bool, skips: bool, grain: bool) -> None:
        super().__init__()
        self.skips = {3: 2, 6: 0} if skips else {}  # to a layer of `decoder`, from one of `dilated`
        c, gated = 4 * w, partial(GatedConv2d, elu=elu)
        self.dilated = nn.Sequential(
            gated(7, w, 5), gated(w, w, stride=2), gated(w, 2 * w), gated(2 * w, 2 * w, stride=2),
            gated(2 * w, c), gated(c, c), *(gated(c, c, dilation=d) for d in (2, 4, 8, 16)),
        )  # fmt: skip
        self.before_attention = nn.Sequential(
            gated(7, w, 5), gated(w, w, stride=2), gated(w, 2 * w), gated(2 * w, c, stride=2), gated(c, c), gated(c, c)
        )
        self.after_attention = nn.Sequential(gated(c, c), gated(c, c))
        self.decoder = nn.Sequential(
            gated(2 * c, c), gated(c, c), nn.Upsample(scale_factor=2.0),
            gated(c, 2 * w), gated(2 * w, 2 * w), nn.Upsample(scale_factor=2.0),
            gated(2 * w, w), gated(w, w // 2),
        )  # fmt: skip
        self.to_rgb = create_conv(w // 2, 3)
        self.grain = nn.ModuleDict(
            {"0": NoiseInjection(c), "3": NoiseInjection(2 * w), "6": NoiseInjection(w)} if grain else {}
        )  # by layer

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        attended = contextual_attention(self.before_attention(x), mask)
        if self.grain:  # the patches have a stride of 2, and a perceptual loss would amplify that grid as texture
            attended = F.avg_pool2d(F.pad(attended, (1, 0, 1, 0), mode="replicate"), 2, 1)
        attended = self.after_attention(attended)
        skip_features = {}
        for index, layer in enumerate(self.dilated):
            x = layer(x)
            if index in self.skips.values():
                skip_features[index] = x
        x = torch.cat([x, attended], 1)
        for index, layer in enumerate(self.decoder):
            x = layer(x) + skip_features[self.skips[index]] if index in self.skips else layer(x)
            x = self.grain[str(index)](x) if str(index) in self.grain else x
        return self.to_rgb(x)


class PADeepFillModel(InpaintModel):
    """PA-DeepFill's generator; the defaults are the paper's.

    Args:
        width: Channels of G1's body; each transition halves them.
        blocks: Gathered attention blocks in G1's body.
        refiner_width: Channels of G2's outer layers; its body has four times as many.
        pixel_attention, channel_attention, enhance: The parts that the paper's ablations remove.
        compact: The form that learns faster when small: G1 corrects a smooth fill, G2 corrects G1,
            and G1 upsamples bilinearly.
        elu: G2's gated layers use ELU, as DeepFill's do. The paper's ReLU can die.
        skips: G2's decoder also gets its encoder's features at half and full size.
        grain: G2's decoder gets noise to generate texture from, and its attention is smoothed against grid artifacts.
        sample_size, subject, trust: See `InpaintModel`.

    `elu`, `skips` and `grain` default to `compact`: without them, G2 of a compact model learns nothing.
    """

    paper = Paper("PA-DeepFill", "Progressive-Augmented-Based DeepFill for High-Resolution Image Inpainting")

    @register_to_config
    def __init__(
        self,
        width: int = 256,
        blocks: int = 8,
        refiner_width: int = 24,
        pixel_attention: bool = True,
        channel_attention: bool = True,
        enhance: bool = True,
        compact: bool = False,
        sample_size: int = 512,
        subject: str = "scenes",
        trust: str | None = None,
        elu: bool | None = None,
        skips: bool | None = None,
        grain: bool | None = None,
    ) -> None:
        super().__init__(subject, trust)
        elu, skips, grain = (compact if option is None else option for option in (elu, skips, grain))
        if width < 64 or width % 16 or refiner_width < 2:
            raise InputError(
                f"width is a multiple of 16 from 64 and refiner_width is at least 2, not {width} and {refiner_width}"
            )
        self.progressive = ProgressiveGenerator(width, blocks, pixel_attention, channel_attention, compact)
        self.enhancer = Enhancer(64 if compact else 256) if enhance else None
        self.refiner = Refiner(refiner_width, elu, skips, grain)
        if compact:
            nn.init.zeros_(self.refiner.to_rgb.weight)
            self.refiner.to_rgb.bias = nn.Parameter(torch.zeros(3))

    def predict(self, image: Tensor, mask: Tensor, depth: int | None, conditioning: Tensor | None) -> InpaintOutput:
        masked = (2 * image - 1) * (1 - mask)
        if self.config["compact"]:
            initial = fill_smoothly(image, mask)
            residuals = self.progressive(torch.cat([4 * initial - 2, mask], 1), depth)
            images = [
                F.avg_pool2d(initial, 16 >> i) + F.avg_pool2d(mask, 16 >> i) * residual
                for i, residual in enumerate(residuals)
            ]
        else:
            images = self.progressive(torch.cat([masked, mask], 1), depth)
        stages = dict(zip(SCALES, images, strict=False))
        if depth is not None and depth <= len(SCALES):
            return InpaintOutput(images[-1], stages)

        enhanced = composite(images[-1], image, mask)
        if self.enhancer is not None:
            enhanced = stages["enhanced"] = self.enhancer(enhanced)
        refined = self.refiner(torch.cat([masked, 2 * enhanced - 1, mask], 1), mask)
        stages["refined"] = images[-1] + 0.25 * refined if self.config["compact"] else (refined.tanh() + 1) / 2
        return InpaintOutput(stages["refined"], stages)
