"""A pipeline is saved, loaded, published and configured as a whole."""

import json
import shutil

import numpy as np
import pytest
import skimage.data
import torch
from helpers import create_test_hole, create_test_photo, randomize_parameters, run_inpaint
from huggingface_hub import ModelCard
from transformers import ViTMAEConfig, ViTMAEForPreTraining

from inpaint_models import CFCGANModel, ExtendedCFCGANModel, InpaintPipeline, InputError
from inpaint_models.hub import released
from inpaint_models.utils.markdown import escape_markdown


def fill_face_and_scene(pipeline):
    mask = np.zeros((300, 400), bool)
    mask[92:114, 232:262] = mask[200:270, 20:90] = True
    result = pipeline.fill(skimage.data.astronaut()[:300, :400], mask, grow=0)
    return result.photo.pixels.tobytes(), result.notes


@pytest.mark.parametrize("name", [released.AUTO, *released.PURPOSES])
def test_saved_pipeline_gives_the_same_fill_and_keeps_its_license(name, tmp_path):
    pipeline = InpaintPipeline.from_pretrained(name, device="cpu")
    expected = fill_face_and_scene(pipeline)
    pipeline.save_pretrained(save_directory=tmp_path)
    loaded = InpaintPipeline.from_pretrained(tmp_path, device="cpu")
    assert fill_face_and_scene(loaded) == expected
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 40e6  # the prior is named, not copied
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.license == ("apache-2.0" if name == released.UNTRAINED else "other")
    assert (tmp_path / "LICENSE.md").exists() == (name != released.UNTRAINED)
    assert ("CC BY-NC 4.0" in card.text) == (name in (released.AUTO, released.BEST))
    if loaded.face_model:
        assert loaded.face_detector.directory == tmp_path / "face_detector"
    loaded.save_pretrained(tmp_path)
    assert fill_face_and_scene(InpaintPipeline.from_pretrained(tmp_path, device="cpu")) == expected


def test_model_class_opens_the_main_generator_of_a_saved_pipeline(tmp_path):
    for name, subject in ((released.FACES, "faces"), (released.DEFAULT, "scenes")):
        InpaintPipeline.from_pretrained(name, device="cpu").save_pretrained(tmp_path)
        model = CFCGANModel.from_pretrained(tmp_path)
        assert model.config.subject == subject
    with pytest.raises(InputError, match="holds a pipeline"):
        model.save_pretrained(tmp_path)


def test_published_pipeline_loads_and_is_replaced_by_a_single_model(hub):
    pipeline = InpaintPipeline.from_pretrained(released.FACES, device="cpu", disabled_steps=["patchmatch"])
    pipeline.push_to_hub("me/model")
    assert fill_face_and_scene(InpaintPipeline.from_pretrained("me/model")) == fill_face_and_scene(pipeline)
    CFCGANModel(width=2, blocks=0).push_to_hub("me/model")
    assert set(hub.repos["me/model"].files) == {"README.md", "config.json", "diffusion_pytorch_model.safetensors"}
    assert run_inpaint("publish", "--model", "auto", "--repo", "me/model") == 0
    loaded = InpaintPipeline.from_pretrained("me/model")
    assert (loaded.prior.source, loaded.face_model.config.subject) == ("facebook/vit-mae-base", "faces")


def test_generators_are_assigned_by_subject_and_can_be_shared(pipe):
    scenes, faces = pipe.scene_model, CFCGANModel.from_pretrained(released.FACES)
    for pipeline in (
        InpaintPipeline(faces, scenes),
        InpaintPipeline(scenes, faces),
        InpaintPipeline.from_pretrained("auto", scene_model=scenes, face_model=faces),
    ):
        assert pipeline.generators == {"scene_model": scenes, "face_model": faces}
        assert pipeline.prior is None
    for generators in ((scenes, scenes), (faces,), ()):
        with pytest.raises(InputError, match="one scene model"):
            InpaintPipeline(*generators)


def test_disabled_steps_are_skipped_and_validated(pipe):
    def fill(**options):
        return InpaintPipeline(pipe.scene_model, **options).fill(create_test_photo(), create_test_hole()).photo.pixels

    assert np.array_equal(
        fill(disabled_steps=["patchmatch"]),
        pipe.fill(create_test_photo(), create_test_hole(), texture=False).photo.pixels,
    )
    assert not np.array_equal(fill(disabled_steps=["patchmatch"]), fill())
    with pytest.raises(InputError, match=r"patchmatch.*not 'teeth'"):
        fill(disabled_steps=["teeth"])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"_class_name": "StableDiffusionPipeline"}', "StableDiffusionPipeline"),
        ('{"_format_version": 99, "scene_model": ["inpaint_models", "X"]}', "upgrade"),
        ('{"scene_model": ["inpaint_models", "X"]}', "scene_model"),
    ],
)
def test_invalid_index_is_an_input_error(tmp_path, index, message):
    (tmp_path / "model_index.json").write_text(index)
    with pytest.raises(InputError, match=message):
        InpaintPipeline.from_pretrained(tmp_path)


@pytest.mark.parametrize("saved_by_version_1", [False, True])
def test_local_prior_is_published_without_its_path(hub, tmp_path, saved_by_version_1):
    prior_directory, model_directory = tmp_path / "jane_doe/mae", tmp_path / "model"
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = ViTMAEConfig(**sizes, **{f"decoder_{name}": size for name, size in sizes.items()})
    ViTMAEForPreTraining(config).save_pretrained(prior_directory)
    model = randomize_parameters(ExtendedCFCGANModel(width=2, blocks=0, compact=True, prior=str(prior_directory)))
    settings = {"preset": "p", "data": "d", "model": {"prior": str(prior_directory)}}
    model.register_to_config(
        _training=[{"steps": 1, "images_seen": 1, "minutes": 1, "hardware": "CPU", "settings": settings}]
    )
    expected = InpaintPipeline(model).fill(create_test_photo(), create_test_hole()).photo.pixels
    model.save_pretrained(model_directory)
    if saved_by_version_1:
        config = json.loads(model.to_json_string()) | {"_class_name": "CFCGANModel", "_format_version": 1}
        (model_directory / "config.json").write_text(json.dumps(config))
        (model_directory / "README.md").write_text(f"---\ntags: []\n---\n{escape_markdown(prior_directory)}")
        shutil.rmtree(model_directory / "prior")

    assert run_inpaint("publish", "--model", model_directory, "--repo", "me/model") == 0
    assert [name for name, content in hub.repos["me/model"].files.items() if b"jane" in content] == []
    shutil.rmtree(prior_directory)
    for source in ["me/model"] + [model_directory] * (not saved_by_version_1):
        pipeline = InpaintPipeline.from_pretrained(source, device="cpu")
        assert np.array_equal(pipeline.fill(create_test_photo(), create_test_hole()).photo.pixels, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_dtype_applies_to_every_generator(dtype):
    pipeline = InpaintPipeline.from_pretrained(released.FACES, device="cpu", dtype=dtype)
    assert [model.dtype for model in pipeline.generators.values()] == [dtype] * 2
