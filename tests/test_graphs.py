import numpy as np
import onnx
import pytest
import skimage.data
import torch
from helpers import ROOT
from safetensors.torch import save_file
from torch import nn

from inpaint_models.hub import released
from inpaint_models.models.locator import FaceLocator
from inpaint_models.models.mesh import FaceMesh
from inpaint_models.models.onnx_graph import GRAPH_FILE, OnnxGraph
from scripts.subject_training.network import SubjectSegmenter

NETWORKS = {released.LOCATOR: FaceLocator, released.MESH: FaceMesh, released.SEGMENTER: SubjectSegmenter}


def assert_matches_pytorch(name, directory, height, width):
    image = skimage.data.astronaut()[20 : 20 + height, 130 : 130 + width] / np.float32(255)
    mask = np.zeros((height, width), bool)
    mask[height // 2 :, 10:60] = True
    with torch.no_grad():
        tensors = (torch.tensor(np.atleast_3d(array)).permute(2, 0, 1)[None].float() for array in (image, mask))
        outputs = NETWORKS[name].from_pretrained(directory)(*tensors)
    expected_outputs = outputs if name == released.LOCATOR else [outputs]
    for actual, expected in zip(OnnxGraph(directory)(image, mask), expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected[0], rtol=1e-4, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize(
    ("name", "height", "width"),
    [
        *((released.LOCATOR, *size) for size in [(128, 128), (96, 352), (320, 160)]),
        (released.MESH, 192, 192),
        *((released.SEGMENTER, *size) for size in [(32, 32), (224, 352)]),
    ],
)
def test_graph_matches_pytorch(name, height, width):
    assert_matches_pytorch(name, released.DIRECTORY / name, height, width)


def test_new_weights_need_no_new_graph(tmp_path):
    torch.manual_seed(0)
    FaceMesh().save_pretrained(tmp_path)
    (tmp_path / GRAPH_FILE).symlink_to(released.DIRECTORY / released.MESH / GRAPH_FILE)
    assert_matches_pytorch(released.MESH, tmp_path, 192, 192)


@pytest.mark.parametrize("name", NETWORKS)
def test_graph_contains_no_weights_and_no_paths(name):
    file = released.DIRECTORY / name / GRAPH_FILE
    external = {t.name for t in onnx.load(file, load_external_data=False).graph.initializer if t.external_data}
    assert external == {key for key, tensor in NETWORKS[name]().state_dict().items() if tensor.is_floating_point()}
    assert str(ROOT).encode() not in file.read_bytes()


def test_locator_loads_version_1_tensor_names(tmp_path):
    """Version 1 numbered a block's layers, where each batch normalization was followed by its activation."""
    model = FaceLocator.from_pretrained(released.DIRECTORY / released.LOCATOR)

    def renumber(block):
        leaves = [layer for layer in block.children() if layer.state_dict()]
        pairs = zip(leaves[::2], leaves[1::2], strict=True)
        return nn.Sequential(*(layer for pair in pairs for layer in (*pair, nn.ReLU6())))

    fine = nn.Sequential(*renumber(model.fine[:2]), *map(renumber, model.fine[2:]))
    old = nn.ModuleDict({"fine": fine, "coarse": nn.Sequential(*map(renumber, model.coarse))})
    old.update({"head": model.head, "out": model.out})
    model.save_config(tmp_path)
    save_file(old.state_dict(), tmp_path / "diffusion_pytorch_model.safetensors")
    assert "fine.15.7.running_var" in old.state_dict()
    torch.testing.assert_close(FaceLocator.from_pretrained(tmp_path).state_dict(), model.state_dict(), rtol=0, atol=0)
