"""Losses between a generated image (`fake`) and the ground truth (`real`). All reduce in fp32."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..evaluation.vgg import VGGFeatures
from ..models.ops import downsample, full_precision, gaussian_blur

LossTerms = dict[str, Tensor]
MIN_ERROR = 1 / 255


def match_resolution(fake: Tensor, real: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return `real` and `mask` downsampled to the resolution of `fake`."""
    return downsample(real, mask, round(real.shape[2] / fake.shape[2]))


def average_over_holes(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` in `mask`. Each image is weighted by the square root of its hole's area."""
    weights = mask * mask.mean((1, 2, 3), keepdim=True).clamp_min(1e-3).rsqrt()
    return (values * weights).mean() / weights.mean().clamp_min(1e-3)


def hole_l1_loss(fake: Tensor, real: Tensor, mask: Tensor) -> Tensor:
    return average_over_holes((fake.float() - real).abs(), mask)


def uncertainty_loss(predicted_scale: Tensor, fake: Tensor, real: Tensor, mask: Tensor) -> Tensor:
    """Return the Laplace negative log-likelihood, in the hole, of the error and of the blurred error.

    Its gradient for `fake` is larger where `predicted_scale` is small, such as in a uniform sky.
    """
    with full_precision(real):
        error = (fake.float() - real) * mask
        blurred_error = gaussian_blur(F.avg_pool2d(error, 2), 7, 1.5, "replicate").abs().mean(1, keepdim=True)
        errors = torch.cat([F.avg_pool2d(error.abs().mean(1, keepdim=True), 2), blurred_error], 1)
        mask = F.avg_pool2d(mask, 2)
        scale = F.adaptive_avg_pool2d(predicted_scale, (mask.shape[2], mask.shape[3])) + MIN_ERROR
        return average_over_holes((errors + MIN_ERROR) / scale + (scale / MIN_ERROR).log(), mask)


def structure_loss(fake: Tensor, real: Tensor, mask: Tensor) -> Tensor:
    """Return one minus SSIM's contrast-structure term on 4×4 windows at three scales, per hole pixel.

    L1 alone blurs an edge whose position is uncertain. This term favors a sharp one.
    """
    with full_precision(real):
        pair, total = torch.cat([fake.float(), real], 1), real.new_zeros(())
        for level in range(3):
            pair = F.avg_pool2d(pair, 2) if level else pair
            a, b = pair.chunk(2, 1)
            moments = F.avg_pool2d(torch.cat([pair, a * b, a * a + b * b], 1), 4, 2 if level else 4)
            mean_a, mean_b, product, squares = moments.chunk(4, 1)
            covariance, variances = (product - mean_a * mean_b).mean(1), (squares - mean_a**2 - mean_b**2).mean(1)
            total = total + (1 - (2 * covariance + 2e-3) / (variances + 2e-3)).mean()
        return total / (3 * mask.mean().clamp_min(1e-3))


def crop_at_holes(images: Tensor, mask: Tensor, size: int) -> Tensor:
    """Return, for each image, a square crop of `size` around a random pixel of its hole."""
    count, _, height, width = mask.shape
    if size >= min(height, width):
        return images
    center = (mask.flatten(1) + torch.rand(count, height * width, device=mask.device)).argmax(1, keepdim=True)
    offsets = torch.arange(size, device=mask.device)
    rows = (center // width - size // 2).clamp(0, height - size) + offsets
    columns = (center % width - size // 2).clamp(0, width - size) + offsets
    batch_indices = torch.arange(count, device=mask.device)[:, None, None]
    return images[batch_indices, :, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def limit_size(fake: Tensor, real: Tensor, mask: Tensor, max_size: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """Reduce square images to `max_size`: half by downsampling, for structure, and half by cropping, for detail."""
    if max_size is None or max_size >= mask.shape[2]:
        return fake, real, mask
    first, second = torch.cat([fake, real, mask], 1)[torch.randperm(len(mask), device=mask.device)].tensor_split(2)
    stacked = torch.cat([F.adaptive_avg_pool2d(first, max_size), crop_at_holes(second, second[:, 6:], max_size)])
    return stacked[:, :3], stacked[:, 3:6].detach(), stacked[:, 6:].detach()


def feature_mse_loss(fake: VGGFeatures, real: VGGFeatures) -> Tensor:
    """CF-CGAN's RDPL: the mean over layers of the mean squared difference."""
    return torch.stack([F.mse_loss(fake[layer].float(), real[layer].float()) for layer in fake]).mean()


def known_feature_mse_loss(fake: VGGFeatures, real: VGGFeatures, mask: Tensor) -> Tensor:
    """The form in CF-CGAN's code: known pixels only, summed over 13 layers and the batch."""
    terms = []
    for layer in list(fake)[:13]:
        known = 1 - F.interpolate(mask, fake[layer].shape[2:], mode="bilinear")
        terms.append(((fake[layer].float() - real[layer].float()) ** 2 * known).mean((1, 2, 3)).sum())
    return torch.stack(terms).sum()


def _get_last_layers(features: VGGFeatures) -> list[tuple[int, int]]:
    """Return the key of the last layer of each block."""
    return [(block, index) for block, index in features if (block, index + 1) not in features]


def compute_squared_norm(features: Tensor) -> Tensor:
    """Return the squared norm over channels. Only the sum is in fp32, because casting the large maps is slow."""
    return (features * features).sum(1, keepdim=True, dtype=torch.float32)


def normalize_features(features: Tensor) -> Tensor:
    return features * (compute_squared_norm(features) + 1e-2).rsqrt().to(features.dtype)


def cosine_feature_loss(fake: VGGFeatures, real: VGGFeatures) -> Tensor:
    """The cosine distance at the last layer of each block, in which faint textures weigh as much as strong edges."""
    differences = (normalize_features(fake[key]) - normalize_features(real[key]) for key in _get_last_layers(fake))
    return torch.stack([compute_squared_norm(difference).mean() for difference in differences]).mean()


def feature_l1_loss(fake: VGGFeatures, real: VGGFeatures) -> Tensor:
    """PA-DeepFill's perceptual loss, on the first ReLU of each block."""
    return torch.stack([F.l1_loss(fake[key].float(), real[key].float()) for key in fake if key[1] == 1]).sum()


def style_loss(fake: VGGFeatures, real: VGGFeatures) -> Tensor:
    """L1 between the Gram matrices of the last layers of blocks 2 to 4, and of relu5_2."""

    def compute_gram(features: Tensor) -> Tensor:
        with full_precision(features):
            flat = features.float().flatten(2)
            return flat @ flat.mT / flat[0].numel()

    keys = [key for key in fake if key == (5, 2) or (2 <= key[0] <= 4 and key in _get_last_layers(fake))]
    return torch.stack([F.l1_loss(compute_gram(fake[key]), compute_gram(real[key])) for key in keys]).sum()
