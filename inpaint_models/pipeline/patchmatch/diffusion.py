"""Removes the generator's low-frequency color errors from smooth regions, such as a sky."""

import math

import cv2
import numpy as np
import scipy.sparse.csgraph
import scipy.sparse.linalg

from ...utils.image_ops import dilate_mask, fill_push_pull, resize, resize_mask_conservatively

MAX_UNKNOWN_COUNT = 2500  # approximate; the image is downsampled to meet it
DETAIL_SCALE = 8  # out of 255: the detail at which a pixel's data term has the weight of one neighbor
EDGE_SCALE = 10  # out of 255: the color difference at which the weight of a neighbor falls to 1/e


def _estimate_detail(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Return the absolute Laplacian of the known pixels, interpolated into `hole`. A median filter removes edges."""
    laplacian = np.abs(cv2.Laplacian(image.mean(2), -1, borderType=cv2.BORDER_REPLICATE))
    return np.exp(fill_push_pull(np.log(cv2.medianBlur(laplacian, 5) + 0.1), dilate_mask(hole, 1)))


def smooth_low_frequency_artifacts(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Diffuse the boundary colors into `hole`, without crossing the edges of `image`.

    This solves a screened Poisson equation whose data term grows with the detail around the hole.
    """
    factor = max(2, math.sqrt(np.count_nonzero(hole) / MAX_UNKNOWN_COUNT))
    size = [max(1, round(side / factor)) for side in hole.shape]
    small, small_hole = 255 * resize(image, *size), resize_mask_conservatively(hole, *size)
    if dilate_mask(small_hole, 1).all():
        return image
    data_weights = 1e-4 + (_estimate_detail(small, small_hole)[small_hole] / DETAIL_SCALE) ** 3
    if data_weights.min() > 0.3:
        return image

    indices, colors = np.arange(small_hole.size).reshape(size), small.reshape(small_hole.size, -1)
    first, second = np.append(indices[:-1], indices[:, :-1]), np.append(indices[1:], indices[:, 1:])
    edge_weights = np.exp(-np.square(np.abs(colors[first] - colors[second]).max(1) / EDGE_SCALE))
    graph = scipy.sparse.csr_array((edge_weights, (first, second)), (small_hole.size,) * 2)
    laplacian = scipy.sparse.csr_array(scipy.sparse.csgraph.laplacian(graph + graph.T))[small_hole.ravel()]
    system = laplacian[:, small_hole.ravel()] + scipy.sparse.diags_array(data_weights)
    correction, right_side = np.zeros_like(small), -(laplacian @ colors).astype(float)
    correction[small_hole] = scipy.sparse.linalg.splu(system.tocsc().astype(float)).solve(right_side)
    return image + resize(correction / 255, *hole.shape) * hole[..., None]
