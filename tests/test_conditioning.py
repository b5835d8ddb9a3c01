"""Training with a prior or with landmark maps, and training of the face mesh."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import skimage.data
import torch
import torch.nn.functional as F
from runs import create_loader, run_training

from inpaint_models.hub import released
from inpaint_models.models import InpaintModel
from inpaint_models.models.landmark_conditioning import LANDMARKS, rasterize_landmarks
from inpaint_models.models.mesh import FaceMesh
from inpaint_models.training.conditioning import MeshLandmarkBatches, PriorBatches
from inpaint_models.training.labeled_faces import LabeledFaces, sample_portraits
from inpaint_models.training.plan import plan_new_run
from scripts.face_training import mesh

MESH_DIRECTORY = released.DIRECTORY / released.MESH


@pytest.fixture(scope="module")
def portrait():
    return torch.from_numpy(skimage.data.astronaut()[17:197, 135:315].copy()).permute(2, 0, 1)[None] / 255


@pytest.fixture(scope="module")
def landmarks(portrait):
    with torch.no_grad():
        return FaceMesh.from_pretrained(MESH_DIRECTORY)(portrait, 0 * portrait[:, :1])


@pytest.fixture
def labels_path(landmarks, tmp_path):
    points = np.zeros((478, 2))
    points[list(LANDMARKS)] = landmarks[0]
    (path := tmp_path / "meshes.json").write_text(json.dumps([[points.tolist()]] * 24))
    return path


def test_prior_dropout_zeroes_whole_examples(photos):
    settings = plan_new_run({"data": str(photos)}, ["load_size=96", "prior_reuse=1", "prior_dropout=0.25", "ghosts=0"])
    with create_loader(settings) as loader:
        batches = PriorBatches(loader, settings, prior=lambda image, _: torch.ones_like(image))
        means = batches.get_batch(200, 32)[2].mean((1, 2, 3))
    assert set(means.tolist()) == {0, 1}
    assert means.mean() == pytest.approx(0.75, abs=0.08)


def test_training_uses_the_landmarks_of_the_unmasked_face(portrait):
    model, mask = InpaintModel.from_pretrained("cf-cgan-faces"), torch.zeros(1, 1, 180, 180)
    mask[..., 113:150, :] = 1
    *_, conditioning = MeshLandmarkBatches(SimpleNamespace(get_batch=lambda *_: (portrait, mask)), model).get_batch(
        1, 180
    )
    assert torch.equal(conditioning, model.render_landmarks(portrait, 0 * mask))
    assert not torch.equal(conditioning, model.render_landmarks(portrait, mask))


def test_new_model_trains_on_labeled_landmarks_and_keeps_the_released_mesh(make_arguments, labels_path, tmp_path):
    assert run_training(make_arguments("model.sketch=true", f"landmarks={labels_path}", steps=2)) == 0
    model = InpaintModel.from_pretrained(tmp_path / "run/model")
    assert model.state_dict()["levels.0.sketched.read.weight"].any()  # initialized to zero
    assert all(map(torch.equal, model.mesh.parameters(), FaceMesh.from_pretrained(MESH_DIRECTORY).parameters()))
    assert model.config["_training"][0]["settings"]["landmarks"] == "meshes.json"
    assert "MediaPipe" in (tmp_path / "run/model/README.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("sketch", "content", "message"),
    [(False, "[]", "for a model with `sketch`"), (True, "[]", "labels 0 photos"), (True, "{", "not a file of meshes")],
)
def test_bad_labels_are_refused_before_any_write(make_arguments, tmp_path, capsys, sketch, content, message):
    (tmp_path / "meshes.json").write_text(content)
    assert run_training(make_arguments(f"model.sketch={sketch}", f"landmarks={tmp_path / 'meshes.json'}")) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("run/*"))


def test_landmarks_follow_the_pixels_under_yaw_and_mirroring(landmarks):
    shapes = rasterize_landmarks(landmarks, 256, 256)
    image = (255 * torch.stack([shapes.eyes, shapes.opening, shapes.nose], 3)[0]).byte()
    faces = LabeledFaces([image], torch.tensor([[0.5 + 0.5j, 1]]), torch.view_as_complex(landmarks - 0.5))
    portraits, sampled_landmarks = sample_portraits(faces, 24, 192, jitter_std=0.08, yaw_probability=0.5)
    shapes = rasterize_landmarks(sampled_landmarks, 192, 192)
    expected = torch.stack([shapes.eyes, shapes.opening, shapes.nose], 1)
    assert F.cosine_similarity(portraits.flatten(2), expected.flatten(2), dim=2).min() > 0.9


def test_mesh_command_starts_from_mediapipe_weights(photos, labels_path, tmp_path):
    stem, *body, _, _ = (tensor.numpy() for tensor in FaceMesh.from_pretrained(MESH_DIRECTORY).state_dict().values())
    bias = np.arange(1404, dtype=np.float32) % 191
    np.savez(tmp_path / "mesh.npz", stem[:, :3], *body, np.zeros((1404, 32, 3, 3), np.float32), bias)
    options = ["--photos", photos, "--labels", labels_path, "--start", tmp_path / "mesh.npz", "--output", tmp_path]
    assert mesh.main([*map(str, options), "--max-minutes", "1e-9"]) == 0  # one step
    trained = FaceMesh.from_pretrained(tmp_path)
    assert trained.out.bias[:2].tolist() == pytest.approx(bias[3 * LANDMARKS[0] :][:2], abs=0.2)
    assert trained.out.weight.any()


def test_fine_tuned_mesh_does_not_record_its_source_path(photos, labels_path, tmp_path):
    options = ["--photos", photos, "--labels", labels_path, "--start", MESH_DIRECTORY, "--output", tmp_path]
    assert mesh.main([*map(str, options), "--max-minutes", "1e-9"]) == 0
    assert str(MESH_DIRECTORY) not in (tmp_path / "config.json").read_text()


def test_mesh_command_names_a_label_file_without_meshes(photos, tmp_path, capsys):
    (path := tmp_path / "eyes.json").write_text("[[[0.4, 0.5]]]")
    options = ["--photos", photos, "--labels", path, "--start", MESH_DIRECTORY, "--output", tmp_path]
    assert mesh.main(list(map(str, options))) == 1
    assert f"error: {path} is not a file of meshes" in capsys.readouterr().err
