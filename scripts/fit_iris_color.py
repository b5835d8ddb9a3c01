"""Fits `IRIS_WEIGHTS` of models/landmark_conditioning.py by ridge regression. Every tenth portrait is held out.

python scripts/fit_iris_color.py FACES/train-*.parquet
"""

import io
import sys

import numpy as np
import pyarrow.parquet
import torch
from PIL import Image

from inpaint_models.faces import FaceDetector
from inpaint_models.hub import released
from inpaint_models.models.landmark_conditioning import compute_iris_features, compute_mean_color, rasterize_landmarks
from inpaint_models.models.mesh import SIDE

RIDGE = 1.0


def main(*table_paths: str) -> None:
    mesh, rows = FaceDetector().get_network(released.MESH), []
    for row in pyarrow.parquet.read_table(list(table_paths))["image"].to_pylist():
        pixels = np.asarray(Image.open(io.BytesIO(row["bytes"])).convert("RGB").resize((SIDE, SIDE))) / np.float32(255)
        landmarks = torch.from_numpy(mesh(pixels, np.zeros((SIDE, SIDE), bool))[0])[None]
        image, masks = torch.from_numpy(pixels).permute(2, 0, 1)[None], rasterize_landmarks(landmarks, SIDE, SIDE, 24)
        skin, features = compute_iris_features(image, 1 - masks.eyes, masks)
        rows.append((features, skin, compute_mean_color(image, torch.ones(()), masks.irises, skin)))
    features, skin, iris = map(torch.cat, zip(*rows))
    is_held_out = torch.arange(len(rows)) % 10 == 9
    x, y = features[~is_held_out], ((iris + 0.005) / (skin + 0.005)).log()[~is_held_out]
    weights = torch.linalg.solve(x.T @ x + RIDGE * torch.eye(x.shape[1]), x.T @ y)
    print(weights.double().numpy().round(2).tolist())
    for name, log_ratio in (("regression", features @ weights), ("constant ratio", y.mean(0))):
        print(f"{name}: held-out L1 error {255 * (skin * log_ratio.exp() - iris)[is_held_out].abs().mean():.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
