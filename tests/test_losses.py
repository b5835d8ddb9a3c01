"""Each loss, the optimizer and the schedule, on inputs with closed-form results."""

from math import exp, log

import pytest
import torch
from pytest import approx  # noqa: PT013
from runs import CF, PA
from torch import nn

from inpaint_models.models import InpaintOutput
from inpaint_models.training import losses
from inpaint_models.training.muon import Muon
from inpaint_models.training.plan import plan_new_run
from inpaint_models.training.projected import FeatureMaps
from inpaint_models.training.recipes import RECIPES, ImagePair


def create_constant(value, side=4, channels=3, count=1):
    return torch.full((count, channels, side, side), float(value))


def create_left_mask(side=4, fraction=0.5):
    """Return a mask over the left `fraction` of the columns."""
    return create_constant(0, side, 1).index_fill(3, torch.arange(round(fraction * side)), 1)


def create_checkerboard(side):
    """Return a checkerboard of 1 and -1."""
    index = torch.arange(side)
    return create_constant(1, side) - 2 * ((index[:, None] + index) % 2)


def softplus(x):
    return log(1 + exp(x))


def create_recipe(preset, *overrides):
    settings = plan_new_run(
        {"preset": preset}, ["losses.perceptual=0", *["losses.style=0"] * (preset == PA), *overrides]
    )
    return RECIPES[settings.paper](settings, torch.device("cpu"))


def to_floats(terms):
    return {name: term.item() for name, term in terms.items()}


def test_hole_l1_ignores_known_pixels():
    assert losses.hole_l1_loss(
        create_constant(0.9) - 0.6 * create_left_mask(), create_constant(0.5), create_left_mask()
    ) == approx(0.2)


def test_image_weight_is_the_square_root_of_its_hole_area():
    mask = torch.ones(2, 1, 8, 8)
    mask[0, :, 4:] = mask[0, :, :, 4:] = 0
    errors = torch.tensor([3.0, 6.0]).view(2, 1, 1, 1)
    assert losses.average_over_holes(errors, mask) == approx((0.5 * 3 + 1 * 6) / 1.5)


def test_hole_l1_weights_earlier_stages_by_a_quarter_and_omits_the_enhanced_stage():
    output = InpaintOutput(
        create_constant(0),
        {"coarse 1/2": create_constant(0.4, 2), "enhanced": create_constant(1), "refined": create_constant(0.1)},
    )
    terms, _ = create_recipe(PA).compute_generator_losses(
        output, create_constant(0), create_left_mask(), ["hole_l1"], {}
    )
    assert to_floats(terms) == approx({"hole_l1": (0.1 + 0.25 * 0.4) / 1.25})


def test_uncertainty_is_the_laplace_likelihood_of_the_error_and_of_its_blur():
    def compute_loss(predicted, error):
        return losses.uncertainty_loss(
            create_constant(predicted / 255, 8, 2), error / 255, create_constant(0, 16), create_constant(1, 16, 1)
        )

    assert compute_loss(9, create_constant(9, 16)) == approx(10 / 10 + log(10))
    assert compute_loss(4, create_constant(9, 16)) == approx(10 / 5 + log(5))
    assert compute_loss(0, 9 * create_checkerboard(16)) == approx((10 + 1) / 2)  # the blur has no error


def test_uncertainty_loss_is_minimal_at_the_true_error():
    image, mask = torch.zeros(1, 3, 32, 32), torch.ones(1, 1, 32, 32)
    values = {
        u: losses.uncertainty_loss(torch.full((1, 2, 16, 16), u), image + 0.1, image, mask) for u in (0.05, 0.1, 0.2)
    }
    assert min(values, key=values.get) == 0.1
    assert values[0.1] == pytest.approx(1 + log(0.1 * 255 + 1), abs=1e-4)


def test_structure_loss_measures_contrast_and_ignores_a_color_shift():
    image, full_mask = 0.5 + 0.1 * create_checkerboard(16), create_constant(1, 16, 1)
    assert losses.structure_loss(image + 0.2, image, full_mask) == approx(0, abs=1e-4)
    finest = 1 - 0.002 / (0.01 + 0.002)  # the two coarser scales are flat
    assert losses.structure_loss(create_constant(0.5, 16), image, full_mask) == approx(finest / 3, abs=1e-4)
    assert losses.structure_loss(create_constant(0.5, 16), image, create_left_mask(16)) == approx(
        2 * finest / 3, abs=1e-4
    )


def test_cf_cgan_perceptual_forms():
    fake = {
        (1, 1): create_constant(1, count=2),
        (1, 2): create_constant(3, count=2),
        (2, 1): create_constant(2, 2, count=2),
    }
    real = {name: 0 * maps for name, maps in fake.items()}

    def compute_loss(form):
        return create_recipe(CF, f"perceptual_form={form}").compute_vgg_losses(fake, real, create_left_mask())[
            "perceptual"
        ]

    assert compute_loss("paper") == approx((1 + 9 + 4) / 3)
    assert compute_loss("authors") == approx(2 * 0.5 * (1 + 9 + 4))
    assert compute_loss("unit") == approx(
        (27 / 27.01 + 12 / 12.01) / 2
    )  # the last layer of each block, three channels each


def test_pa_deepfill_perceptual_and_style_losses_use_their_own_layers():
    values = {(1, 1): 1, (1, 2): 2, (2, 1): 3, (2, 2): 4, (5, 1): 5, (5, 2): 6, (5, 3): 7}
    fake, real = (
        {name: create_constant(gain * value, channels=2) for name, value in values.items()} for gain in (1, 0)
    )
    assert create_recipe(PA).compute_vgg_losses(fake, real, create_left_mask())["perceptual"] == approx(1 + 3 + 5)
    assert losses.style_loss(fake, real) == approx(4**2 / 2 + 6**2 / 2)  # each Gram entry is value² over the channels


def test_feature_losses_average_over_the_hole_of_each_map():
    maps = FeatureMaps(
        [2 * create_left_mask(), 1 - create_left_mask(2)],
        [create_constant(0, 4, 1), create_constant(0, 2, 1)],
        create_left_mask(),
    )
    assert maps.compute_distance() == approx((4 + 0) / 2)
    heads = list  # the maps serve as their own logits
    assert maps.compute_adversarial_losses(heads)["feature_adversarial"] == approx((softplus(-2) + log(2)) / 2)
    assert maps.compute_discriminator_losses(heads)["feature_discriminator"] == approx((softplus(2) + 3 * log(2)) / 2)


def double_red_channel(image):
    return 2 * image[:, :1]


def test_cf_cgan_generator_losses():
    output = InpaintOutput(create_constant(0), {"coarse": create_constant(0.5) + 0.25 * create_left_mask()})
    active, discriminators = ["known_l1", "adversarial"], {"discriminator": double_red_channel}
    terms, _ = create_recipe(CF).compute_generator_losses(
        output, create_constant(0.2), create_left_mask(), active, discriminators
    )
    assert to_floats(terms) == approx({"known_l1": 0.3 / 2, "adversarial": (softplus(-1) + softplus(-1.5)) / 2})


def test_cf_cgan_discriminator_labels_known_patches_real_and_r1_is_lazy():
    def compute_terms(step, discriminator=double_red_channel):
        recipe = create_recipe(CF, "r1_every=4")
        return to_floats(
            recipe.compute_paper_discriminator_losses(
                ImagePair(create_constant(0.5), create_constant(1), create_left_mask(fraction=0.25)),
                discriminator,
                step,
            )
        )

    error = softplus(-2) + 0.25 * softplus(1) + 0.75 * softplus(-1)
    assert compute_terms(1) == approx({"discriminator": error})
    assert compute_terms(4) == approx({"discriminator": error, "r1": 4 * 0.001 * 16 * 2**2})
    assert compute_terms(1, lambda image: double_red_channel(image).mean((2, 3), keepdim=True)) == approx(
        {"discriminator": softplus(-2) + softplus(1)}
    )


def test_bf16_applies_to_real_and_fake_but_not_to_r1():
    gain = 1 + 2**-10  # which is 1 in bf16
    discriminator = nn.Conv2d(3, 1, 1, bias=False)
    discriminator.weight.data = torch.tensor([gain, 0, 0]).view(1, 3, 1, 1)
    with torch.autocast("cpu", torch.bfloat16):
        terms = create_recipe(CF).compute_paper_discriminator_losses(
            ImagePair(create_constant(1), create_constant(1), create_left_mask()), lambda x: discriminator(x).float(), 0
        )
    error = softplus(-1) + (softplus(1) + softplus(-1)) / 2
    assert to_floats(terms) == approx({"discriminator": error, "r1": 0.001 * 16 * gain**2}, rel=1e-6)


def select_red_and_green(image, mask):
    return image[:, :2]


def test_pa_deepfill_generator_losses():
    output = InpaintOutput(
        create_constant(0),
        {"coarse 1/2": create_constant(0.3, 2), "coarse": create_constant(0.6), "refined": create_constant(0.8)},
    )
    active = ["multi_scale", "contextual", "pixel_cross_entropy", "adversarial"]
    terms, _ = create_recipe(PA).compute_generator_losses(
        output, create_constant(0.5), create_left_mask(), active, {"discriminator": select_red_and_green}
    )
    assert to_floats(terms) == approx(
        {
            "multi_scale": 512 * (0.1**2 + 0.1 * 0.2**2),
            "contextual": 512 * 0.3**2 / 2,
            "pixel_cross_entropy": (-0.5 * log(0.8 * 0.2) + log(2)) / 2,
            "adversarial": (0.2**2 + 0.5**2) / 2,
            "cross_entropy": (softplus(-0.8) + softplus(-0.5)) / 2,
        },
        rel=1e-5,
    )


def compute_pa_discriminator_losses(*overrides):
    recipe = create_recipe(PA, "discriminator.strides=[1]", "soft_mask_kernel=1", *overrides)
    return to_floats(
        recipe.compute_paper_discriminator_losses(
            ImagePair(create_constant(0.2), create_constant(0.7), create_left_mask(fraction=0.25)),
            select_red_and_green,
            0,
        )
    )


def test_multi_task_discriminator_predicts_the_known_region():
    expected = {"discriminator": 0.3**2 + 0.25 * 0.2**2 + 0.75 * 0.8**2}
    assert compute_pa_discriminator_losses("losses.cross_entropy=0") == approx(expected)
    expected["discriminator_cross_entropy"] = softplus(-0.7) + 0.25 * softplus(0.2) + 0.75 * softplus(-0.2)
    assert compute_pa_discriminator_losses() == approx(expected)


def test_soft_mask_kernel_affects_only_the_first_target():
    hard, soft = compute_pa_discriminator_losses(), compute_pa_discriminator_losses("soft_mask_kernel=7")
    assert soft["discriminator"] < hard["discriminator"] - 0.05
    assert soft["discriminator_cross_entropy"] == hard["discriminator_cross_entropy"]


@pytest.mark.parametrize(
    ("kind", "generator", "discriminator"), [("patch", 0.8**2, 0.3**2 + 0.2**2), ("sn-patch", -0.2, 0.3 + 1.2)]
)
def test_ablation_discriminators_use_least_squares_and_hinge_losses(kind, generator, discriminator):
    terms = create_recipe(PA, f"discriminator.kind={kind}").compute_adversarial_losses(
        create_constant(0.2), create_left_mask(), select_red_and_green
    )
    assert to_floats(terms) == approx({"adversarial": generator})
    assert compute_pa_discriminator_losses(f"discriminator.kind={kind}") == approx({"discriminator": discriminator})


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (24, 8, 1, 1)])
def test_muon_matches_pytorch_on_flattened_weights(shape):
    weights = [nn.Parameter(torch.randn(shape)) for _ in range(2)]
    reference_weights = [nn.Parameter(weight.detach().flatten(1).clone()) for weight in weights]
    start = torch.stack(reference_weights).detach()
    muon = Muon(weights, 0.1, weight_decay=0.2)
    reference = torch.optim.Muon(reference_weights, 0.1, weight_decay=0.2, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for scale, weight, reference_weight in zip((1, 100), weights, reference_weights):
            weight.grad = scale * torch.randn(shape)
            reference_weight.grad = weight.grad.flatten(1).clone()
        muon.step()
        reference.step()
    update, expected = torch.stack(weights).flatten(2) - start, torch.stack(reference_weights) - start
    assert (update - expected).norm() < 0.02 * expected.norm()  # PyTorch's computes in bf16


def test_rate_factor_warms_up_and_decays():
    settings = plan_new_run({}, ["warmup=0.1", "decay=0.5"])
    assert [settings.get_rate_factor(progress) for progress in (0, 0.05, 0.1, 0.5, 0.75, 1)] == approx(
        [0.02, 0.52, 1, 1, 0.52, 0.02]
    )
    assert {plan_new_run({"preset": CF}, []).get_rate_factor(progress) for progress in (0, 0.5, 1)} == {1}


def test_stage_boundaries_follow_the_shares():
    settings = plan_new_run({}, ["stages=[{share: 1}, {share: 0}, {share: 3}]"])
    assert [settings.get_stage_index(progress) for progress in (0, 0.24, 0.25, 1)] == [0, 0, 2, 2]
