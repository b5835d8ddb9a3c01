import re
import shutil

from helpers import ROOT, create_test_hole, create_test_photo, load_displayed, save_mask, start_python, wait_for_exit
from PIL import Image


def test_recipe_for_a_new_generator_works_when_followed_literally(photos, tmp_path):
    section = (ROOT / "CONTRIBUTING.md").read_text("utf-8").split("## Adding a generator")[1].split("\n## ")[0]
    shutil.copytree(ROOT / "inpaint_models", tmp_path / "inpaint_models")
    for name, code in re.findall(r"`(inpaint_models/\S+)`:\n\n```\w+\n(.*?)```", section, re.DOTALL):
        with (tmp_path / name).open("a", encoding="utf-8") as file:
            file.write(f"\n{code}")
    shutil.copytree(photos, tmp_path / "photos")
    Image.fromarray(create_test_photo()).save(tmp_path / "photo.jpg")
    save_mask(create_test_hole(), tmp_path / "mask.png")

    for command in section.split("```sh\n")[1].split("```")[0].splitlines():
        wait_for_exit(start_python("-m", "inpaint_models", *command.split()[1:], cwd=tmp_path))
    assert "A Paper's Title" in (tmp_path / "runs/tiny/model/README.md").read_text("utf-8")
    assert (load_displayed(tmp_path / "result.jpg") != load_displayed(tmp_path / "photo.jpg"))[
        create_test_hole()
    ].mean() > 0.5
