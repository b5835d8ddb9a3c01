import json

import pytest
import torch
from diffusers.utils import SAFETENSORS_WEIGHTS_NAME as WEIGHTS_NAME
from helpers import TRAINED, randomize_parameters
from safetensors.torch import load_file, save_file

from inpaint_models import CFCGANModel, ExtendedCFCGANModel, InputError, PADeepFillModel
from inpaint_models.hub import released
from inpaint_models.models import InpaintModel, create_model, pa_deepfill
from inpaint_models.models.cf_cgan import inverse_rfft2
from inpaint_models.training.discriminators import MultiTaskDiscriminator, PatchDiscriminator

MODELS = {
    "cf-cgan": lambda: CFCGANModel(width=4, blocks=1),
    "cf-cgan-faces": lambda: ExtendedCFCGANModel(
        width=4, blocks=1, enhancers=2, compact=True, aligned=True, grain=True
    ),
    "pa-deepfill": lambda: PADeepFillModel(width=64, blocks=2, refiner_width=4),
    "pa-deepfill-compact": lambda: PADeepFillModel(width=64, blocks=2, refiner_width=4, compact=True),
}


@pytest.fixture(params=MODELS)
def model(request):
    torch.manual_seed(0)
    return randomize_parameters(MODELS[request.param]()).eval()


def create_inputs(height, width, count=1):
    mask = torch.zeros(count, 1, height, width)
    mask[..., : height // 3 + 1, : width // 2] = 1
    return torch.rand(count, 3, height, width), mask


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_default_parameter_counts_are_stable():
    """CF-CGAN's add up to the paper's 109.1M. PA-DeepFill's paper gives no widths, so its counts are a snapshot."""
    with torch.device("meta"):
        cf, pa = CFCGANModel(), PADeepFillModel()
        assert [count_parameters(level) for level in cf.levels] == [108_047_744 + 294 * 64 + 3, 1_057_219]
        assert [count_parameters(pa.progressive), count_parameters(pa.enhancer), count_parameters(pa.refiner)] == [
            12_115_223,
            165_918,
            2_430_927,
        ]
    assert (count_parameters(PatchDiscriminator()), count_parameters(MultiTaskDiscriminator())) == (
        6_962_369,
        2_771_970,
    )
    assert PatchDiscriminator(4)(torch.rand(2, 3, 256, 256)).shape == (2, 1, 19, 19)
    assert MultiTaskDiscriminator(4)(*create_inputs(512, 512)).shape == (1, 2, 62, 62)


@pytest.mark.parametrize("shape", [(64, 64), (37, 91), (1, 2), (130, 17)])
def test_any_size_is_filled_from_the_known_pixels_alone(model, shape):
    image, mask = create_inputs(*shape, count=2)
    result = model(image, mask).sample
    assert result.shape == image.shape
    assert 0 <= result.min() <= result.max() <= 1
    assert torch.equal(result * (1 - mask), image * (1 - mask))
    assert torch.equal(model(image.masked_fill(mask > 0, torch.nan), mask).sample, result)


def test_full_mask_gives_finite_values(model):
    assert model(torch.rand(1, 3, 32, 32), torch.ones(1, 1, 32, 32)).sample.isfinite().all()


def test_every_parameter_gets_a_gradient(model):
    sum(stage.square().mean() for stage in model.train()(*create_inputs(64, 64, 2)).stages.values()).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


def test_wrong_shapes_are_named(model):
    with pytest.raises(InputError, match="mask must have shape"):
        model(torch.rand(1, 3, 32, 32), torch.ones(1, 32, 32))


def test_saving_round_trips_without_the_source_path(model, tmp_path):
    model.save_pretrained(tmp_path / "a")
    loaded, (image, mask) = InpaintModel.from_pretrained(tmp_path / "a"), create_inputs(40, 56)
    assert type(loaded) is type(model)
    assert torch.equal(loaded(image, mask).sample, model(image, mask).sample)
    loaded.save_pretrained(tmp_path / "b")
    assert str(tmp_path) not in (tmp_path / "b/config.json").read_text()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("class", "not a"),
        ("missing", "1 missing"),
        ("extra", "1 unexpected"),
        ("pickle", "safetensors"),
        ("newer", "upgrade"),
        ("truncated", "cannot load"),
    ],
)
def test_loading_is_strict(model, tmp_path, damage, message):
    model.save_pretrained(tmp_path)
    model_class, weights, config = type(model), tmp_path / WEIGHTS_NAME, tmp_path / "config.json"
    tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    if damage == "class":
        model_class = CFCGANModel if model_class is PADeepFillModel else PADeepFillModel
    elif damage == "missing":
        del tensors[next(name for name in tensors if name.endswith("weight"))]
        save_file(tensors, weights)
    elif damage == "extra":
        save_file({**tensors, "stray": torch.zeros(1)}, weights)
    elif damage == "pickle":
        torch.save(tensors, weights.with_suffix(".bin"))
        weights.unlink()
    elif damage == "newer":
        config.write_text(json.dumps({**json.loads(config.read_text()), "_format_version": 99}))
    else:
        weights.write_bytes(weights.read_bytes()[:500])
    with pytest.raises(InputError, match=message):
        model_class.from_pretrained(tmp_path)


def test_unknown_name_lists_released_names():
    with pytest.raises(InputError, match="cf-cgan-faces"):
        InpaintModel.from_pretrained("cf-cgan-scene")


@pytest.mark.parametrize("name", TRAINED)
def test_released_models_are_small_and_record_their_training(name):
    weights = released.DIRECTORY / name / WEIGHTS_NAME
    assert weights.stat().st_size <= 12e6
    assert {tensor.dtype for tensor in load_file(weights).values() if tensor.is_floating_point()} == {torch.float16}
    model = InpaintModel.from_pretrained(name)
    assert model.dtype == torch.float32
    assert name in [run["settings"]["preset"] for run in model.config["_training"]]


def test_untrained_model_equals_new_model():
    model, (image, mask) = InpaintModel.from_pretrained("patches"), create_inputs(64, 64)
    assert "_training" not in model.config
    assert torch.equal(model(image, mask).sample, CFCGANModel.from_config(model.config).eval()(image, mask).sample)


def test_chunked_attention_equals_whole_and_is_zero_without_keys(monkeypatch):
    features, mask = torch.rand(2, 8, 16, 16), create_inputs(64, 64, 2)[1]
    mask[1] = 1
    whole = pa_deepfill.contextual_attention(features, mask)
    monkeypatch.setattr(pa_deepfill, "MAX_SCORES", 200)
    assert torch.allclose(pa_deepfill.contextual_attention(features, mask), whole, atol=1e-5)
    assert whole[0].min() > 0
    assert not whole[1].any()


def test_filters_start_at_identity_and_survive_black():
    picture, q = torch.rand(1, 3, 32, 32), torch.zeros(1, 30, 1, 1)
    q[:, -1] = -20
    assert torch.allclose(pa_deepfill.apply_filters(picture, q), picture, atol=2e-4)
    black = torch.zeros_like(picture, requires_grad=True)
    pa_deepfill.apply_filters(black, torch.randn_like(q)).sum().backward()
    assert black.grad.isfinite().all()


@pytest.mark.parametrize("width", [8, 9])
def test_inverse_fft_passes_only_hermitian_input_to_the_backend(monkeypatch, width):
    spectrum, irfft = torch.randn(2, 6, width // 2 + 1, 3, dtype=torch.cfloat), torch.fft.irfft
    expected, backend_inputs = torch.fft.irfft2(spectrum, (6, width), dim=(1, 2), norm="ortho"), []
    monkeypatch.setattr(torch.fft, "irfft2", None)
    monkeypatch.setattr(
        torch.fft, "irfft", lambda x, *args, **kwargs: backend_inputs.append(x) or irfft(x, *args, **kwargs)
    )
    assert torch.allclose(inverse_rfft2(spectrum, width), expected, atol=1e-6)
    MODELS["cf-cgan"]()(*create_inputs(64, 64))
    assert len(backend_inputs) == 3
    for rows in backend_inputs:
        assert not rows[:, :, 0].imag.any()
    assert backend_inputs[0][:, :, -1].imag.any() == (width % 2 == 1)


@pytest.mark.parametrize(
    ("paper", "arguments", "expected"),
    [
        ("cf-cgan", {"width": 2, "compact": False}, CFCGANModel),
        ("cf-cgan", {"width": 2, "uncertainty": True}, ExtendedCFCGANModel),
        ("pa-deepfill", {"width": 64}, PADeepFillModel),
    ],
)
def test_create_model_selects_the_class(paper, arguments, expected):
    assert type(create_model(paper, blocks=0, **arguments)) is expected
    with pytest.raises(TypeError, match="widht"):
        create_model(paper, widht=0)


def test_extended_model_without_extensions_equals_the_papers():
    paper_model, extended = (
        randomize_parameters(CFCGANModel(width=2, blocks=1)).eval(),
        ExtendedCFCGANModel(width=2, blocks=1),
    )
    extended.load_state_dict(paper_model.state_dict())
    image, mask = create_inputs(40, 56)
    assert torch.equal(extended.eval()(image, mask).sample, paper_model(image, mask).sample)
    assert paper_model(image, mask).uncertainty is None


def test_subclass_is_saved_and_loaded(model, tmp_path):
    subclass = type(f"My{type(model).__name__}", (type(model),), {})
    original = subclass(**{name: value for name, value in model.config.items() if not name.startswith("_")}).eval()
    original.save_pretrained(tmp_path)
    image, mask = create_inputs(40, 56)
    for loader in (subclass, type(model), InpaintModel):
        loaded = loader.from_pretrained(tmp_path)
        assert type(loaded) is subclass
        assert torch.equal(loaded(image, mask).sample, original(image, mask).sample)
    assert model.paper.title in (tmp_path / "README.md").read_text("utf-8")
