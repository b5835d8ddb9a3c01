"""The files of the Space."""

import json
import re
import shutil
from importlib import metadata
from pathlib import Path

from huggingface_hub import SpaceCard, SpaceCardData

from ..utils.markdown import format_table
from . import cards, layout, released

PACKAGE = Path(__file__).parent.parent
REPLACED_PATTERNS = [f"{PACKAGE.name}/*"]  # when the Space is published again; `*` spans directories
PYTHON_VERSION, TORCH_LIMIT = "3.12", "torch<=2.13.0"  # the latest versions that ZeroGPU runs
APP_SOURCE = '''"""The app, as a Hugging Face Space or on your own machine: `python app.py`."""

import sys

from inpaint_models.commands import main

if __name__ == "__main__":
    sys.exit(main(["app", *sys.argv[1:]]))
'''


def _get_requirements() -> list[str]:
    return [line for line in metadata.requires("inpaint-models") or () if "extra ==" not in line]


def create_space_card() -> str:
    """Return the card. It preloads every network that the app would otherwise download while a visitor waits."""
    configs = [json.loads((released.DIRECTORY / name / "config.json").read_bytes()) for name in released.PURPOSES]
    priors = {(config["prior"], config["prior_revision"]) for config in configs if config.get("prior")}
    files = ",".join(layout.TRANSFORMER_FILES)
    gradio = next(line for line in _get_requirements() if line.startswith("gradio"))
    data = SpaceCardData(
        title="Inpaint",
        emoji="🖌️",
        sdk="gradio",
        sdk_version=re.findall(r"[>~=]=([\d.]+)", gradio)[0],
        python_version=PYTHON_VERSION,
        app_file="app.py",
        license="other",
        preload_from_hub=[
            f"{name} {files} {commit}" for name, commit in (*sorted(priors), released.SAM, released.DETR)
        ],
        short_description="Paint over something in a photo and it is gone",
    )
    purposes = {released.AUTO: released.AUTO_PURPOSE, **released.PURPOSES}
    models = format_table(["Model", "Use"], [[f"`{name}`", purpose] for name, purpose in purposes.items()])
    return str(SpaceCard.from_template(data, str(cards.TEMPLATES / "space_card.md"), models=models))


def stage_space(directory: Path) -> None:
    shutil.copytree(PACKAGE, directory / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    (directory / "requirements.txt").write_text("\n".join([*_get_requirements(), TORCH_LIMIT]) + "\n", "utf-8")
    (directory / "app.py").write_text(APP_SOURCE, "utf-8")
    (directory / cards.CARD_NAME).write_text(create_space_card(), "utf-8")
