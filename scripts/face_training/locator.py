"""Trains the face locator on aligned portraits that are composited into scenes."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from inpaint_models.errors import InputError
from inpaint_models.models.locator import STRIDE, VIEW_SIZE, FaceLocator
from inpaint_models.training.projected import load_timm_model
from inpaint_models.utils.device import has_native_bf16, resolve_device

from .locator_data import create_mask_pool, load_images
from .locator_loss import assign_targets, compute_losses, compute_pose_errors
from .locator_views import ViewBatch, ViewSynthesizer
from .loop import get_cosine_factor, run_command, train_supervised

POSE_LOSS_WEIGHT = 10
BATCHES_PER_SYNTHESIS = 4  # synthesis launches many small kernels, whatever the number of views


def create_from_backbone(source: str) -> FaceLocator:
    """Return a new locator with the weights of timm's MobileNetV2, whose layers are in the same order."""
    model, (stem, *pretrained_tensors) = FaceLocator(), load_timm_model(source).state_dict().values()
    tensors = [*model.fine.state_dict().values(), *model.coarse.state_dict().values()]
    try:
        tensors[0].zero_()[:, :3] = stem
        for tensor, pretrained_tensor in zip(tensors[1:], pretrained_tensors):
            tensor.copy_(pretrained_tensor.view_as(tensor))
    except RuntimeError as error:
        raise InputError(f"{source} is not a MobileNetV2: {error}") from error
    with torch.no_grad():
        model.out.weight.mul_(0.1)
        model.out.bias.zero_()[0] = -3  # few cells contain a face
    return model


def predict_tiled(model: FaceLocator, batch: ViewBatch) -> tuple[Tensor, Tensor]:
    """Run `model` on 2×2 mosaics of the views, so that it cannot rely on padding, and return each view's outputs."""

    def join_tiles(views: Tensor) -> Tensor:
        return views.unflatten(0, (-1, 2, 2)).permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)

    def split_tiles(values: Tensor) -> Tensor:
        return values.unflatten(1, (2, VIEW_SIZE // STRIDE, 2, -1)).transpose(2, 3).flatten(3, 4).flatten(0, 2)

    logits, poses = map(split_tiles, model(join_tiles(batch.image), join_tiles(batch.mask)))
    index = torch.arange(len(poses), device=poses.device)
    tile_offsets = VIEW_SIZE * torch.stack([index % 2, index // 2 % 2, 0 * index, 0 * index], -1)
    return logits, poses - tile_offsets[:, None]


def validate_locator(model: FaceLocator, batch: ViewBatch) -> dict[str, Tensor]:
    """Return the recall of cells, the fraction of views with a false positive, and the center error over the side."""
    targets, (logits, poses) = assign_targets(batch), model(batch.image, batch.mask)
    return {
        "recall": (logits > 0)[targets.is_positive].float().mean(),
        "false_alarms": ((logits > 0) & targets.is_negative).any(1).float().mean(),
        "centre_error": compute_pose_errors(poses, targets.poses)[targets.is_positive][:, :2].norm(dim=1).mean(),
    }


def _iterate_batches(synthesizer: ViewSynthesizer) -> Iterator[ViewBatch]:
    while True:
        yield from map(ViewBatch, *(tensor.chunk(BATCHES_PER_SYNTHESIS) for tensor in synthesizer.create_batch()))


def train_locator(options: Namespace) -> None:
    batch_size, device = options.batch_size, resolve_device(options.device)
    if batch_size < 4 or batch_size % 4:
        raise InputError(f"--batch-size is a multiple of 4, not {batch_size}")
    start = (
        FaceLocator.from_pretrained(options.init_from) if options.init_from else create_from_backbone(options.backbone)
    )
    model = FaceLocator()  # a loaded model would record its local path
    model.load_state_dict(start.state_dict())
    torch.nn.Module.to(model, device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    model.fine[: options.frozen].requires_grad_(False)
    images, validation_images = load_images(options.faces, options.scenes, options.labels)
    mask_pool = create_mask_pool(options.masks, 2048, options.seed)
    validation_batch = ViewSynthesizer(validation_images, mask_pool, 8 * batch_size, device).create_batch()
    batches = _iterate_batches(ViewSynthesizer(images, mask_pool, BATCHES_PER_SYNTHESIS * batch_size, device))

    def compute_loss(step: int) -> Tensor:
        batch = next(batches)
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda" and has_native_bf16(device)):
            logits, poses = predict_tiled(model, batch) if step % 2 else model(batch.image, batch.mask)
        cross_entropy, pose_error = compute_losses(logits, poses, assign_targets(batch))
        return cross_entropy + POSE_LOSS_WEIGHT * pose_error

    parameter_groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.05},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    train_supervised(
        model,
        [torch.optim.AdamW(parameter_groups, betas=(0.9, 0.99))],
        compute_loss,
        lambda step, progress: options.learning_rate * min(1, step / 60) * get_cosine_factor(progress),
        lambda: validate_locator(model, validation_batch),
        options.output,
        batch_size=batch_size,
        max_steps=options.max_steps,
        max_minutes=options.max_minutes,
        max_gradient_norm=5,
    )


def main(arguments: list[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m scripts.face_training.locator", description=__doc__)
    add = parser.add_argument
    add("--faces", required=True, help="portraits aligned as in CelebA-HQ: a directory, Parquet files or a Hub id")
    add("--scenes", required=True, help="photos of anything")
    add("--labels", type=Path, help="the faces in the scenes, from scripts/label_faces.py; by default there are none")
    add("--masks", help="silhouettes, for holes in the shape of objects")
    add("--backbone", default="timm/mobilenetv2_100.ra_in1k", help="timm's MobileNetV2: a Hub id or a directory")
    add("--init-from", metavar="DIR", help="start from this locator")
    add("--frozen", type=int, default=0, metavar="N", help="freeze the first N layers")
    add("--max-minutes", type=float, default=6)
    add("--max-steps", type=int)
    add("--batch-size", type=int, default=128)
    add("--learning-rate", type=float, default=1e-3)
    add("--device", help="cpu, cuda or mps; by default the best one present")
    return run_command(train_locator, parser, arguments)


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high")
    sys.exit(main())
