"""Scores that compare two H,W,3 uint8 images pixel by pixel. The app imports this module, so it loads no model."""

import math

import cv2
import numpy as np


def compute_psnr(mean_squared_error: float) -> float:
    """Return the PSNR of values in [0, 1], at most 100 dB."""
    return -10 * math.log10(max(mean_squared_error, 1e-10))


def compute_ssim(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean SSIM of two float images in [0, 1]: Gaussian window 11, sigma 1.5, zero padding."""

    def blur(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (11, 11), 1.5, borderType=cv2.BORDER_CONSTANT)

    first_mean, second_mean = blur(first), blur(second)
    mean_product, mean_squares = first_mean * second_mean, first_mean**2 + second_mean**2
    covariance = blur(first * second) - mean_product
    variances = blur(first**2 + second**2) - mean_squares
    c1, c2 = 0.01**2, 0.03**2
    ssim = (2 * mean_product + c1) * (2 * covariance + c2) / ((mean_squares + c1) * (variances + c2))
    return float(ssim.mean(dtype=np.float64))


def compute_pixel_scores(result: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Return L1, PSNR and SSIM, on values in [0, 1]."""
    a, b = result / np.float32(255), truth / np.float32(255)
    psnr = compute_psnr(np.square(a - b).mean(dtype=np.float64))
    return {"l1": float(np.abs(a - b).mean()), "psnr": psnr, "ssim": compute_ssim(a, b)}


def compute_hole_scores(result: np.ndarray, truth: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """Return L1 in `mask`, and `detail`: the ratio of the mean absolute Laplacians of `result` and `truth` there."""
    if not mask.any():
        return {"hole_l1": 0.0, "detail": 1.0}
    result_detail, true_detail = (
        np.abs(cv2.Laplacian(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.CV_32F))[mask].mean() + 1e-3
        for image in (result, truth)
    )
    hole_l1 = float(cv2.absdiff(result, truth)[mask].mean() / 255)
    return {"hole_l1": hole_l1, "detail": float(result_detail / true_detail)}
