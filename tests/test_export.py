import numpy as np
import onnx
import pytest
import torch
from helpers import ROOT, TRAINED, randomize_parameters, run_inpaint, start_python, wait_for_exit
from test_models import MODELS, create_inputs

from inpaint_models.models import InpaintModel
from inpaint_models.models.onnx_runtime import import_onnxruntime


@pytest.mark.parametrize("name", [*(name for name in TRAINED if name != "cf-cgan-mae"), "cf-cgan", "pa-deepfill"])
def test_onnx_matches_pytorch_at_any_batch_and_size_and_carries_the_terms(name, tmp_path):
    torch.manual_seed(0)
    source, output = name, tmp_path / "model.onnx"
    if name not in TRAINED:
        randomize_parameters(MODELS[name]()).save_pretrained(source := tmp_path / "model")
    assert run_inpaint("export", "--model", source, "--output", output) == 0
    session, model = import_onnxruntime().InferenceSession(output), InpaintModel.from_pretrained(source)
    for shape in [(256, 256, 1), (64, 64, 3), (75, 201, 2), (144, 48, 1), (20, 9, 5)]:
        image, mask = create_inputs(*shape)
        mask[1:] = mask[1:].flip(2, 3)
        (result,) = session.run(None, {"image": image.numpy(), "mask": mask.numpy()})
        np.testing.assert_allclose(result, model(image, mask).sample.detach(), atol=1e-3)
    terms = session.get_modelmeta().custom_metadata_map["model_license"]
    assert ("non-commercial research only" if name in TRAINED else "terms of the training photos") in terms
    assert ("MediaPipe" in terms) == (name == "cf-cgan-faces")
    assert str(ROOT).encode() not in output.read_bytes()
    onnx.checker.check_model(output)
    assert run_inpaint("export", "--output", output) == 1


def test_pipeline_cannot_be_exported(tmp_path, capsys):
    assert run_inpaint("export", "--model", "auto", "--output", tmp_path / "model.onnx") == 1
    assert "two models" in capsys.readouterr().err


# The import is refused, so that ONNX Runtime never starts, whatever the outcome.
TELEMETRY = """
import os, sys
from inpaint_models.commands.export import export_onnx
from inpaint_models.evaluation.metrics import Identity
from inpaint_models.selection.text_lines import _load_ocr_engine

class ImportGuard:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            raise SystemExit(os.environ.pop("ORT_DISABLE_TELEMETRY", "unset"))

assert "onnxruntime" not in sys.modules
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.meta_path.insert(0, ImportGuard())
load_detector = lambda: _load_ocr_engine(is_detector=True)
for use in (lambda: export_onnx("patches", None, False), lambda: Identity("x"), load_detector):
    try:
        use()
    except SystemExit as found:
        print(found.code)
"""


def test_telemetry_is_off_before_onnx_runtime_starts():
    assert wait_for_exit(start_python("-c", TELEMETRY)).split()[-3:] == ["1", "1", "1"]
