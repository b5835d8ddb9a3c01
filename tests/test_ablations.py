"""Each switch of the papers' ablations has its documented effect, and the run still completes a step."""

from math import log

import pytest
import torch
from runs import CF, PA, create_batch, create_trainer, run_step

from inpaint_models.models.pa_deepfill import GatheredAttention


@pytest.fixture
def run_first_step(make_arguments):
    """Return a function that runs one step of a preset, and returns its `GANTrainStep` and its losses."""

    def run_first_step(preset, overrides=""):
        train_step = create_trainer(make_arguments("stages=[{share: 1}]", *overrides.split(), preset=preset)).train_step
        terms = {name: term.item() for name, term in run_step(train_step).items()}
        assert terms.pop("skipped") == 0
        assert terms["discriminator"] > 0
        return train_step, terms

    return run_first_step


@pytest.mark.parametrize(
    ("overrides", "stages", "perceptual", "logit_size"),
    [
        ("model.enhancers=0 losses.perceptual=0 discriminator.whole_image=true", ["coarse"], False, 1),
        ("losses.perceptual=0 discriminator.whole_image=true", ["coarse", "enhanced"], False, 1),
        ("discriminator.whole_image=true", ["coarse", "enhanced"], True, 1),
        ("", ["coarse", "enhanced"], True, 7),
    ],
)
def test_cf_cgan_ablation_rows(run_first_step, overrides, stages, perceptual, logit_size):
    train_step, terms = run_first_step(CF, overrides)
    assert list(train_step.model(*create_batch()).stages) == stages
    assert ("perceptual" in terms) == perceptual
    assert train_step.discriminators["discriminator"](create_batch()[0]).shape == (2, 1, logit_size, logit_size)


@pytest.mark.parametrize(("pixel", "channel"), [(False, False), (True, False), (False, True), (True, True)])
def test_each_attention_adds_its_gate_to_every_block(run_first_step, pixel, channel):
    train_step, _ = run_first_step(PA, f"model.pixel_attention={pixel} model.channel_attention={channel}")
    blocks = [module for module in train_step.model.modules() if isinstance(module, GatheredAttention)]
    assert len(blocks) == 5
    for block in blocks:
        for name, parameter in block.named_parameters():
            if not name.startswith("body"):
                parameter.data.fill_(-log(3) if name == "pixel.1.bias" else 0)  # gates of a quarter and a half
        x = torch.randn(1, block.body[0].in_channels, 8, 8)
        gain = (0.25 * pixel + 0.5 * channel) or 1
        torch.testing.assert_close(block(x), x + gain * block.body(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize("enhance", [False, True])
def test_refiner_input_is_the_enhanced_or_the_coarse_stage(run_first_step, enhance):
    model, calls, (image, mask) = run_first_step(PA, f"model.enhance={enhance}")[0].model, [], create_batch()
    model.refiner.register_forward_pre_hook(lambda _, inputs: calls.append((inputs[0][:, 3:6] + 1) / 2))
    stages = model(image, mask).stages
    assert ("enhanced" in stages) == enhance
    torch.testing.assert_close(calls[0] * mask, stages["enhanced" if enhance else "coarse"] * mask)


@pytest.mark.parametrize(
    ("overrides", "channels", "entropy_losses"),
    [
        ("", 2, {"cross_entropy", "discriminator_cross_entropy"}),
        ("discriminator.kind=patch", 1, set()),
        ("discriminator.kind=sn-patch", 16, set()),
        ("losses.cross_entropy=0 losses.pixel_cross_entropy=0.01", 2, {"pixel_cross_entropy"}),
    ],
)
def test_pa_deepfill_discriminator_kinds(run_first_step, overrides, channels, entropy_losses):
    train_step, terms = run_first_step(PA, overrides)
    assert train_step.discriminators["discriminator"](*create_batch()).shape[1] == channels
    assert {name for name in terms if "entropy" in name} == entropy_losses


@pytest.mark.parametrize(
    ("overrides", "receptive_field"),
    [
        ("discriminator.strides=[2,1]", 16),
        ("discriminator.strides=[2,2,1] discriminator.head_kernel=3", 30),
        ("", 70),
        ("discriminator.strides=[2,2,2,2,1] discriminator.head_kernel=3", 126),
    ],
)
def test_discriminator_receptive_fields(run_first_step, overrides, receptive_field):
    image = torch.rand(1, 3, 256, 256, requires_grad=True)
    maps = run_first_step(PA, overrides)[0].discriminators["discriminator"](image, None)
    (gradient,) = torch.autograd.grad(maps[0, 0, maps.shape[2] // 2, maps.shape[3] // 2], image)
    assert gradient.any((0, 1, 2)).sum() == receptive_field


def test_loss_weight_scales_only_its_loss(run_first_step):
    (_, baseline), (_, reweighted) = run_first_step(CF), run_first_step(CF, "losses.known_l1=30 losses.r1=0.002")
    assert reweighted == pytest.approx({**baseline, "known_l1": 3 * baseline["known_l1"], "r1": 2 * baseline["r1"]})


def test_vgg_input_follows_vgg_layers_crop_and_images(make_arguments):
    trainer = create_trainer(make_arguments("stages=[{share: 1}]", "vgg_layers=7", "vgg_crop=32", "vgg_images=1"))
    calls = []
    trainer.train_step.recipe.vgg.register_forward_hook(
        lambda _, inputs, maps: calls.append((inputs[0].shape, len(maps)))
    )
    run_step(trainer.train_step)
    assert calls == [((1, 3, 32, 32), 7)] * 2


@pytest.mark.parametrize(
    ("preset", "overrides", "side"),
    [(CF, "accumulate=2 r1_every=2", 64), (PA, "accumulate=2", 64), ("cf-cgan-faces", "judged_size=48", 48)],
)
def test_discriminator_runs_in_bf16_at_judged_size(run_first_step, preset, overrides, side):
    train_step, calls = run_first_step(preset, f"precision=bf16 {overrides}")[0], set()
    first_layer = train_step.discriminators["discriminator"].net[0]
    first_layer.register_forward_hook(lambda _, inputs, output: calls.add((inputs[0].shape[2], output.dtype)))
    run_step(train_step, step=1)
    assert calls == {(side, torch.bfloat16)}
