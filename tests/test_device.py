import threading

import pytest
import torch
from helpers import create_test_hole, create_test_photo

from inpaint_models import InpaintPipeline, InputError
from inpaint_models.pipeline import generator
from inpaint_models.utils import device


def mock_gpu(monkeypatch, device_type, is_supported):
    def create_zeros(*_, device):
        if not is_supported:
            raise RuntimeError("no kernel image is available for execution on the device")
        return type("Tensor", (), {"device": torch.device(device)})

    monkeypatch.setattr(torch.cuda if device_type == "cuda" else torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", create_zeros)


@pytest.mark.parametrize("device_type", ["cuda", "mps"])
def test_working_gpu_is_the_default(monkeypatch, device_type):
    mock_gpu(monkeypatch, device_type, is_supported=True)
    assert device.resolve_device(None).type == device_type


@pytest.mark.parametrize("device_type", ["cuda", "mps"])
def test_unsupported_gpu_falls_back_to_the_cpu_unless_requested(monkeypatch, caplog, device_type):
    mock_gpu(monkeypatch, device_type, is_supported=False)
    assert device.resolve_device(None).type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(InputError, match="no kernel image"):
        device.resolve_device(device_type)


def test_unknown_device_is_an_input_error():
    with pytest.raises(InputError, match="abacus"):
        InpaintPipeline.from_pretrained(device="abacus")


def test_generator_excludes_other_threads_from_mps(pipe, monkeypatch):
    acquired = []

    def try_lock_in_thread(*_):
        thread = threading.Thread(target=lambda: acquired.append(device.lock_device("mps").acquire(blocking=False)))
        thread.start()
        thread.join()

    monkeypatch.setattr(generator, "lock_device", lambda _: device.lock_device("mps"))
    with pipe.scene_model.register_forward_hook(try_lock_in_thread):
        pipe.fill(create_test_photo(), create_test_hole())
    assert acquired == [False]
