"""Metrics that need a network. Each extracts the features of an H,W,3 uint8 image once, for many comparisons."""

from pathlib import Path

import cv2
import numpy as np
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance

from ..errors import InputError
from ..models.onnx_runtime import import_onnxruntime
from .vgg import VGG

LPIPS_WEIGHTS = Path(__file__).with_name("lpips_weights") / "vgg.safetensors"
LPIPS_LAYERS = ((1, 2), (2, 2), (3, 3), (4, 3), (5, 3))  # relu1_2 to relu5_3
INCEPTION = "timm/inception_v3.tv_in1k"
INCEPTION_NOTE = f"{INCEPTION}, not the TensorFlow Inception of published FID: do not compare the two"


def _to_signed_tensor(image: np.ndarray, device: torch.device) -> Tensor:
    """Return `image` as 1,3,H,W in [-1, 1]."""
    return torch.tensor(image, device=device).permute(2, 0, 1)[None] / 127.5 - 1


class Lpips:
    """LPIPS 0.1 with a VGG-16 (Zhang et al. 2018). `vgg` is a Hub id or a safetensors file."""

    def __init__(self, vgg: str, device: torch.device) -> None:
        self.network, self.device = VGG(vgg).to(device), device
        widths = [layer.out_channels for layer in self.network.layers if isinstance(layer, nn.Conv2d)]
        if widths != [64] * 2 + [128] * 2 + [256] * 3 + [512] * 6:
            raise InputError(f"{vgg} is not a VGG-16")
        weights = load_file(LPIPS_WEIGHTS)
        self.weights = [weights[f"lin{index}"].to(device) for index in range(len(LPIPS_LAYERS))]

    @torch.inference_mode()
    def extract_features(self, image: np.ndarray) -> list[Tensor]:
        features = self.network(_to_signed_tensor(image, self.device) / 2 + 0.5)
        return [F.normalize(features[layer], eps=1e-10) for layer in LPIPS_LAYERS]

    @torch.inference_mode()
    def compute_distance(self, image: np.ndarray, reference_features: list[Tensor]) -> float:
        layers = zip(self.weights, self.extract_features(image), reference_features, strict=True)
        return sum(float(F.conv2d((a - b) ** 2, weight).mean()) for weight, a, b in layers)


class Identity:
    """The squared distance, 0 to 4, between unit face embeddings. The ONNX model takes 1,3,H,W RGB in [-1, 1]."""

    def __init__(self, path: str) -> None:
        onnxruntime = import_onnxruntime()
        try:
            self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise InputError(f"cannot load the face model {path}: {error}") from error
        self.input = self.session.get_inputs()[0]
        if len(self.input.shape) != 4 or self.input.shape[1] != 3:
            raise InputError(f"the face model must take N,3,H,W, not {self.input.shape}")

    def extract_features(self, image: np.ndarray) -> np.ndarray:
        size = [side if isinstance(side, int) else 160 for side in self.input.shape[:1:-1]]
        face = _to_signed_tensor(cv2.resize(image, size, interpolation=cv2.INTER_AREA), torch.device("cpu"))
        embedding = self.session.run(None, {self.input.name: face.contiguous().numpy()})[0].ravel()
        return embedding / np.linalg.norm(embedding)

    def compute_distance(self, image: np.ndarray, reference_features: np.ndarray) -> float:
        return float(np.square(self.extract_features(image) - reference_features).sum())


class Inception:
    def __init__(self, device: torch.device) -> None:
        self.network = timm.create_model(f"hf-hub:{INCEPTION}", pretrained=True, num_classes=0).eval().to(device)
        self.device = device

    @torch.inference_mode()
    def extract_features(self, image: np.ndarray) -> Tensor:
        # These weights were ported from TensorFlow, and take [-1, 1].
        resized = F.interpolate(_to_signed_tensor(image, self.device), 299, mode="bilinear", antialias=True)
        return self.network(resized)[0].cpu()


def compute_frechet_distance(fake_features: Tensor, real_features: Tensor) -> float:
    """Return the FID between two sets of N,D features."""
    features = torch.cat([fake_features, real_features]).double()
    if len(features) < features.shape[1]:  # projecting onto the samples' span keeps the result, and is much faster
        features = torch.linalg.qr(features.T, mode="r").R.T
    extractor = nn.Identity()
    extractor.num_features = features.shape[1]  # type: ignore[assignment]
    metric = FrechetInceptionDistance(extractor)
    metric.update(features[: len(fake_features)], real=False)
    metric.update(features[len(fake_features) :], real=True)
    return max(0.0, float(metric.compute()))
