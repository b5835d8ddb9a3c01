import json
import shutil
from importlib import metadata

import pytest
import torch
from diffusers.utils import SAFETENSORS_WEIGHTS_NAME as WEIGHTS_NAME
from fake_hub import ZERO_GPU
from helpers import ROOT, TINY, create_test_hole, run_inpaint, save_mask
from huggingface_hub import ModelCard, SpaceCard
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from inpaint_models import CFCGANModel, InpaintPipeline, InputError, MAEPrior, PADeepFillModel
from inpaint_models.commands.publish import create_released_documents
from inpaint_models.hub import cards, released
from inpaint_models.hub.space import PACKAGE, create_space_card
from inpaint_models.models import InpaintModel, prior
from inpaint_models.selection import detr, sam

MODEL_FILES = {"README.md", "config.json", WEIGHTS_NAME}


def create_tiny_model(width=2):
    return CFCGANModel(width=width, blocks=1)


def parse_card(files):
    return ModelCard(files["README.md"].decode())


def test_pushed_model_is_private_and_loads_at_any_revision(hub):
    (first := create_tiny_model()).push_to_hub("me/model")
    revision = hub.repos["me/model"].head
    assert create_tiny_model(4).push_to_hub("me/model").endswith("/me/model")
    assert (hub.repos["me/model"].private, set(hub.repos["me/model"].files)) == (True, MODEL_FILES)
    assert CFCGANModel.from_pretrained("me/model").config.width == 4
    old = InpaintPipeline.from_pretrained("me/model", revision=revision, device="cpu").scene_model
    assert all(map(torch.equal, old.parameters(), first.parameters()))
    for model_class, repo in ((PADeepFillModel, "me/model"), (CFCGANModel, "me/missing")):
        with pytest.raises(InputError, match="cannot load"):
            model_class.from_pretrained(repo)


def test_card_snippet_runs(hub, photos, tmp_path, monkeypatch):
    create_tiny_model().push_to_hub("me/model")
    card = parse_card(hub.repos["me/model"].files)
    assert card.data.library_name == "inpaint-models"
    monkeypatch.chdir(tmp_path)
    shutil.copy(photos / "00.png", "photo.jpg")
    save_mask(create_test_hole(), "mask.png")
    exec(card.text.split("```python")[1].split("```")[0])
    assert (tmp_path / "result.jpg").is_file()


def test_released_model_is_published_with_its_terms_and_visibility(hub, capsys):
    publish = "publish", "--model", "cf-cgan-faces", "--repo"
    assert run_inpaint(*publish, "me/dry", "--dry-run") == 0
    assert run_inpaint(*publish, "me/open", "--public") == 0
    assert run_inpaint(*publish, "me/open") == 1
    assert "exists and is public" in capsys.readouterr().err
    assert {name: repo.private for name, repo in hub.repos.items()} == {"me/open": False}
    files = hub.repos["me/open"].files
    assert files["README.md"].decode() == create_released_documents("cf-cgan-faces")["README.md"]
    assert b"non-commercial research only" in files[parse_card(files).data.license_link]
    assert InpaintModel.from_pretrained("me/open").config.subject == "faces"


@pytest.mark.parametrize("front_matter", ["license_link: TERMS.md", "license: [unclosed"])
def test_invalid_card_creates_nothing(hub, tmp_path, capsys, front_matter):
    create_tiny_model().save_pretrained(tmp_path / "model")
    (tmp_path / "model/README.md").write_text(f"---\n{front_matter}\n---\n")
    assert run_inpaint("publish", "--model", tmp_path / "model", "--repo", "me/model") == 1
    assert "cannot publish to me/model" in capsys.readouterr().err
    assert not hub.repos


def test_save_with_push_passes_options_and_the_users_card(hub, tmp_path):
    create_tiny_model().push_to_hub("me/model")
    repo, directory = hub.repos["me/model"], tmp_path / "model"
    before = dict(repo.files)
    directory.mkdir()
    (directory / "README.md").write_text("Mine")
    (directory / "secret.txt").write_text("not for the Hub")
    options = {"create_pr": True, "commit_message": "Halve it", "variant": "fp16"}
    create_tiny_model().save_pretrained(directory, push_to_hub=True, repo_id="me/model", **options)
    assert (repo.files, repo.messages[-1]) == (before, "Halve it")
    (proposed,) = repo.pull_requests
    assert set(proposed) == {*MODEL_FILES, "diffusion_pytorch_model.fp16.safetensors"}
    assert proposed["README.md"] == b"Mine"
    assert create_tiny_model().push_to_hub("me/model", create_pr=True).endswith("/me/model/discussions/2")
    create_tiny_model(4).push_to_hub("me/model", subfolder="wide")
    assert CFCGANModel.from_pretrained("me/model", subfolder="wide").config.width == 4
    assert before.items() < repo.files.items()


@pytest.mark.parametrize("variant", [None, "ema"])
def test_publishing_again_removes_our_old_files_and_no_others(hub, variant):
    assert run_inpaint("publish", "--model", "cf-cgan-faces", "--repo", "me/model") == 0
    repo = hub.repos["me/model"]
    repo.files.update(others := {"sample.png": b"mine", "diffusion_pytorch_model.fp16.safetensors": b"half"})
    create_tiny_model().push_to_hub("me/model", max_shard_size="30KB", variant=variant)
    assert len(repo.files) > len(MODEL_FILES) + len(others) + 1
    create_tiny_model(4).push_to_hub("me/model", variant=variant)
    assert set(repo.files) == {*MODEL_FILES, *others, *(["diffusion_pytorch_model.ema.safetensors"] if variant else [])}
    assert CFCGANModel.from_pretrained("me/model", variant=variant).config.width == 4


def test_free_account_can_publish_the_space_and_paid_hardware_is_kept(hub, capsys):
    publish = "publish", "--space", "--repo", "me/space"
    assert run_inpaint(*publish, "--hardware", "cpu-basic") == 1
    assert ("paid plan" in capsys.readouterr().err, hub.repos) == (True, {})
    assert run_inpaint(*publish) == 0
    space = hub.repos["me/space"]
    assert (space.private, space.sdk, space.hardware) == (True, "gradio", ZERO_GPU)
    shipped = [path for path in PACKAGE.rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts]
    assert {path.relative_to(ROOT).as_posix() for path in shipped} < set(space.files)

    hub.paid, first = True, set(space.files)
    space.files.update({"inpaint_models/ui/removed.js": b"", "notes.txt": b"mine"})
    assert run_inpaint(*publish, "--hardware", "t4-small") == 0
    assert run_inpaint(*publish) == 0
    assert (space.hardware, set(space.files)) == ("t4-small", {*first, "notes.txt"})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--space --hardware h9000", "zero-a10g, "),
        ("--model patches --hardware cpu-basic", "is for --space"),
    ],
)
def test_invalid_publish_flag_creates_nothing(hub, capsys, flags, message):
    assert run_inpaint("publish", "--repo", "me/it", *flags.split()) == 1
    assert (message in capsys.readouterr().err, hub.repos) == (True, {})


def test_trainer_pushes_an_accurate_card(hub, photos, tmp_path):
    arguments = ["--data", photos, "--output", tmp_path / "run", "--max-steps", 1, "--push-to-hub", "me/tuned"]
    settings = [*TINY["cf-cgan"], "losses.perceptual=0", "stages=[{share: 1, size: 32}]"]
    assert run_inpaint("train", *arguments, "--set", *settings) == 0
    card = parse_card(hub.repos["me/tuned"].files).text
    assert f"| cf-cgan-scenes | {photos.name} | " in card
    assert "| 1 | 16 |" in card
    assert "have not been scored" in card
    assert 'from_pretrained("me/tuned")' in card
    assert hub.repos["me/tuned"].private


@pytest.mark.parametrize("is_edited", [False, True])
def test_publishing_again_keeps_documents_that_a_user_wrote_or_edited(hub, caplog, is_edited):
    assert run_inpaint("publish", "--model", "cf-cgan-faces", "--repo", "me/model") == 0
    repo, names = hub.repos["me/model"], ("README.md", "LICENSE.md", "scores.json")
    documents = {name: (repo.files[name] if is_edited else b"") + b"Mine" for name in names}
    hub.add("me/model", repo.files | documents)
    create_tiny_model().push_to_hub("me/model")
    assert documents.items() < hub.repos["me/model"].files.items()
    assert "README.md in me/model" in caplog.text
    assert CFCGANModel.from_pretrained("me/model").config.width == 2


def test_saving_again_renews_generated_documents_only(tmp_path):
    InpaintModel.from_pretrained("cf-cgan-scenes").save_pretrained(tmp_path)
    assert ModelCard.load(tmp_path / "README.md").data.license == "other"
    InpaintModel.from_pretrained("patches").save_pretrained(tmp_path)
    assert ModelCard.load(tmp_path / "README.md").data.license == "apache-2.0"
    assert not (tmp_path / "LICENSE.md").exists()
    (tmp_path / "LICENSE.md").write_text("Mine")
    InpaintModel.from_pretrained("cf-cgan-scenes").save_pretrained(tmp_path)
    assert (tmp_path / "LICENSE.md").read_text() == "Mine"


@pytest.mark.parametrize("name", released.PURPOSES)
def test_committed_cards_match_the_committed_scores(name):
    text = (ROOT / f"hub_cards/{name}.md").read_text("utf-8")
    assert text == create_released_documents(name)["README.md"]
    assert {result.metric_type for result in ModelCard(text).data.eval_results} == set(cards.METRICS)


@pytest.mark.parametrize("name", released.PURPOSES)
def test_quality_page_matches_the_committed_scores(name):
    irregular, large = json.loads((released.DIRECTORY / name / "scores.json").read_bytes()).values()
    means = [report["methods"][name]["all"] for report in (irregular, large)]
    cells = " | ".join(f"{each['lpips']:.3f} | {each['psnr']:.2f} | {each['ssim']:.3f}" for each in means)
    assert f"| {name} | {cells} |" in (ROOT / "docs/quality.md").read_text("utf-8")


def test_staged_space_matches_the_checkout(tmp_path):
    assert run_inpaint("publish", "--space", "--repo", "me/space", "--dry-run", "--stage", tmp_path) == 0
    assert (tmp_path / "app.py").read_text() == (ROOT / "app.py").read_text()
    assert (tmp_path / "README.md").read_text("utf-8") == (ROOT / "hub_cards/space.md").read_text("utf-8")
    (*staged, torch_limit), expected = (
        [Requirement(text) for line in lines if (text := line.partition("#")[0].strip())]
        for lines in ((directory / "requirements.txt").read_text().splitlines() for directory in (tmp_path, ROOT))
    )
    assert staged == expected
    specifiers, card = {each.name: each.specifier for each in staged}, SpaceCard.load(tmp_path / "README.md")
    assert next(iter(torch_limit.specifier)).version in specifiers["torch"]
    assert card.data.sdk_version in specifiers["gradio"]
    assert card.data.python_version in SpecifierSet(metadata.metadata("inpaint-models")["Requires-Python"])


def test_space_preloads_what_the_app_downloads(monkeypatch):
    requests = []

    def download_files(name, revision, files, alternative):
        requests.append(f"{name} {','.join(files)} {revision}")
        raise InputError(alternative)

    for module, load in (
        (prior, MAEPrior.for_model(InpaintModel.from_pretrained("cf-cgan-mae")).load),
        (sam, lambda: sam.load_model.__wrapped__(torch.device("cpu"))),
        (detr, lambda: detr.load_model.__wrapped__(torch.device("cpu"))),
    ):
        monkeypatch.setattr(module, "download_files", download_files)
        with pytest.raises(InputError):
            load()
    assert SpaceCard(create_space_card()).data.preload_from_hub == requests


def test_user_text_is_escaped_in_the_card(tmp_path):
    run = {"steps": 1, "images_seen": 2, "minutes": 3, "hardware": "CPU"}
    model = create_tiny_model()
    model.register_to_config(_training=[run | {"settings": {"preset": "{{ 7 * 7 }}", "data": "<b>a|b</b>\n[x](y)"}}])
    model.save_pretrained(tmp_path)
    assert r"| {{ 7 \* 7 }} | &lt;b&gt;a\|b&lt;/b&gt; \[x\](y) |" in (tmp_path / "README.md").read_text("utf-8")
