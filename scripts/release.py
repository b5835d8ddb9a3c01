"""Puts a trained model into the package in fp16, scores it, and rewrites its card.

python scripts/release.py cf-cgan-scenes --model runs/scenes/model --data DATA
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch

from inpaint_models import commands
from inpaint_models.commands.publish import create_released_documents
from inpaint_models.hub import cards, released
from inpaint_models.hub.space import create_space_card
from inpaint_models.models import ExtendedCFCGANModel, InpaintModel

TERMS = {
    "scenes": (
        "For non-commercial research only, because of the training photos: 8,192 from SUN (Xiao et al. 2010), "
        "ImageNet (Deng et al. 2009), DUTS (Wang et al. 2017; also the silhouettes used as holes), MS COCO (Lin et "
        "al. 2014), OSIE (Xu et al. 2014), BSDS500 (Arbelaez et al. 2011), Open Images (Kuznetsova et al. 2020) and "
        "CamVid (Brostow et al. 2009). Several allow only research or non-commercial use. They came from "
        "third-party copies, and not every publisher's own terms were checked."
    ),
    "faces": (
        "For non-commercial research only, because of the training photos: 4,689 from CelebAMask-HQ (Lee et al. "
        "2020; Karras et al. 2018), whose terms extend to derived data. The split is not the official one, so a "
        "person may appear in both training and test photos."
    ),
}


def write_released_model(model: InpaintModel, name: str) -> None:
    model.save_pretrained(released.DIRECTORY / name)
    for document in (cards.CARD_NAME, cards.LICENSE_NAME):  # its card is in hub_cards, and its terms in TERMS.md
        (released.DIRECTORY / name / document).unlink(missing_ok=True)


def install_model(name: str, source: str) -> None:
    model = InpaintModel.from_pretrained(source)
    if isinstance(model, ExtendedCFCGANModel):
        model.load_released_mesh()
    runs = [{"terms": TERMS[model.config["subject"]], **run} for run in model.config["_training"]]
    model.register_to_config(_training=runs)
    if not all(tensor.isfinite().all() for tensor in torch.nn.Module.half(model).state_dict().values()):
        raise SystemExit("the weights do not fit in fp16")
    write_released_model(model, name)


def install_untrained_model() -> None:
    torch.manual_seed(0)
    model = ExtendedCFCGANModel(width=2, blocks=0, enhancer_blocks=0, compact=True, sample_size=192)
    model.register_to_config(_license="apache-2.0")
    write_released_model(model, released.UNTRAINED)


def write_scores(name: str, data: Path) -> None:
    subject, scores = InpaintModel.from_pretrained(name).config["subject"], {}
    test_sets = {
        f"{subject}, irregular masks": (subject, "masks-irregular"),
        f"{subject}, MI-GAN's examples": (f"peer-results/{subject}-256", None),
    }
    for title, (photos, masks) in test_sets.items():
        with tempfile.TemporaryDirectory() as directory:
            flags = ["--masks", str(data / masks)] if masks else ["--no-fid"]
            flags += ["--data", str(data / photos), "--output", directory, "--model", name, "--count", "60"]
            if commands.main(["evaluate", *flags]):
                raise SystemExit(1)
            report = json.loads(Path(directory, "scores.json").read_text("utf-8"))
        scores[title] = {**report, "data": photos, "masks": masks or report["masks"]}
    (released.DIRECTORY / name / "scores.json").write_text(json.dumps(scores, indent=1) + "\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=released.PURPOSES)
    parser.add_argument("--model", help="new weights; without it the released ones stay")
    parser.add_argument("--data", type=Path, help="the test sets of docs/quality.md; without it the scores stay")
    options = parser.parse_args()
    if options.model and not options.data:
        parser.error("new weights need new scores: give --data")
    if options.name == released.UNTRAINED:
        install_untrained_model()
    elif options.model:
        install_model(options.name, options.model)
    if options.data:
        write_scores(options.name, options.data)
    cards_directory = Path(__file__).parent.parent / "hub_cards"
    (cards_directory / f"{options.name}.md").write_text(
        create_released_documents(options.name)[cards.CARD_NAME], "utf-8"
    )
    (cards_directory / "space.md").write_text(create_space_card(), "utf-8")


if __name__ == "__main__":
    main()
