"""The data set, the masks and the batch loader."""

import io
import threading

import datasets
import numpy as np
import pytest
import torch
from helpers import create_test_hole, save_mask
from runs import create_loader, read_saved_step, run_training

from inpaint_models.training.dataset import ImageDataset
from inpaint_models.training.mask_sampler import MaskSampler
from inpaint_models.training.plan import plan_new_run


def test_images_and_masks_stream_from_plain_files_on_the_hub(make_arguments, hub, photos, tmp_path):
    hub.add("me/photos", {path.name: path.read_bytes() for path in photos.iterdir()})
    hub.add("me/masks", {"logo.png": save_mask(create_test_hole(), tmp_path / "logo.png").read_bytes()})
    assert run_training([*make_arguments(steps=2), "--data", "me/photos", "--masks", "me/masks"]) == 0
    assert read_saved_step(tmp_path / "run") == 2


def test_missing_or_empty_data_is_an_error(tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    for data, message in (("empty", "no photos"), ("missing", "not a directory")):
        assert run_training(["--data", tmp_path / data, "--output", tmp_path / "run"]) == 1
        assert message in capsys.readouterr().err


def test_some_user_masks_keep_their_position(tmp_path):
    save_mask(create_test_hole(64, 64), tmp_path / "logo.png")
    sampler = MaskSampler(plan_new_run({"mask_data": str(tmp_path)}, ["masks={}"]), 256)
    masks = sampler.sample_masks(np.random.default_rng(0), 40, 64)[:, 0].numpy()
    assert 4 < sum(np.array_equal(mask, create_test_hole(64, 64)) for mask in masks) < 30


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_each_epoch_has_every_training_image_once(photos, cache_gb):
    dataset = ImageDataset(plan_new_run({"data": str(photos)}, [f"cache_gb={cache_gb}", "load_size=96"]))
    images = dataset.iterate_epochs(0, torch.device("cpu"))
    first, second = ([next(images).numpy().tobytes() for _ in range(22)] for _ in range(2))
    assert first != second
    assert set(first) == set(second)
    assert len({*first, *(image.numpy().tobytes() for image in dataset.validation_images)}) == 24


@pytest.mark.parametrize("process_count", [2, 3])
def test_processes_download_disjoint_shards_even_if_the_split_is_uneven(hub, photos, process_count):
    shards = {}
    for index, path in enumerate(sorted(photos.iterdir())[:13]):
        table = datasets.Dataset.from_dict({"image": [{"bytes": path.read_bytes(), "path": None}]})
        table.cast_column("image", datasets.Image()).to_parquet(buffer := io.BytesIO())
        shards[f"data/train-{index:05d}-of-00013.parquet"] = buffer.getvalue()
    hub.add("me/photos", shards)
    settings, requests = plan_new_run({"data": "me/photos"}, ["validation_split=train", "validation_photos=1"]), set()
    for dataset in [ImageDataset(settings, rank, process_count) for rank in range(process_count)]:
        hub.outage = lambda request, rank=dataset.rank: requests.add((rank, request.url.path))
        assert len(list(dataset.iterate_epoch(0))) >= 13 // process_count
    assert len([path for _, path in requests if "/resolve/" in path]) == 13


def test_batch_shape_changes_between_calls(photos):
    with create_loader(plan_new_run({"data": str(photos)}, ["load_size=96"])) as loader:
        assert [loader.get_batch(*shape)[0].shape for shape in ((3, 32), (5, 48))] == [(3, 3, 32, 32), (5, 3, 48, 48)]


def test_batches_use_each_of_sizes_and_reuse_masks(photos):
    settings = plan_new_run({"data": str(photos)}, ["size=64", "load_size=96", "sizes=[48, 80]", "hole_reuse=2"])
    with create_loader(settings) as loader:
        masks = [loader.get_batch(5, 64)[1] for _ in range(8)]
    assert {mask.shape for mask in masks} == {(5, 1, 48, 48), (5, 1, 80, 80)}
    assert all(torch.equal(mask[:2], mask[3:]) and not torch.equal(mask[0], mask[1]) for mask in masks)


def test_uncached_images_reach_the_device_in_one_non_blocking_copy_per_batch(photos, monkeypatch):
    settings = plan_new_run({"data": str(photos)}, ["cache_gb=0", "load_size=96", "collage=0"])
    loader, copies, original_to = create_loader(settings, "meta"), set(), torch.Tensor.to

    def record_copy(tensor, *arguments, **options):
        if tensor.dtype == torch.uint8:
            copies.add((tensor.ndim, len(tensor), options.get("non_blocking")))
        return original_to(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", record_copy)
    with loader:
        assert loader.get_batch(5, 32)[0].is_meta
    assert copies == {(4, 5, True)}


def test_batches_reach_mps_in_blocking_copies_from_the_calling_thread(photos, monkeypatch):
    settings, copies, original_to = plan_new_run({"data": str(photos)}, ["load_size=96"]), set(), torch.Tensor.to

    def record_copy(tensor, target, **options):
        if target != torch.device("mps"):
            return original_to(tensor, target, **options)
        copies.add((threading.current_thread(), options.get("non_blocking", False)))
        return tensor

    monkeypatch.setattr(torch.Tensor, "to", record_copy)
    with create_loader(settings, "mps") as loader:
        loader.get_batch(5, 32)
    assert copies == {(threading.current_thread(), False)}
