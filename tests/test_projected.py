"""The frozen networks of the losses, and the losses on the backbone."""

import cv2
import pytest
import torch
import torchvision
from helpers import create_test_photo
from safetensors.torch import save_file
from torch import nn

from inpaint_models.errors import InputError
from inpaint_models.evaluation.vgg import VGG
from inpaint_models.training.losses import limit_size
from inpaint_models.training.projected import Backbone, DiscriminatorHeads, crop_at_random_offset
from inpaint_models.training.settings import LossSettings


def to_tensor(image):
    return torch.from_numpy(image.copy()).permute(2, 0, 1)[None] / 255


@pytest.fixture(scope="module")
def backbone():
    return Backbone(LossSettings(losses={}).backbone)


def test_distance_grows_with_blur_and_covers_only_the_hole(backbone):
    real, mask = to_tensor(create_test_photo(96, 384)), torch.zeros(1, 1, 96, 384)
    mask[..., :48] = 1
    slight_blur, strong_blur = (
        to_tensor(cv2.GaussianBlur(create_test_photo(96, 384), (0, 0), sigma)) for sigma in (1, 4)
    )
    distant_blur = torch.cat([real[..., :256], strong_blur[..., 256:]], 3)
    distances = [backbone(fake, real, mask).compute_distance() for fake in (distant_blur, slight_blur, strong_blur)]
    assert distances[0] < 1e-6 < distances[1] < distances[2]


def test_heads_learn_to_detect_blur_and_give_the_generator_a_gradient(backbone):
    real, fake = (
        to_tensor(create_test_photo()),
        to_tensor(cv2.GaussianBlur(create_test_photo(), (0, 0), 3)).requires_grad_(),
    )
    maps = backbone(fake, real, torch.ones_like(fake[:, :1]))
    heads = DiscriminatorHeads(backbone.channel_counts)
    optimizer = torch.optim.Adam(heads.parameters(), 1e-3)
    for _ in range(20):
        optimizer.zero_grad()
        maps.compute_discriminator_losses(heads)["feature_discriminator"].backward()
        optimizer.step()
    assert fake.grad is None
    real_loss = backbone(real, real, maps.mask).compute_adversarial_losses(heads)["feature_adversarial"]
    fake_loss = maps.compute_adversarial_losses(heads)["feature_adversarial"]
    assert fake_loss > 2 * real_loss
    fake_loss.backward()
    assert fake.grad.any()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_cropping_and_downsampling_keep_the_inputs_aligned(count):
    real, mask = torch.rand(count, 3, 96, 96), torch.zeros(count, 1, 96, 96)
    mask[..., 70:90, 4:30] = 1
    fake, real, mask = crop_at_random_offset(*limit_size(real + mask, real, mask, 48))
    assert mask.shape == (count, 1, 36, 36)
    torch.testing.assert_close(fake, real + mask)


def test_backbone_directory_without_a_model_is_an_error(tmp_path):
    with pytest.raises(InputError, match="cannot load the backbone"):
        Backbone(str(tmp_path))


def save_narrow_vgg(path, config_name, batch_norm=False):
    config = [item if item == "M" else 8 for item in torchvision.models.vgg.cfgs[config_name]]
    layers = torchvision.models.vgg.make_layers(config, batch_norm)
    save_file(layers.state_dict(prefix="features."), path)
    return layers


@pytest.mark.parametrize("average_pooling", [False, True])
@pytest.mark.parametrize(
    ("config_name", "conv_count", "last_layer", "end"), [("D", None, (5, 3), 30), ("E", 14, (5, 2), 32)]
)
def test_vgg_16_and_19_match_torchvision(tmp_path, config_name, conv_count, last_layer, end, average_pooling):
    layers, image = save_narrow_vgg(tmp_path / "vgg.safetensors", config_name), torch.rand(1, 3, 32, 32)
    expected = torchvision.transforms.functional.normalize(image, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    for layer in layers[:end]:
        expected = (nn.AvgPool2d(2) if average_pooling and isinstance(layer, nn.MaxPool2d) else layer)(expected)
    *_, (key, features) = VGG(str(tmp_path / "vgg.safetensors"), conv_count, average_pooling)(image).items()
    assert key == last_layer
    torch.testing.assert_close(features, expected)


def test_vgg_with_batch_norm_is_an_error(tmp_path):
    save_narrow_vgg(tmp_path / "vgg.safetensors", "A", batch_norm=True)
    with pytest.raises(InputError, match="as a VGG without BatchNorm"):
        VGG(str(tmp_path / "vgg.safetensors"))
