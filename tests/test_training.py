"""The training loop, its presets and its settings."""

import shutil
import sys
from types import SimpleNamespace

import datasets
import numpy as np
import pillow_heif
import pytest
import torch
import torchvision
from diffusers.configuration_utils import register_to_config
from helpers import TRAINED, create_test_photo, start_python, wait_for_exit
from PIL import Image
from runs import (
    CF,
    PA,
    are_tensors_equal,
    create_batch,
    create_loader,
    create_trainer,
    read_log,
    resume_training,
    run_step,
    run_training,
)
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from inpaint_models import CFCGANModel, InpaintPipeline, PADeepFillModel
from inpaint_models.models import InpaintModel, InpaintOutput, Paper
from inpaint_models.training import loop
from inpaint_models.training.batches import BatchLoader
from inpaint_models.training.checkpoint import read_checkpoint
from inpaint_models.training.plan import plan_new_run, plan_resumed_run
from inpaint_models.training.recipes import RECIPES, CFCGANRecipe
from inpaint_models.training.settings import PRESETS


@pytest.mark.parametrize("preset", ["cf-cgan-scenes", "pa-deepfill-scenes"])
def test_short_run_lowers_validation_loss_and_logs_it(make_arguments, tmp_path, preset, capsys):
    run, stages = tmp_path / "run", "stages=[{share: 1, only: [hole_l1, structure]}]"
    overrides = "losses.structure=0.1 batch_size=4 load_size=64 collage=0 validation_split=train validation_photos=8"
    assert run_training(make_arguments(stages, *overrides.split(), preset=preset, steps=1)) == 0
    assert resume_training(run, "--max-steps", 200) == 0
    scores = read_log(run, "validation/l1")
    assert scores[-1] < 0.95 * scores[0]
    assert "images/s" in capsys.readouterr().err
    events = EventAccumulator(str(run / "logs")).Reload()
    assert [event.value for event in events.Scalars("validation/l1")] == pytest.approx(scores)
    assert [(event.width, event.height) for event in events.Images("samples")] == [(8 * 64, 3 * 64)] * 2
    assert InpaintModel.from_pretrained(run / "best").config["_training"][-1]["images_seen"] == 800


@pytest.mark.parametrize(("preset", "split"), [(CF, "validation"), (PA, "val")])
def test_paper_presets_run_at_full_size_on_the_hub_layout(preset, split, photos, tmp_path):
    rows = [{"bytes": path.read_bytes(), "path": None} for path in sorted(photos.iterdir())]
    shards = {
        "train-00000-of-00002": rows[:10],
        "train-00001-of-00002": rows[10:20],
        f"{split}-00000-of-00001": rows[20:],
    }
    for name, shard in shards.items():
        table = datasets.Dataset.from_dict({"image": shard, "label": ["x"] * len(shard)})
        table.cast_column("image", datasets.Image()).to_parquet(tmp_path / f"set/data/{name}.parquet")
    overrides = ["validation_photos=1", "log_every=1"]
    if preset == PA:  # its VGG-19, with random weights
        layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["E"])
        save_file(layers.state_dict(prefix="features."), tmp_path / "vgg19.safetensors")
        overrides.append(f"vgg={tmp_path}/vgg19.safetensors")
    options = f"--preset {preset} --data {tmp_path}/set --output {tmp_path}/run --max-steps 2 --batch-size 1 --set"
    assert run_training([*options.split(), *overrides]) == 0
    assert read_log(tmp_path / "run", "skipped_steps") == [0, 0]
    assert read_log(tmp_path / "run", "loss/discriminator")[-1] > 0
    assert read_log(tmp_path / "run", "loss/perceptual")[-1] > 0
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_runs_all_its_stages(make_arguments, tmp_path, preset):
    stage_count = len(plan_new_run({"preset": preset}, []).stages)
    overrides = [f"stages.{i}.{value}" for i in range(stage_count) for value in ("share=1", "size=64", "batch_size=2")]
    assert run_training(make_arguments(*overrides, preset=preset, steps=stage_count)) == 0
    assert sorted(set(read_log(tmp_path / "run", "stage"))) == list(range(stage_count))
    assert not any(read_log(tmp_path / "run", "skipped_steps"))


class SingleConvModel(InpaintModel):
    paper = Paper("Single-Conv", "")

    @register_to_config
    def __init__(self, sample_size=64, subject="scenes", trust=None):
        super().__init__(subject, trust)
        self.conv = torch.nn.Conv2d(4, 3, 3, padding=1)

    def predict(self, image, mask, depth, conditioning):
        sample = self.conv(torch.cat([image, mask], 1)).sigmoid()
        return InpaintOutput(sample, {"output": sample})


def test_new_generator_needs_only_a_recipe_and_a_preset(make_arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(PRESETS, "new", {"base": CF, "paper": "single-conv", "stages": [{"share": 1}], "model": {}})
    arguments = make_arguments(preset="new", steps=1)
    assert run_training(arguments) == 1
    assert "recipes for cf-cgan, pa-deepfill, not for 'single-conv'" in capsys.readouterr().err

    monkeypatch.setitem(RECIPES, "single-conv", type("SingleConvRecipe", (CFCGANRecipe,), {}))
    assert run_training(arguments) == 0
    assert resume_training(tmp_path / "run", "--max-steps", 2) == 0
    assert run_training([*arguments[2:], "--init-from", tmp_path / "run/model", "--output", tmp_path / "tuned"]) == 0
    model = InpaintModel.from_pretrained(tmp_path / "tuned/model")
    assert isinstance(model, SingleConvModel)
    assert [record["steps"] for record in model.config["_training"]] == [2, 1]


def test_frozen_submodule_is_not_updated(make_arguments):
    train_step = (trainer := create_trainer(make_arguments())).train_step
    levels = train_step.model.levels
    before = [{name: tensor.clone() for name, tensor in level.state_dict().items()} for level in levels]
    train_step.set_stage(trainer.settings.stages[1])
    run_step(train_step)
    assert [are_tensors_equal(old, level.state_dict()) for old, level in zip(before, levels)] == [True, False]


def get_first_moments(train_step):
    return torch.cat([state["exp_avg"].flatten() for state in train_step.model_optimizers[0].state.values()])


def test_accumulation_averages_the_batches(make_arguments, monkeypatch):
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "3")  # the setting takes precedence
    moments, losses = [], []
    for batches in ([tuple(map(torch.cat, zip(create_batch(0), create_batch(1))))], [create_batch(0), create_batch(1)]):
        arguments = make_arguments(f"accumulate={len(batches)}", "losses.adversarial=0", preset=PA)
        train_step = create_trainer(arguments).train_step
        losses.append(run_step(train_step, iter(batches).__next__)["contextual"].item())
        moments.append(get_first_moments(train_step))
    assert (moments[0] - moments[1]).norm() < 1e-3 * moments[0].norm()
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_clip_limits_the_gradient_norm_unless_it_is_zero(make_arguments):
    norms = {}
    for clip in (0, 0.01, 1e9):
        train_step = create_trainer(make_arguments(f"clip={clip}")).train_step
        run_step(train_step)
        norms[clip] = get_first_moments(train_step).norm().item() / (1 - 0.9)
    assert norms[0.01] == pytest.approx(0.01, rel=1e-3)
    assert norms[0] == norms[1e9] > 0.02


@pytest.mark.parametrize("preset", [CF, PA, "cf-cgan-scenes"])
def test_non_finite_loss_leaves_the_weights_unchanged(make_arguments, preset):
    train_step = create_trainer(make_arguments(preset=preset)).train_step
    run_step(train_step)
    before = {
        part: {name: t.clone() for name, t in train_step.state_dict()[part].items() if t.is_floating_point()}
        for part in ("model", "discriminator")
    }
    image, mask = create_batch()
    assert run_step(train_step, lambda: (image * torch.nan, mask), step=1)["skipped"] == 1
    assert all(are_tensors_equal(before[part], train_step.state_dict()[part]) for part in before)
    assert run_step(train_step, step=2)["skipped"] == 0
    assert all(tensor.isfinite().all() for tensor in train_step.ema.state_dict().values())


@pytest.mark.parametrize("clip", [0, 1])
def test_one_infinite_gradient_skips_the_whole_update(make_arguments, clip):
    train_step = create_trainer(make_arguments(f"clip={clip}")).train_step
    terms = train_step.compute_gradients(create_batch, 0)
    next(train_step.model.parameters()).grad[0] = torch.inf
    assert train_step.apply_gradients(terms, 0, 0)["skipped"] == 1
    assert not get_first_moments(train_step).any()


def test_time_limit_scales_the_whole_schedule(make_arguments, tmp_path, monkeypatch):
    clock, get_batch = SimpleNamespace(now=0), BatchLoader.get_batch

    def get_batch_slowly(*arguments):
        clock.now += 7.5
        return get_batch(*arguments)

    monkeypatch.setattr(BatchLoader, "get_batch", get_batch_slowly)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock.now))
    assert run_training(make_arguments("max_steps=null", "max_minutes=1", "validation_photos=1")) == 0
    assert read_log(tmp_path / "run", "stage")[:-1] == [0, 0, 1, 2, 2, 2, 2, 2]


@pytest.mark.parametrize("option", ["--batch-size 3", "--set batch_size=3"])
def test_explicit_batch_size_overrides_every_stage(photos, tmp_path, option):
    overrides = "model.width=4", "losses.perceptual=0", "size=32", "validation_photos=1"
    options = "--data", photos, "--output", tmp_path, "--max-steps", 8, *option.split()
    assert run_training([*options, "--set", *overrides]) == 0
    counters = read_checkpoint(tmp_path)["counters"]
    assert (counters["images"], counters["stage"]) == (24, 3)
    saved = plan_new_run({}, []).model_dump()
    assert [stage.batch_size for stage in plan_resumed_run(saved, {}, []).stages] == [24, 20, None, 8]
    assert [stage.batch_size for stage in plan_resumed_run(saved, {"batch_size": 3}, []).stages] == [None] * 4


def test_best_model_excludes_partial_depth_and_is_rescored_on_resuming(make_arguments, tmp_path, monkeypatch):
    def read_best_step():
        return InpaintModel.from_pretrained(run / "best").config["_training"][0]["steps"]

    run, scores = tmp_path / "run", iter([0.1, 0.5, 0.4, 0.6, 0.8, 0.9, 0.95, 0.7])
    monkeypatch.setattr(loop, "validate_model", lambda *_, **__: ({"score": next(scores)}, torch.zeros(3, 4, 4)))
    assert run_training(make_arguments("save_minutes=1e-9")) == 0  # 0.1 is the score at a depth of 1
    assert read_best_step() == 3
    assert resume_training(run, "--max-steps", 6) == 0  # `best` is rescored as 0.9
    assert read_best_step() == 5


def test_extended_run_stays_in_its_stage(make_arguments, tmp_path):
    assert run_training(make_arguments("validation_photos=1")) == 0
    assert resume_training(tmp_path / "run", "--max-steps", 24) == 0
    assert read_log(tmp_path / "run", "stage")[5:] == [2] * 21


def test_lazy_r1_is_logged(make_arguments, tmp_path):
    assert run_training(make_arguments("r1_every=2", "log_every=2", "validation_photos=1")) == 0
    assert [r1 > 0 for r1 in read_log(tmp_path / "run", "loss/r1")] == [True, True]


@pytest.mark.parametrize("preset", [CF, PA, "fine-tune-faces"])
@pytest.mark.parametrize(("size", "rounded_size"), [(75, 80), (5, 32)])
def test_any_size_trains_and_resumes(make_arguments, tmp_path, caplog, preset, size, rounded_size):
    arguments = make_arguments(f"size={size}", "stages=[{share: 1}]", "validation_photos=1", preset=preset, steps=1)
    assert run_training(arguments) == 0
    assert f"{size} pixels are trained at {rounded_size}" in caplog.text
    assert run_training([*arguments, "--resume", "--max-steps", 2]) == 0
    assert read_log(tmp_path / "run", "skipped_steps") == [0, 0]


@pytest.mark.parametrize("subject", ["scenes", "faces"])
@pytest.mark.parametrize(
    ("model_class", "arguments", "preset"),
    [
        (CFCGANModel, {"width": 2}, "fine-tune-large"),
        (PADeepFillModel, {"width": 64}, "fine-tune-pa-deepfill-large"),
        (PADeepFillModel, {"width": 64, "compact": True}, "fine-tune-pa-deepfill"),
    ],
)
def test_fine_tuning_selects_a_preset_and_does_not_crop_portraits(tmp_path, model_class, arguments, preset, subject):
    model_class(blocks=1, subject=subject, **arguments).save_pretrained(tmp_path / "model")
    (tmp_path / "data").mkdir()
    Image.fromarray(portrait := create_test_photo(512, 512)).save(tmp_path / "data/a.png")
    options = {"init_from": str(tmp_path / "model"), "data": str(tmp_path / "data")}
    settings = plan_new_run(options, ["flip=false", "colour_jitter=0"])
    assert settings.preset == preset
    if "large" in preset:
        assert settings.losses == plan_new_run({"preset": CF if model_class is CFCGANModel else PA}, []).losses
    if subject == "faces":
        with create_loader(settings) as loader:
            images = torch.cat([loader.get_batch(4, 64)[0] for _ in range(3)]).permute(0, 2, 3, 1)
        expected = np.array(Image.fromarray(portrait).resize((64, 64), Image.Resampling.BILINEAR)) / 255
        assert np.abs(images.numpy() - expected).mean((1, 2, 3)).max() < 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nonsense=1", "bad setting nonsense"),
        ("size=-1", "bad setting size"),
        ("paper=typo", "not for 'typo'"),
        ("losses.typo=1", "not 'typo'"),
        ("stages.1.only=[typo]", "not 'typo'"),
        ("model.typo=1", "bad model setting"),
        ("discriminator.typo=1", "bad discriminator setting"),
        ("stages.1.frozen=[x]", "cannot freeze 'x'"),
        ("masks.typo=1", "not 'typo'"),
        ("masks.own=1", "--masks"),
        ("data=null", "--data is required"),
        ("max_steps=null", "max_steps or max_minutes"),
        (f"vgg={__file__}", "as a VGG"),
        ("size", "name=value"),
        ("--init-from pa-deepfill-scenes", "init_from is a PA-DeepFill model"),
    ],
)
def test_bad_setting_is_refused_before_any_write(make_arguments, tmp_path, capsys, arguments, message):
    assert run_training(make_arguments(*arguments.split())) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", TRAINED)
def test_fine_tuning_on_mixed_formats_and_a_corrupt_file(name, tiny_backbone, tmp_path, caplog):
    directory = tmp_path / "my [photos]"
    (directory / "test/deep").mkdir(parents=True)
    modes = {
        "my_test_1.JPG": "CMYK",
        "test/é b.png": "RGBA",
        "test/deep/c.heic": "RGB",
        "train.webp": "RGB",
        "val.tif": "L",
        "a::b.gif": "P",
    }
    for index, (file_name, mode) in enumerate(modes.items()):
        image = Image.fromarray(create_test_photo(40 + 90 * index, 500 - 70 * index)).convert(mode)
        (pillow_heif.from_pillow(image) if file_name.endswith(".heic") else image).save(directory / file_name)
    (directory / "broken.jpg").write_text("no")
    options = ["--init-from", name, "--data", directory, "--output", tmp_path / "run", "--max-steps", 1]
    assert run_training([*options, "--set", f"backbone={tiny_backbone}"]) == 0
    assert "Skipped 1 unreadable" in caplog.text

    pipeline = InpaintPipeline.from_pretrained(tmp_path / "run/model")
    original, tuned = InpaintModel.from_pretrained(name), pipeline.face_model or pipeline.scene_model
    assert 0 < max((a - b).abs().max() for a, b in zip(original.parameters(), tuned.parameters())) < 0.01
    card = (tmp_path / "run/model/README.md").read_text()
    assert "non-commercial" in card
    assert r"my \[photos\]" in card
    assert str(tmp_path.parent) not in card + (tmp_path / "run/model/config.json").read_text()


def test_no_local_path_reaches_the_training_record_or_the_hub(make_arguments, hub, tmp_path, monkeypatch):
    requests = []
    hub.outage = requests.append
    monkeypatch.chdir(tmp_path)
    initial_model = CFCGANModel(width=4, blocks=1, enhancer_blocks=1)
    earlier_run = {"steps": 1, "images_seen": 1, "minutes": 1, "hardware": "CPU"}
    earlier_run["settings"] = {"preset": CF, "data": "me/photos", "model": {"prior": r"C:\secret\mae"}}
    initial_model.register_to_config(_training=[earlier_run])
    initial_model.save_pretrained("secret/start")
    assert run_training([*make_arguments("backbone=/secret/missing", steps=1), "--init-from", "secret/start"]) == 0
    shutil.rmtree("secret")
    shutil.rmtree("run/best", ignore_errors=True)
    assert resume_training("run", "--max-steps", 2) == 0
    earlier, current = (run["settings"] for run in InpaintModel.from_pretrained("run/model").config["_training"])
    assert (earlier["data"], earlier["model"]["prior"]) == ("me/photos", "mae")
    assert (current["init_from"], current["backbone"], current["vgg"]) == ("start", "missing", "vgg.safetensors")
    assert not requests


@pytest.mark.parametrize(
    ("is_private", "refused_path", "message"),
    [(None, "/create", "check the token"), (True, "/auth-check/write", "check the token"), (False, "-", "is public")],
)
def test_repository_is_checked_before_training(
    make_arguments, hub, tmp_path, capsys, is_private, refused_path, message
):
    if is_private is not None:
        hub.add("me/tuned", {})
        hub.repos["me/tuned"].private = is_private
    hub.outage = lambda request: request.url.path.endswith(refused_path) and 401
    assert run_training([*make_arguments(), "--push-to-hub", "me/tuned"]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


RANK_SCRIPT = """
import hashlib, os, sys, torch
sys.path.insert(0, "tests")
from runs import create_trainer
rank, directory = int(os.environ["RANK"]), sys.argv[1]
torch.distributed.init_process_group("gloo", init_method=f"file://{directory}/rendezvous", rank=rank, world_size=2)
trainer = create_trainer(sys.argv[2:])
assert trainer.accelerator.num_processes == 2
train_step, random_values, compute_gradients = trainer.train_step, [], trainer.train_step.compute_gradients
train_step.compute_gradients = lambda *args: random_values.append(torch.rand(()).item()) or compute_gradients(*args)
result = {
    "images": [hashlib.sha256(image.numpy().tobytes()).hexdigest() for image in trainer.dataset.iterate_epoch(0)],
    "initial": [parameter.clone() for parameter in train_step.model.parameters()],
    "final": [parameter for network in train_step.networks.values() for parameter in network.parameters()],
    "random_values": random_values,
}
trainer.train()
torch.save(result, f"{directory}/{rank}.pt")
"""


@pytest.mark.parametrize(("preset", "precision"), [(CF, "bf16"), (PA, "no"), ("fine-tune-faces", "no")])
def test_two_processes_have_different_data_and_equal_weights(make_arguments, tmp_path, preset, precision):
    env = {
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "ACCELERATE_USE_CPU": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
    }
    arguments = (
        "-c",
        RANK_SCRIPT,
        tmp_path,
        *make_arguments("accumulate=2", f"precision={precision}", preset=preset, steps=8),
    )
    processes = [start_python(*arguments, env={**env, "RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    for process in processes:
        assert "broadcast_buffers" not in wait_for_exit(process)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert len(first["images"]) + len(second["images"]) == len({*first["images"], *second["images"]}) == 22
    assert min(len(first["images"]), len(second["images"])) >= 10
    assert len({*first["random_values"], *second["random_values"]}) == 16
    assert all(map(torch.equal, first["final"], second["final"]))
    assert not all(map(torch.equal, first["initial"], first["final"]))
    assert read_checkpoint(tmp_path / "run")["counters"]["images"] == 8 * 2 * 2 * 2
