import json
import math

import pytest
import timm
import torch
import torch.nn.functional as F

from inpaint_models.models.locator import FaceLocator, get_cell_centers
from inpaint_models.models.ops import normalize
from scripts.face_training import locator_views
from scripts.face_training.locator import create_from_backbone, main, predict_tiled
from scripts.face_training.locator_data import FACE, HARD_NEGATIVE, PADDING_LABEL, UNCERTAIN, LabeledImages
from scripts.face_training.locator_loss import assign_targets, compute_losses
from scripts.face_training.locator_views import ViewBatch, ViewSynthesizer

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    """The directory of a MobileNetV2 with random weights, and that network."""
    torch.manual_seed(0)
    directory, network = tmp_path_factory.mktemp("mobilenet"), timm.create_model("mobilenetv2_100")
    timm.models._hub.save_for_hf(network, directory, safe_serialization=True)
    return str(directory), network


def create_view_batch(label, visibility):
    image = torch.zeros(1, 3, 128, 128)
    return ViewBatch(image, image[:, :1], torch.tensor([[label]]), torch.tensor([[visibility]]))


def test_trunk_is_initialized_as_timm_mobilenet(mobilenet):
    (directory, reference), image = mobilenet, torch.rand(2, 3, 64, 64)
    model, x = create_from_backbone(directory), normalize(image)
    expected = reference.blocks[:6](reference.bn1(reference.conv_stem(x)))
    assert torch.allclose(model.coarse(model.fine(torch.cat([x, image[:, :1]], 1))), expected, atol=1e-2)


def test_view_labels_match_the_rendered_faces(monkeypatch):
    for name in ("relight_images", "simulate_camera"):
        monkeypatch.setattr(locator_views, name, lambda images: images)
    pixels = torch.zeros(2, 3, 256, 256, dtype=torch.uint8)
    pixels[0, 0, 176:208, 112:144] = 255  # the mouth of the only portrait; the only scene is black
    images = LabeledImages(pixels, torch.tensor([[[0.5, 0.5, 1, 0, FACE]], [PADDING_LABEL]]), portrait_count=1)
    batch = ViewSynthesizer(images, torch.zeros(1, 1, 128, 128, dtype=torch.bool), 32, CPU).create_batch()
    x, y, side, angle, label_class = batch.labels.unbind(-1)
    mouths = torch.stack([x - side / 4 * angle.sin(), y + side / 4 * angle.cos()], -1)
    red = F.grid_sample(batch.image[:, :1], mouths[:, None] / 64 - 1, align_corners=False)[:, 0, 0]
    is_visible_face = (label_class == FACE) & (batch.visibility > 0.95)
    assert is_visible_face.sum() >= 3
    assert red[is_visible_face].min() > 0.7


@pytest.mark.parametrize(
    ("side", "label_class", "visibility", "expected"),
    [
        (100, FACE, 0.6, "positive"),
        (100, FACE, 0.15, "ignored"),
        (100, FACE, 0.0, "negative"),
        (100, UNCERTAIN, 1.0, "ignored"),
        (100, HARD_NEGATIVE, 1.0, "negative"),
        (400, FACE, 1.0, "negative"),
    ],
)
def test_target_assignment(side, label_class, visibility, expected):
    targets = assign_targets(create_view_batch([64, 64, side, 0, label_class], visibility))
    assert targets.is_positive[0].nonzero()[:, 0].tolist() == ([27, 28, 35, 36] if expected == "positive" else [])
    assert targets.is_negative[0, 27] == (expected == "negative")
    assert targets.is_negative[0, 0]


def test_losses_match_their_formulas():
    targets = assign_targets(create_view_batch([64, 64, 100, 0, FACE], 1.0))
    poses = torch.tensor([67, 60, 100, 0.1]).expand(1, 64, 4)
    cross_entropy, pose_error = compute_losses(torch.zeros(1, 64), poses, targets)
    assert cross_entropy.item() == pytest.approx(math.log(2) * (4 + 52) / 4)  # eight cells near the face are ignored
    assert pose_error.item() == pytest.approx(0.03 + 0.04 + 0.4 * 0.1)


def test_tiled_prediction_returns_the_cells_of_each_view():
    def predict(image, mask):
        centers = get_cell_centers(image.shape[2] // 16, image.shape[3] // 16, CPU).expand(len(image), -1, -1)
        return F.avg_pool2d(image[:, 0], 16).flatten(1), F.pad(centers, (0, 2))

    image = torch.rand(8, 3, 128, 128)
    for actual, expected in zip(predict_tiled(predict, ViewBatch(image, image, None, None)), predict(image, None)):
        assert torch.allclose(actual, expected)


def test_command_trains_a_locator_and_refuses_to_overwrite_it(photos, mobilenet, tmp_path, capsys):
    labels_path, output = tmp_path / "labels.json", tmp_path / "out"
    options = ["--faces", photos, "--scenes", photos, "--labels", labels_path, "--backbone", mobilenet[0]]
    options = [*map(str, options), "--output", str(output), "--max-steps", "4", "--batch-size", "4"]
    labels_path.write_text(json.dumps([[]] * 23))
    assert main(options) == 1
    assert "labels 23 photos" in capsys.readouterr().err
    labels_path.write_text(json.dumps([[[0.5, 0.4, 0.3, 0.1, FACE], [0.2, 0.2, 0.2, 0, HARD_NEGATIVE]]] * 24))
    assert main(options) == 0
    assert json.loads((output / "config.json").read_text())["_training"]["steps"] == 4
    assert FaceLocator.from_pretrained(output).fine[0].weight[:, 3].any()  # the mask's weights are initialized to zero
    assert main(options) == 1
    assert "already holds a model" in capsys.readouterr().err
