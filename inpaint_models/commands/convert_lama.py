"""`inpaint convert-lama`: a model directory from a LaMa checkpoint."""

from pathlib import Path

from ..models.lama import load_lama
from ..utils.atomic_write import require_empty_directory, write_atomically


def convert(checkpoint: Path, output: Path) -> None:
    require_empty_directory(output)
    model = load_lama(checkpoint)
    with write_atomically(output) as path:
        model.save_pretrained(path)
    print(f"Wrote {output}")
