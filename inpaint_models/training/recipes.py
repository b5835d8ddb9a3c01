"""The discriminator and the losses of each generator.

To train a new generator, add a `Recipe` to `RECIPES` under the lower-case name of the model's `paper`, and a preset
with that `paper`. A subclass of `CFCGANRecipe` reuses its discriminator, losses and fine-tuning presets.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from math import prod
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from ..evaluation.vgg import VGG, VGGFeatures
from ..models import InpaintOutput
from ..models.ops import composite, full_precision, gaussian_blur
from ..models.pa_deepfill import SCALES
from . import losses, projected
from .discriminators import MULTI_TASK_STRIDES, MultiTaskDiscriminator, PatchDiscriminator, SNPatchDiscriminator
from .losses import LossTerms
from .settings import LossSettings


class ImagePair(NamedTuple):
    """The generator's last stage, with the ground truth and the mask at its resolution."""

    fake: Tensor
    real: Tensor
    mask: Tensor


class DiscriminatorInputs(NamedTuple):
    images: ImagePair
    feature_maps: projected.FeatureMaps | None


class Recipe(ABC):
    """The losses that any generator can use. A subclass adds those of its paper."""

    paper_loss_names: ClassVar[tuple[str, ...]] = ()
    uses_average_pooling: ClassVar[bool] = False  # in VGG
    composites_output: ClassVar[bool] = False  # whether the losses get the ground truth outside the hole
    unsupervised_stages: ClassVar[tuple[str, ...]] = ()  # generator stages that `hole_l1` omits
    addable_model_arguments: ClassVar[tuple[str, ...]] = ()  # those that a preset may add to an `init_from` model

    def __init__(self, settings: LossSettings, device: torch.device) -> None:
        self.settings = settings
        weights = self.select_loss_weights()
        self.vgg = self.backbone = None
        if weights.keys() & {"perceptual", "style"}:
            self.vgg = VGG(settings.vgg, settings.vgg_layers, self.uses_average_pooling)
            self.vgg.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if weights.keys() & projected.LOSS_NAMES:
            self.backbone = projected.Backbone(settings.backbone)
            self.backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def select_loss_weights(self, only: Collection[str] = ()) -> dict[str, float]:
        """Return the nonzero weights of the losses in `only`, or of all losses if it is empty."""
        names = ("hole_l1", "structure", "perceptual", "adversarial", *projected.LOSS_NAMES, *self.paper_loss_names)
        if unknown_names := {*self.settings.losses, *only}.difference(names):
            raise InputError(f"the losses of this model are {', '.join(names)}, not {min(unknown_names)!r}")
        return {name: weight for name, weight in self.settings.losses.items() if weight and (not only or name in only)}

    def create_discriminators(self) -> nn.ModuleDict:
        """Return the paper's discriminator, and the heads on the backbone if `feature_adversarial` is used."""
        settings = self.settings
        try:
            networks = {"discriminator": self.create_paper_discriminator(**settings.discriminator)}
        except TypeError as error:
            raise InputError(f"bad discriminator setting: {error}") from error
        if self.backbone and settings.losses.get("feature_adversarial"):
            channel_counts = self.backbone.channel_counts
            networks["heads"] = projected.DiscriminatorHeads(channel_counts, settings.head_width, settings.head_depth)
        return nn.ModuleDict(networks)

    def compute_generator_losses(
        self, output: InpaintOutput, image: Tensor, mask: Tensor, active: Collection[str], discriminators: nn.ModuleDict
    ) -> tuple[LossTerms, DiscriminatorInputs]:
        """Return at least the `active` losses, unweighted, and the inputs of `compute_discriminator_losses`."""
        settings = self.settings
        fake = next(reversed(output.stages.values())).float()
        real, hole = losses.match_resolution(fake, image, mask)
        fake = composite(fake, real, hole) if self.composites_output else fake
        terms = self.compute_paper_losses(output, image, mask, ImagePair(fake, real, hole), active)
        if "hole_l1" in active:  # on every stage, so that each outputs an image for the next to refine
            stages = (stage for name, stage in output.stages.items() if name not in self.unsupervised_stages)
            errors = [losses.hole_l1_loss(stage, *losses.match_resolution(stage, image, mask)) for stage in stages]
            terms["hole_l1"] = (errors[-1] + 0.25 * sum(errors[:-1])) / (0.75 + 0.25 * len(errors))
        if "structure" in active:
            terms["structure"] = losses.structure_loss(composite(fake, real, hole), real, hole)
        if "uncertainty" in active and output.uncertainty is not None:
            terms["uncertainty"] = losses.uncertainty_loss(output.uncertainty, fake, real, hole)
        if self.vgg is not None and {"perceptual", "style"}.intersection(active):
            stacked = torch.cat([fake, real, hole], 1)[: settings.vgg_images]
            if settings.vgg_crop:
                stacked = losses.crop_at_holes(stacked, stacked[:, 6:], settings.vgg_crop)
            elif settings.perceptual_form == "unit":
                (stacked,) = projected.crop_at_random_offset(stacked)
            fake_features, real_features = self.vgg(stacked[:, :3]), self.vgg(stacked[:, 3:6].detach())
            terms |= self.compute_vgg_losses(fake_features, real_features, stacked[:, 6:].detach())

        (fake, real, hole), feature_maps = losses.limit_size(fake, real, hole, settings.judged_size), None
        if "adversarial" in active:
            terms |= self.compute_adversarial_losses(fake, hole, discriminators["discriminator"])
        if self.backbone and set(projected.LOSS_NAMES).intersection(active):
            feature_maps = self.backbone(*projected.crop_at_random_offset(fake, real, hole))
            terms["feature_distance"] = feature_maps.compute_distance()
            if "feature_adversarial" in active:
                terms |= feature_maps.compute_adversarial_losses(discriminators["heads"])
        return terms, DiscriminatorInputs(ImagePair(fake.detach(), real, hole), feature_maps)

    def compute_discriminator_losses(
        self, inputs: DiscriminatorInputs, active: Collection[str], discriminators: Mapping[str, nn.Module], step: int
    ) -> LossTerms:
        """Return the weighted losses of the discriminators that the `active` generator losses use."""
        terms: LossTerms = {}
        if "adversarial" in active:
            terms |= self.compute_paper_discriminator_losses(inputs.images, discriminators["discriminator"], step)
        if inputs.feature_maps and "feature_adversarial" in active:
            terms |= inputs.feature_maps.compute_discriminator_losses(discriminators["heads"])
        return terms

    @staticmethod
    def select_fine_tuning_preset(config: Mapping[str, Any]) -> str:
        """Return the preset for `init_from` without a `preset`, given that model's `config`."""
        raise InputError(f"a {config['_class_name']} has no fine-tuning preset, so a preset is required")

    @abstractmethod
    def create_paper_discriminator(self, **options: Any) -> nn.Module: ...

    @abstractmethod
    def compute_paper_losses(
        self, output: InpaintOutput, image: Tensor, mask: Tensor, last: ImagePair, active: Collection[str]
    ) -> LossTerms: ...

    @abstractmethod
    def compute_vgg_losses(self, fake: VGGFeatures, real: VGGFeatures, mask: Tensor) -> LossTerms: ...

    @abstractmethod
    def compute_adversarial_losses(self, fake: Tensor, mask: Tensor, discriminator: nn.Module) -> LossTerms: ...

    @abstractmethod
    def compute_paper_discriminator_losses(self, pair: ImagePair, discriminator: nn.Module, step: int) -> LossTerms: ...


class CFCGANRecipe(Recipe):
    paper_loss_names = ("known_l1", "r1", "uncertainty")
    uses_average_pooling = True
    addable_model_arguments = ("prior", "prior_revision", "uncertainty")

    @staticmethod
    def select_fine_tuning_preset(config: Mapping[str, Any]) -> str:
        if not config.get("compact"):
            return "fine-tune-large"
        if config.get("prior"):
            return "fine-tune-mae"
        return "fine-tune-faces" if config["subject"] == "faces" else "fine-tune"

    def create_paper_discriminator(self, **options: Any) -> nn.Module:
        return PatchDiscriminator(**options)

    def compute_paper_losses(
        self, output: InpaintOutput, image: Tensor, mask: Tensor, last: ImagePair, active: Collection[str]
    ) -> LossTerms:
        return {"known_l1": ((1 - last.mask) * (last.fake - last.real).abs()).mean()} if "known_l1" in active else {}

    def compute_vgg_losses(self, fake: VGGFeatures, real: VGGFeatures, mask: Tensor) -> LossTerms:
        if self.settings.perceptual_form == "authors":
            return {"perceptual": losses.known_feature_mse_loss(fake, real, mask)}
        loss = losses.cosine_feature_loss if self.settings.perceptual_form == "unit" else losses.feature_mse_loss
        return {"perceptual": loss(fake, real)}

    def compute_adversarial_losses(self, fake: Tensor, mask: Tensor, discriminator: nn.Module) -> LossTerms:
        return {"adversarial": F.softplus(-discriminator(fake)).mean()}

    def compute_paper_discriminator_losses(self, pair: ImagePair, discriminator: nn.Module, step: int) -> LossTerms:
        (fake, real, mask), terms, interval, real_logits = pair, {}, self.settings.r1_every, None
        # Real and fake are separate batches, because joint BatchNorm statistics would make R1 depend on the fakes.
        if self.settings.losses.get("r1") and step % interval == 0:
            with full_precision(real):
                real = real.detach().requires_grad_()
                real_logits = discriminator(real)
                (gradient,) = torch.autograd.grad(real_logits.sum(), real, create_graph=True)
                terms["r1"] = interval * self.settings.losses["r1"] * gradient.square().sum((1, 2, 3)).mean()
        # Both must have the same precision, or the discriminator would classify them by their rounding.
        if real_logits is None or torch.is_autocast_enabled(real.device.type):
            real_logits = discriminator(real)
        fake_logits = discriminator(fake)
        is_global = fake_logits.shape[2:] == (1, 1)
        hole = torch.ones_like(fake_logits) if is_global else F.interpolate(mask, fake_logits.shape[2:])
        # Generated patches outside the hole are labeled real.
        terms["discriminator"] = (F.softplus(-real_logits) + F.softplus(fake_logits * (2 * hole - 1))).mean()
        return terms


class PADeepFillRecipe(Recipe):
    paper_loss_names = ("multi_scale", "contextual", "style", "cross_entropy", "pixel_cross_entropy")
    composites_output = True
    unsupervised_stages = ("enhanced",)  # supervised with the photo, its filters would converge to the identity

    @staticmethod
    def select_fine_tuning_preset(config: Mapping[str, Any]) -> str:
        return "fine-tune-pa-deepfill" if config.get("compact") else "fine-tune-pa-deepfill-large"

    @property
    def discriminator_kind(self) -> str:
        return self.settings.discriminator.get("kind", "multi-task")

    def create_paper_discriminator(self, **options: Any) -> nn.Module:
        kind = options.pop("kind", self.discriminator_kind)
        if kind not in ("multi-task", "patch", "sn-patch"):
            raise InputError(f"discriminator.kind is multi-task, patch or sn-patch, not {kind!r}")
        if kind == "sn-patch":
            return SNPatchDiscriminator(**options)
        return MultiTaskDiscriminator(tasks=1 if kind == "patch" else 2, **options)

    def compute_paper_losses(
        self, output: InpaintOutput, image: Tensor, mask: Tensor, last: ImagePair, active: Collection[str]
    ) -> LossTerms:
        terms, factor = {}, self.settings.pixel_factor
        if "multi_scale" in active:  # eq. 8: each coarser scale has a tenth of the weight
            stages = [output.stages[name].float() for name in reversed(SCALES) if name in output.stages]
            errors = [0.1**j * F.mse_loss(y, losses.match_resolution(y, image, mask)[0]) for j, y in enumerate(stages)]
            terms["multi_scale"] = factor * torch.stack(errors).sum()
        if "contextual" in active:  # eq. 9
            terms["contextual"] = factor * F.mse_loss(last.fake, last.real)
        if "pixel_cross_entropy" in active:  # eq. 12 as printed
            terms["pixel_cross_entropy"] = F.binary_cross_entropy_with_logits(last.fake.logit(1e-6), last.real)
        return terms

    def compute_vgg_losses(self, fake: VGGFeatures, real: VGGFeatures, mask: Tensor) -> LossTerms:
        loss = losses.cosine_feature_loss if self.settings.perceptual_form == "unit" else losses.feature_l1_loss
        terms = {"perceptual": loss(fake, real)}
        if self.settings.losses.get("style"):
            terms["style"] = losses.style_loss(fake, real)
        return terms

    def compute_adversarial_losses(self, fake: Tensor, mask: Tensor, discriminator: nn.Module) -> LossTerms:
        maps, kind = discriminator(fake, mask), self.discriminator_kind  # eq. 14
        terms = {"adversarial": -maps.mean() if kind == "sn-patch" else (maps[:, :1] - 1).square().mean()}
        if kind == "multi-task":
            terms["cross_entropy"] = F.softplus(-maps[:, 1:]).mean()
        return terms

    def compute_paper_discriminator_losses(self, pair: ImagePair, discriminator: nn.Module, step: int) -> LossTerms:
        fake, real, mask = pair
        real_maps, fake_maps = discriminator(real, mask), discriminator(fake, mask)
        if self.discriminator_kind == "sn-patch":
            return {"discriminator": F.relu(1 - real_maps).mean() + F.relu(1 + fake_maps).mean()}
        real_error = (real_maps[:, :1] - 1).square().mean()
        if self.discriminator_kind == "patch":
            return {"discriminator": real_error + fake_maps.square().mean()}

        with full_precision(mask):
            kernel_size = self.settings.soft_mask_kernel
            blurred = gaussian_blur(1 - mask, kernel_size, 10 * kernel_size / 71, "replicate")
            stride = prod(self.settings.discriminator.get("strides", MULTI_TASK_STRIDES))
            targets = F.avg_pool2d(torch.cat([blurred, 1 - mask], 1), stride)
            height, width = fake_maps.shape[2:]
            top, left = (targets.shape[2] - height) // 2, (targets.shape[3] - width) // 2
            soft_target, hard_target = targets[:, :, top : top + height, left : left + width].chunk(2, 1)
        terms = {"discriminator": real_error + F.mse_loss(fake_maps[:, :1], soft_target)}  # eq. 13
        if self.settings.losses.get("cross_entropy"):
            fake_error = F.binary_cross_entropy_with_logits(fake_maps[:, 1:], hard_target)
            terms["discriminator_cross_entropy"] = F.softplus(-real_maps[:, 1:]).mean() + fake_error
        return terms


RECIPES: dict[str, type[Recipe]] = {"cf-cgan": CFCGANRecipe, "pa-deepfill": PADeepFillRecipe}


def get_recipe_class(paper: str) -> type[Recipe]:
    if paper not in RECIPES:
        raise InputError(f"there are training recipes for {', '.join(RECIPES)}, not for {paper!r}")
    return RECIPES[paper]
