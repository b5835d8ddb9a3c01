"""Model-labels the people and animals in photos with DETR and SAM, for the subject segmenter.

python -m scripts.subject_training.label --data PHOTOS --count 1000 --output LABELS

It writes the center square as NAME.png, and its mask as NAME_mask.png.
"""

import itertools
from argparse import ArgumentParser
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from inpaint_models.data.crops import crop_center_square
from inpaint_models.data.sources import iterate_files, open_stream
from inpaint_models.image_io import load_image, load_rgb
from inpaint_models.selection.subjects import detect_subjects, segment_subjects

SIDE = 256


def label_image(rgb: np.ndarray) -> np.ndarray:
    photo = load_image(rgb)
    return np.max([np.zeros(rgb.shape[:2]), *segment_subjects(photo, detect_subjects(photo))], 0) > 0


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a directory of photos, Parquet files or a Hub data set")
    parser.add_argument("--count", type=int, help="label only the first photos")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    options = parser.parse_args(arguments)
    options.output.mkdir(parents=True)
    with closing(iterate_files(open_stream(options.data, "train"))) as files:
        for index, file in enumerate(itertools.islice(files, options.count)):
            rgb = crop_center_square(load_rgb(file), SIDE)
            Image.fromarray(rgb).save(options.output / f"{index:05d}.png")
            Image.fromarray(label_image(rgb)).save(options.output / f"{index:05d}_mask.png")


if __name__ == "__main__":
    main()
