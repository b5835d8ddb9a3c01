"""Fine-tunes MediaPipe's face mesh to predict masked landmarks."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from inpaint_models.errors import InputError
from inpaint_models.models.landmark_conditioning import LANDMARKS, get_landmark_indices
from inpaint_models.models.mesh import SIDE, FaceMesh
from inpaint_models.training.labeled_faces import LabeledFaces, load_labeled_faces, sample_portraits
from inpaint_models.training.mask_sampler import MaskSampler
from inpaint_models.training.muon import Muon
from inpaint_models.training.settings import MaskSettings

from .degradations import blur_images, relight_images, simulate_camera
from .loop import HELD_OUT_INTERVAL, run_command, train_supervised

BATCH_SIZE = 24
# The mask kinds for detected faces, and for portraits that the caller declares aligned.
MASK_WEIGHTS = {"face": 0.7, "large": 0.1, "strokes": 0.08, "object": 0.12}, {"huge": 0.7, "large": 0.3}
UNMASKED_PROBABILITY = 0.2  # of a detected face
FACE_PARTS = [get_landmark_indices(name) for name in ("left eye", "right eye", "opening", "lips", "nose")]
IRIS_TO_EYELID = {471: 160, 469: 158, 476: 385, 474: 387}  # MediaPipe's basic mesh has no iris landmarks


def load_mediapipe_weights(path: Path) -> FaceMesh:
    model = FaceMesh()
    with np.load(path) as arrays:
        stem, *body, weight, bias = (torch.from_numpy(array) for array in arrays.values())
    rows = [3 * IRIS_TO_EYELID.get(index, index) + axis for index in LANDMARKS for axis in (0, 1)]  # without z
    tensors = torch.cat([stem, 0 * stem[:, :1]], 1), *body, weight[rows], bias[rows]
    model.load_state_dict(dict(zip(model.state_dict(), tensors, strict=True)))
    return model


def sample_batch(faces: LabeledFaces, mask_pools: list[Tensor], count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return images, masks and landmarks. The first half is degraded, and the last quarter is well aligned."""
    detected_count, aligned_count, degraded_count = count - count // 4, count // 4, count // 2
    detected = sample_portraits(faces, detected_count, SIDE, jitter_std=0.07, yaw_probability=0.35)
    aligned = sample_portraits(faces, aligned_count, SIDE, jitter_std=0.015, yaw_probability=0)
    image, landmarks = map(torch.cat, zip(detected, aligned))
    blurred = blur_images(image[:degraded_count], 2.2 * torch.rand(degraded_count) ** 3)
    image[:degraded_count] = simulate_camera(relight_images(blurred))
    counts = detected_count, aligned_count
    mask = torch.cat([pool[torch.randint(len(pool), (n,))] for pool, n in zip(mask_pools, counts)])
    mask[:detected_count] &= torch.rand(detected_count, 1, 1, 1) > UNMASKED_PROBABILITY
    return image, mask.float(), landmarks


def compute_errors(model: FaceMesh, image: Tensor, mask: Tensor, landmarks: Tensor) -> dict[str, Tensor]:
    """Return the mean landmark error, and the same after subtracting the mean offset of each face part."""
    error = model(image, mask) - landmarks
    shape_error = torch.cat([error[:, part] - error[:, part].mean(1, keepdim=True) for part in FACE_PARTS], 1)
    return {"error": error.norm(dim=-1).mean(), "shape_error": shape_error.norm(dim=-1).mean()}


def train_mesh(options: Namespace) -> None:
    if len(options.photos) != len(options.labels):
        raise InputError("give one file of --labels for each set of --photos")
    start = FaceMesh.from_pretrained(options.start) if options.start.is_dir() else load_mediapipe_weights(options.start)
    model = FaceMesh()  # a loaded model would record its local path
    model.load_state_dict(start.state_dict())
    torch.nn.Module.to(model, memory_format=torch.channels_last)
    faces, validation_faces = load_labeled_faces(options.photos, options.labels, lambda i: i % HELD_OUT_INTERVAL == 0)
    rng = np.random.default_rng(options.seed)
    mask_pools = [MaskSampler(MaskSettings(masks=each), SIDE).sample_masks(rng, 2048, SIDE) for each in MASK_WEIGHTS]
    validation_batch = sample_batch(validation_faces, mask_pools, 16 * BATCH_SIZE)
    pointwise = {p for p in model.layers.parameters() if p.shape[2:] == (1, 1)}
    optimizers = (
        Muon([p for p in model.parameters() if p in pointwise], options.learning_rate, weight_decay=0),
        torch.optim.Adam([p for p in model.parameters() if p not in pointwise], betas=(0.9, 0.99)),
    )
    train_supervised(
        model,
        optimizers,
        lambda _: torch.stack([*compute_errors(model, *sample_batch(faces, mask_pools, BATCH_SIZE)).values()]).sum(),
        lambda step, progress: options.learning_rate * min(1, step / 100) * (1 - progress),
        lambda: compute_errors(model, *validation_batch),
        options.output,
        batch_size=BATCH_SIZE,
        max_minutes=options.max_minutes,
    )


def main(arguments: list[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m scripts.face_training.mesh", description=__doc__)
    add = parser.add_argument
    add("--photos", nargs="+", required=True, help="sets of portraits, or of any photos with faces")
    add("--labels", nargs="+", type=Path, required=True, help="a file for each set, from scripts/label_faces.py")
    add("--start", type=Path, required=True, help="a face mesh, or the output of scripts/extract_mesh.py")
    add("--max-minutes", type=float, default=30)
    add("--learning-rate", type=float, default=1e-3)
    return run_command(train_mesh, parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
