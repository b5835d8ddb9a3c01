"""Prints a Markdown table of timings. Run it from the checkout, on a machine that is otherwise idle."""

import argparse
import itertools
import platform
import tempfile
from pathlib import Path

import torch

from . import gpu, interfaces, library, selection

SUITES = ["peers", "scaling", "protection", "sharpness", "selection", "command", "app", "trainer", "gpu"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+", help="camera photos; the first is resized for the timings")
    parser.add_argument(
        "--only", nargs="+", choices=SUITES, default=SUITES[: None if torch.cuda.is_available() else -1]
    )
    arguments = parser.parse_args()
    path = arguments.photos[0]
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| Work | Method | Time | Extra memory | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        suites = {
            "peers": [library.measure_peers(path)],
            "scaling": [library.measure_scaling(path), library.measure_faces()],
            "protection": [library.measure_protection(path)],
            "sharpness": [library.measure_sharpness(arguments.photos)],
            "selection": [
                selection.measure_objects(path),
                selection.measure_text(path),
                selection.measure_extend(path),
            ],
            "command": [interfaces.measure_command(path, directory)],
            "app": [interfaces.measure_app(path, directory)],
            "trainer": [interfaces.measure_trainer(path, directory)],
            "gpu": [gpu.measure_inference(path), gpu.measure_training(path, directory)],
        }
        for name in arguments.only:
            for row in itertools.chain(*suites[name]):
                print(f"| {' | '.join(row)} |", flush=True)


main()
