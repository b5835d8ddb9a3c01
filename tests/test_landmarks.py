"""The face mesh, and the landmark map that is rasterized from it."""

import numpy as np
import pytest
import skimage.data
import skimage.draw
import torch
import torch.nn.functional as F
from huggingface_hub import ModelCard

from inpaint_models import InputError
from inpaint_models.faces.alignment import get_alignment_keypoints
from inpaint_models.hub import released
from inpaint_models.models import ExtendedCFCGANModel
from inpaint_models.models.landmark_conditioning import (
    get_landmark_indices,
    interpolate_arc,
    rasterize_landmarks,
    render_landmark_map,
)
from inpaint_models.models.mesh import FaceMesh

KEYPOINTS = np.array([68 + 84j, 112 + 86j, 89 + 124j])  # the eyes and the mouth of the 180-pixel `portrait`


@pytest.fixture(scope="module")
def mesh():
    return FaceMesh.from_pretrained(released.DIRECTORY / released.MESH).requires_grad_(False)


@pytest.fixture(scope="module")
def portrait():
    return torch.from_numpy(skimage.data.astronaut()[17:197, 135:315].copy()).permute(2, 0, 1)[None] / 255


@pytest.fixture(scope="module")
def landmarks(mesh, portrait):
    return mesh(portrait, 0 * portrait[:, :1])


def create_mask(box):
    mask = torch.zeros(1, 1, 180, 180)
    mask[0, 0][box] = 1
    return mask


@pytest.mark.parametrize("box", [np.s_[:0, :0], np.s_[70:100, 45:135], np.s_[113:150, 55:125], np.s_[:, :90]])
def test_mesh_locates_visible_and_hidden_keypoints(mesh, portrait, box):
    mask = create_mask(box)
    actual = mesh(portrait, mask)
    assert abs(get_alignment_keypoints(180 * torch.view_as_complex(actual[0]).numpy()) - KEYPOINTS).max() < 6
    assert torch.equal(mesh(portrait * (1 - mask), mask), actual)


@pytest.mark.parametrize("part", ["opening", "face"])
def test_rasterizer_matches_scikit_image(landmarks, part):
    actual = getattr(rasterize_landmarks(landmarks, 300, 400, point_count=400), part)[0].numpy()
    top, bottom = (interpolate_arc(landmarks, f"{part} {name}", 200)[0] for name in ("top", "bottom"))
    outline = torch.cat([top, bottom.flip(0)]).flip(1).numpy() * (300, 400) - 0.5
    expected = skimage.draw.polygon2mask((300, 400), outline)
    assert actual.sum() == pytest.approx(expected.sum(), rel=0.02)
    assert np.sum((actual > 0.5) != expected) < 0.02 * expected.sum()


def test_lips_take_their_visible_color_or_the_default(portrait, landmarks):
    masks = rasterize_landmarks(landmarks, 180, 180)
    lips = masks.upper_lip + masks.lower_lip > 0.5
    painted = torch.where(lips, torch.tensor([0.7, 0.0, 0.1]).view(3, 1, 1), portrait)

    def measure_redness(image, mask):
        red, green, _ = render_landmark_map(landmarks, image, mask)[0, -3:][:, lips[0]].mean(1)
        return red - green

    half, whole = create_mask(np.s_[113:150, :90]), create_mask(np.s_[113:150])
    assert measure_redness(painted, half) > 3 * measure_redness(painted, whole) > 0
    assert measure_redness(painted, whole) == measure_redness(portrait, whole)
    gray = portrait.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    assert measure_redness(gray, whole) == pytest.approx(0, abs=1e-3)


def test_hidden_irises_are_lighter_under_lighter_brows(landmarks):
    masks, skin = rasterize_landmarks(landmarks, 180, 180), torch.tensor([0.8, 0.6, 0.5]).view(1, 3, 1, 1)

    def estimate_iris_color(brow_ratio):
        image = skin * torch.lerp(torch.ones(()), torch.tensor(brow_ratio), masks.brows)
        offsets = render_landmark_map(landmarks, image, (masks.eyes > 0)[None])[0, -3:] / 4
        return skin.flatten() + offsets[:, masks.irises[0] > 0.99].mean(1)

    assert (estimate_iris_color(0.9) > 1.1 * estimate_iris_color(0.3)).all()


@torch.no_grad()
def test_released_model_draws_the_mouth_at_its_landmarks(portrait, landmarks):
    model, mask = ExtendedCFCGANModel.from_pretrained("cf-cgan-faces"), create_mask(np.s_[112:158, 55:125])
    portrait, mask = F.interpolate(portrait, 256, mode="bicubic").clamp(0, 1), F.interpolate(mask, 256)
    teeth_rows = []
    for offset in (0, 0.03):
        moved = landmarks.clone()
        moved[:, get_landmark_indices("lips") + get_landmark_indices("opening"), 1] += offset
        sample = model(portrait, mask, conditioning=render_landmark_map(moved, portrait, mask)).sample
        red, green, _ = sample[0, :, 160:224, 118:138]
        teeth_rows.append(int((red - green).mean(1).argmin()))
    assert teeth_rows[1] - teeth_rows[0] == pytest.approx(0.03 * 256, abs=2)


def test_sketch_and_prior_are_mutually_exclusive():
    with pytest.raises(InputError, match="sketch=False"):
        ExtendedCFCGANModel(width=2, compact=True, sketch=True, prior="some/prior")


def test_model_with_a_mesh_is_saved_with_its_terms(tmp_path):
    ExtendedCFCGANModel(width=2, blocks=0, compact=True, sketch=True, subject="faces").save_pretrained(tmp_path)
    assert "MediaPipe's (Copyright Google LLC" in (tmp_path / "LICENSE.md").read_text("utf-8")
    assert ModelCard.load(tmp_path / "README.md").data.license_name == "non-commercial-research"
