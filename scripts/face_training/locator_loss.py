"""The targets and losses of the locator's output cells."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from inpaint_models.models.locator import PORTRAIT_SIDES, STRIDE, VIEW_SIZE, get_cell_centers

from .locator_data import FACE, HARD_NEGATIVE
from .locator_views import ViewBatch

# A face is a positive if its visible fraction is above the first, and background if it is below the second.
MIN_POSITIVE_VISIBILITY, MAX_NEGATIVE_VISIBILITY = 0.25, 0.08


class Targets(NamedTuple):
    is_positive: Tensor  # N,cells; a cell that is neither positive nor negative is ignored
    is_negative: Tensor
    has_pose: Tensor  # the cells of the pose loss
    poses: Tensor  # N,cells,4


def assign_targets(batch: ViewBatch) -> Targets:
    """Assign each cell to the nearest face. A face that is much too large for the view is background."""
    side, label_class = batch.labels[:, None, :, 2], batch.labels[:, None, :, 4]
    centers = get_cell_centers(VIEW_SIZE // STRIDE, VIEW_SIZE // STRIDE, batch.image.device)
    distances = (centers[:, None] - batch.labels[:, None, :, :2]).norm(dim=-1) / side.clamp(min=80)  # N,cells,K
    is_visible = batch.visibility[:, None] > MAX_NEGATIVE_VISIBILITY
    may_be_face = (label_class != HARD_NEGATIVE) & is_visible & (side < 1.7 * PORTRAIT_SIDES[1])
    is_face = may_be_face & (label_class == FACE) & (side > 0.9 * PORTRAIT_SIDES[0]) & (side < 1.1 * PORTRAIT_SIDES[1])
    distance, index = distances.masked_fill(~is_face, 9).min(-1)
    return Targets(
        is_positive=(distance < 0.15) & (batch.visibility.gather(1, index) > MIN_POSITIVE_VISIBILITY),
        is_negative=~(may_be_face & (distances < 0.33)).any(-1),
        has_pose=distance < 0.24,
        poses=batch.labels[..., :4].gather(1, index[..., None].expand(-1, -1, 4)),
    )


def compute_pose_errors(poses: Tensor, expected: Tensor) -> Tensor:
    """Return the absolute errors of x and y relative to the side, of the side's logarithm, and of the rotation."""
    shift = (poses[..., :2] - expected[..., :2]) / expected[..., 2:3]
    log_scale = (poses[..., 2:3] / expected[..., 2:3]).log()
    return torch.cat([shift, log_scale, poses[..., 3:] - expected[..., 3:]], -1).abs()


def compute_losses(logits: Tensor, poses: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy per positive cell, and the mean pose error."""
    cross_entropy = F.binary_cross_entropy_with_logits(logits, targets.is_positive.float(), reduction="none")
    errors = compute_pose_errors(poses, targets.poses)
    errors = errors[..., :2].sum(-1) + 0.4 * errors[..., 2:].sum(-1)  # scale and rotation displace an eye less
    return (
        (cross_entropy * (targets.is_positive | targets.is_negative)).sum() / targets.is_positive.sum().clamp(min=1),
        (errors * targets.has_pose).sum() / targets.has_pose.sum().clamp(min=1),
    )
