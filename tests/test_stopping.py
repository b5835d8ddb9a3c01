"""Signals, corrupt checkpoints, full disks and other failures lose no completed step and corrupt no model."""

import resource
import shlex
import shutil
import signal
import threading
import time
import zipfile

import pytest
import torch
from helpers import ROOT, start_python, wait_for_exit
from runs import (
    CF,
    PA,
    are_tensors_equal,
    create_batch,
    create_trainer,
    read_log,
    read_saved_files,
    read_saved_step,
    resume_training,
    run_step,
    run_training,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from inpaint_models import InputError
from inpaint_models.models import InpaintModel
from inpaint_models.training import loop
from inpaint_models.training.batches import BatchLoader
from inpaint_models.training.checkpoint import read_checkpoint, write_model
from inpaint_models.training.run_log import RunLog
from inpaint_models.training.train_step import GANTrainStep


@pytest.fixture
def run(make_arguments, tmp_path):
    """The directory of a finished run of one step."""
    assert run_training(make_arguments(steps=1)) == 0
    return tmp_path / "run"


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)


def assert_restores_every_tensor(run, *arguments):
    restored = create_trainer(["--resume", "--output", run, *arguments]).train_step.state_dict()
    saved = torch.load(run / "checkpoint.pt")["learner"]
    assert restored.keys() == saved.keys()
    for part, state in saved.items():
        actual, expected = restored[part].get("state", restored[part]), state.get("state", state)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("number", "preset"), [(signal.SIGINT, CF), (signal.SIGTERM, "fine-tune-faces"), (signal.SIGKILL, CF)]
)
def test_run_resumes_exactly_after_a_signal(make_arguments, tmp_path, number, preset):
    run, is_killed = tmp_path / "run", number == signal.SIGKILL
    arguments = make_arguments(*["save_minutes=1e-9"] * is_killed, preset=preset, steps=10**6)
    process = start_python("-m", "inpaint_models", "train", *arguments)
    wait_until(lambda: (run / "log.jsonl").exists() and (run / "log.jsonl").read_text().count("\n") >= 6, process)
    process.send_signal(number)
    wait_for_exit(process, -number if is_killed else 128 + number)
    step = read_saved_step(run)
    assert step >= (2 if is_killed else read_log(run, "step")[-1])
    InpaintModel.from_pretrained(run / "model")

    assert_restores_every_tensor(run)
    assert resume_training(run, "--max-steps", step + 2) == 0
    state = read_checkpoint(run)
    assert (state["counters"]["step"], state["counters"]["images"]) == (step + 2, 2 * step + 4)
    assert state["learner"]["optimizer_0"]["state"][0]["step"] == step + 2
    assert not list(run.glob(".partial*"))


# The third step blocks in one native call, which no Python signal handler can interrupt.
BLOCKING_SCRIPT = """
import hashlib, pathlib, runpy
from inpaint_models.training.train_step import GANTrainStep

def compute_gradients(self, get_batch, step, original=GANTrainStep.compute_gradients):
    terms = original(self, get_batch, step)
    if step == 2:
        pathlib.Path(__file__).with_name("blocked").touch()
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
    return terms

GANTrainStep.compute_gradients = compute_gradients
runpy.run_path("train_accelerate.py", run_name="__main__")
"""


def test_step_that_exceeds_the_launcher_timeout_loses_no_earlier_step(make_arguments, tmp_path):
    (script := tmp_path / "blocking.py").write_text(BLOCKING_SCRIPT)
    process = start_python("-m", "accelerate.commands.launch", "--cpu", script, *make_arguments(steps=100))
    wait_until((tmp_path / "blocked").exists, process)
    process.terminate()
    wait_for_exit(process, 128 + signal.SIGTERM)
    assert read_saved_step(tmp_path / "run") == 2
    assert InpaintModel.from_pretrained(tmp_path / "run/model").config["_training"][0]["steps"] == 2


@pytest.mark.parametrize(("device", "thread_count"), [("cpu", 2), ("mps", 1)])
def test_signal_saves_in_a_second_thread_except_on_mps(make_arguments, monkeypatch, device, thread_count):
    trainer, threads = create_trainer(make_arguments(steps=100)), set()
    trainer.device = torch.device(device)
    monkeypatch.setattr(trainer, "_save_state", lambda: threads.add(threading.current_thread()))
    monkeypatch.setattr(BatchLoader, "get_batch", lambda *_: signal.raise_signal(signal.SIGTERM) or create_batch())
    assert trainer.train() == signal.SIGTERM
    assert len(threads) == thread_count


def test_resume_hint_quotes_the_path(make_arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(loop.Trainer, "train", lambda _: signal.SIGINT)
    assert run_training([*make_arguments(), "--output", tmp_path / "my run; x"]) == 130
    assert shlex.split(capsys.readouterr().err)[-2:] == ["--output", str(tmp_path / "my run; x")]


@pytest.mark.parametrize("preset", [CF, PA])
def test_state_during_a_step_is_that_of_the_last_completed_step(make_arguments, preset):
    train_step = create_trainer(make_arguments("stages=[{share: 1}]", preset=preset)).train_step
    run_step(train_step)
    before = {
        part: {name: tensor.clone() for name, tensor in network.state_dict().items() if tensor.is_floating_point()}
        for part, network in train_step.networks.items()
    }
    train_step.compute_gradients(lambda: create_batch(1), 1)
    assert not are_tensors_equal(before["discriminator"], train_step.networks["discriminator"].state_dict())
    assert all(are_tensors_equal(tensors, train_step.state_dict()[part]) for part, tensors in before.items())


@pytest.mark.parametrize(
    ("owner", "name", "error", "message", "saved_step"),
    [
        (BatchLoader, "get_batch", OSError("cannot read the data: 503"), "cannot read the data", 2),
        (BatchLoader, "get_batch", torch.OutOfMemoryError("CUDA out of memory."), "lower batch_size", 2),
        (loop, "validate_model", RuntimeError("no kernel"), "no kernel", 3),
        (GANTrainStep, "_commit_or_restore_buffers", RuntimeError("during an update"), "step 3 failed", 0),
    ],
)
def test_failure_saves_the_last_completed_step(
    make_arguments, tmp_path, monkeypatch, capsys, owner, name, error, message, saved_step
):
    original, successful_calls = getattr(owner, name), iter(range(0 if owner is loop else 2))

    def fail_later(*arguments, **options):
        if next(successful_calls, None) is None:
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, fail_later)
    assert run_training(make_arguments(steps=3)) == 1
    assert message in capsys.readouterr().err
    assert read_saved_step(tmp_path / "run") == saved_step


def test_corrupt_checkpoint_is_refused_at_any_offset(run, capsys):
    path = run / "checkpoint.pt"
    content, state = path.read_bytes(), read_checkpoint(run)
    with zipfile.ZipFile(path) as archive:
        largest_entry, directory_offset = max(archive.infolist(), key=lambda entry: entry.file_size), archive.start_dir
    offsets = 0, 600, largest_entry.header_offset + 1000, len(content) // 2, directory_offset, len(content) - 512
    variants = [content[:i] + byte * 512 + content[i + 512 :] for i in offsets for byte in (b"\xff", b"\x3c")]

    def assert_refused():
        before = read_saved_files(run)
        assert resume_training(run, "--max-steps", 2) == 1
        assert "is corrupt or is not a checkpoint. Start a new run with --init-from" in capsys.readouterr().err
        assert read_saved_files(run) == before

    for variant in (*variants, content[: len(content) // 2], b""):
        path.write_bytes(variant)
        assert_refused()
    torch.save({"format_version": 1}, path)
    assert_refused()
    next(iter(state["learner"]["ema"].values())).fill_(torch.nan)
    torch.save(state, path)
    assert_refused()


def test_non_finite_weights_are_never_written(run):
    before, trainer = read_saved_files(run), create_trainer(["--resume", "--output", run])
    next(trainer.train_step.ema.parameters()).fill_(torch.inf)
    for write in (trainer.train, lambda: write_model(run / "model", trainer.train_step.ema, [])):
        with pytest.raises(InputError, match="not finite"):
            write()
    assert read_saved_files(run) == before


def test_full_disk_during_a_save_is_reported_and_keeps_the_previous_save(run, capsys):
    before, model = read_saved_files(run), InpaintModel.from_pretrained(run / "model")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        status = resume_training(run, "--max-steps", 2)
        with pytest.raises(OSError, match=r"cannot write .*model.*File too large"):
            write_model(run / "model", model, [])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert "checkpoint.pt, so it is unchanged: [Errno 27] File too large" in capsys.readouterr().err
    assert read_saved_files(run) == before
    assert not list(run.glob(".partial*"))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("name", ["events.out.tfevents", "log.jsonl"])
def test_full_disk_between_saves_gives_one_line_that_names_the_file(
    make_arguments, tmp_path, monkeypatch, capsys, name
):
    limits, write_scalars = resource.getrlimit(resource.RLIMIT_FSIZE), RunLog.write_scalars

    def write_to_full_disk(run_log, *arguments):
        with (run_log.json_path if name == "log.jsonl" else run_log.events_path).open("ab") as file:
            file.truncate(20_000)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        write_scalars(run_log, *arguments)

    monkeypatch.setattr(RunLog, "write_scalars", write_to_full_disk)
    try:
        assert run_training(make_arguments()) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    error_line = capsys.readouterr().err.splitlines()[-1]
    assert all(part in error_line for part in ("error:", "File too large", name))
    monkeypatch.undo()
    assert resume_training(tmp_path / "run") == 0
    assert read_log(tmp_path / "run", "step") == [1, 2, 3, 4, 4]


def test_resuming_discards_the_logs_of_unsaved_steps(run):
    first_checkpoint = (run / "checkpoint.pt").read_bytes()
    assert resume_training(run, "--max-steps", 3) == 0
    (run / "checkpoint.pt").write_bytes(first_checkpoint)
    assert resume_training(run, "--max-steps", 2) == 0
    assert read_log(run, "step") == [1, 1, 2, 2]  # losses, then validation scores
    assert [event.step for event in EventAccumulator(str(run / "logs")).Reload().Scalars("skipped_steps")] == [1, 2]


def test_run_is_never_silently_restarted_or_overwritten(make_arguments, run, capsys):
    def assert_refused(status, message):
        assert status == 1
        assert message in capsys.readouterr().err

    before = read_saved_files(run)
    assert_refused(resume_training(run / "elsewhere"), "no checkpoint.pt")
    assert_refused(run_training(make_arguments()), "not empty. Continue its run with --resume")
    assert_refused(resume_training(run, "--set", "model.width=8"), "was trained with model")
    assert_refused(resume_training(run, "--preset", PA), "was trained with preset")
    assert read_saved_files(run) == before
    torch.save({"format_version": 99}, run / "checkpoint.pt")
    assert_refused(resume_training(run), "version 99")


def test_version_1_run_with_muon_resumes_exactly(photos, tmp_path):
    run = shutil.copytree(ROOT / "tests/data/run-v1", tmp_path / "run")
    old = torch.load(run / "checkpoint.pt")
    assert (old["format_version"], list(old["learner"]["optimizer_1"]["state"][0])) == (1, ["velocity"])
    assert InpaintModel.from_pretrained(run / "model").config["_training"][0]["steps"] == 2
    assert_restores_every_tensor(run, "--data", photos)

    assert resume_training(run, "--data", photos, "--max-steps", 3) == 0
    new = torch.load(run / "checkpoint.pt")
    assert (new["format_version"], new["counters"]["step"], new["counters"]["images"]) == (2, 3, 6)
    assert new["learner"]["optimizer_0"]["state"][0]["step"] == 3
    assert {name: new["settings"][name] for name in old["settings"]} == old["settings"] | {
        "data": str(photos),
        "max_steps": 3,
    }
