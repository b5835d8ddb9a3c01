"""The flags of every subcommand, and their defaults. Those of a fill are the defaults of `EditRequest`."""

import argparse
import re
from argparse import ArgumentParser, ArgumentTypeError
from functools import partial
from pathlib import Path
from typing import Any

from .. import __version__
from ..hub import released
from ..utils.paths import resolve_output_path

MODEL_HELP = f"a released name ({', '.join(released.PURPOSES)}), a directory or a Hub id"
DEVICE_HELP = "cpu, cuda or mps; by default the GPU if there is one"
DATA_HELP = "a directory of images, Parquet files or a Hub dataset"


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a non-negative integer")
    return int(text)


def _parse_grow(text: str) -> int | str:
    return text if text == "auto" else _parse_count(text)


def _parse_protect(text: str) -> Path | str | None:
    return None if text == "none" else text if text == "auto" else Path(text)


def _parse_quality(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 100):
        raise ArgumentTypeError(f"{text!r} is not an integer from 1 to 100")
    return int(text)


def _parse_coordinates(metavar: str, text: str) -> list[str]:
    values = text.replace(" ", "").split(",")
    if len(values) != len(metavar.split(",")) or not all(re.fullmatch(r"[0-9]*\.?[0-9]+%?", v) for v in values):
        raise ArgumentTypeError(f"{text!r} is not {metavar}, in pixels or as percentages like 25%")
    return values


def _parse_object_point(text: str) -> dict[str, Any]:
    return {"points": [_parse_coordinates("X,Y", text)], "exclude": []}


def _parse_object_box(text: str) -> dict[str, Any]:
    return {"box": _parse_coordinates("L,T,R,B", text), "exclude": []}


def _parse_extension(text: str) -> str | list[str]:
    """Return margins as a list, and an aspect ratio unchanged."""
    if "," not in text:
        return text
    margins = _parse_coordinates("L,T,R,B", text)
    if not any(float(margin.removesuffix("%")) for margin in margins):
        raise ArgumentTypeError(f"{text!r} has no margin greater than 0")
    return margins


class _ExcludeAction(argparse.Action):
    """Adds a point to the fields of the preceding `ObjectPrompt`."""

    def __call__(self, parser: ArgumentParser, namespace: argparse.Namespace, point: Any, _: str | None = None) -> None:
        if not namespace.objects:
            raise argparse.ArgumentError(self, "must follow the --object or --object-box that it applies to")
        namespace.objects[-1]["exclude"].append(point)


def _parse_onnx_path(text: str) -> Path:
    path = resolve_output_path(text)
    if path.suffix.lower() in (".safetensors", ".json"):
        raise ArgumentTypeError(f"{text!r} could replace a file of the model; use the extension .onnx")
    return path


def _add_run_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--image", type=Path, required=True, help="an image file or a directory")
    add("--mask", type=Path, help="white is removed; one file, or a directory paired by name")
    add_selection = parser.add_argument_group(
        "selection", "Coordinates are pixels or percentages like 25%. Flags with coordinates are repeatable."
    ).add_argument
    add_object = partial(add_selection, dest="objects", action="append", default=[])
    add_object("--object", type=_parse_object_point, metavar="X,Y", help="remove the object at this point")
    add_object("--object-box", type=_parse_object_box, metavar="L,T,R,B", help="remove the object in this box")
    add_object(
        "--exclude",
        type=partial(_parse_coordinates, "X,Y"),
        action=_ExcludeAction,
        metavar="X,Y",
        help="keep this part of the preceding --object or --object-box",
    )
    add_selection(
        "--box",
        dest="boxes",
        type=partial(_parse_coordinates, "L,T,R,B"),
        action="append",
        default=[],
        metavar="L,T,R,B",
        help="remove this box, or with --text the text in it",
    )
    add_selection("--people", action="store_true", help="remove everyone but the main subjects")
    add_selection("--text", action="store_true", help="remove date stamps, subtitles, watermarks and other text")
    add_selection("--shadow", action="store_true", help="also remove cast shadows and reflections")
    add(
        "--extend",
        type=_parse_extension,
        metavar="W:H|L,T,R,B",
        help="extend the canvas to an aspect ratio like 16:9, or by margins like 0,25%%,0,100",
    )
    # The outputs stay strings, because a trailing slash marks a directory.
    add("--output", help="a file or a directory; another extension converts the format")
    add(
        "--save-mask",
        nargs="?",
        const=True,
        metavar="PATH",
        help="write the mask to this PNG or directory; by default beside the result, as NAME_mask.png. "
        "Without --output, nothing is filled",
    )
    add(
        "--protect",
        type=_parse_protect,
        default="auto",
        metavar="auto|none|FILE",
        help="what is kept and not copied into the fill: by default people, animals and lettering; or white in FILE",
    )
    add("--model", default=released.DEFAULT, help=f"{released.AUTO}, {MODEL_HELP}")
    add("--device", help=DEVICE_HELP)
    add_optional = partial(add, default=argparse.SUPPRESS)
    add_optional("--grow", type=_parse_grow, metavar="N", help="dilate the mask by N pixels; by default auto")
    add_optional("--invert-mask", action="store_true", help="black is removed")
    add_optional("--no-texture", dest="texture", action="store_false", help="skip the PatchMatch refinement")
    add_optional("--portrait", action="store_true", help="for a face model: the whole image is one aligned portrait")
    add_optional("--seed", type=_parse_count, help="another seed gives another fill")
    add("--strip-metadata", action="store_true", help="drop EXIF, XMP, IPTC, text and DPI; keep the color space")
    add("--quality", type=_parse_quality, metavar="1-100", help="of JPEG, WebP, AVIF and HEIC; by default automatic")
    add("--overwrite", action="store_true", help="replace existing outputs")


def _add_app_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", dest="models", action="append", default=[], help="offer this directory or Hub id too; repeatable")
    add("--host", help="by default 127.0.0.1, or GRADIO_SERVER_NAME")
    add("--port", type=_parse_count, help="by default the first free one from 7860, or GRADIO_SERVER_PORT")
    add("--device", help=DEVICE_HELP)
    add("--max-megapixels", type=float, default=64, metavar="N", help="refuse larger images (default %(default)s)")
    add("--no-browser", dest="browser", action="store_false", help="do not open a browser")


def _add_train_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_setting = partial(add, default=argparse.SUPPRESS)
    add("--output", type=resolve_output_path, required=True, metavar="DIR", help="of the run; DIR/model is the result")
    add_setting("--data", help=DATA_HELP)
    add_setting("--preset", help="one in docs/training.md; by default cf-cgan-scenes, or fine-tuning with --init-from")
    add_setting("--init-from", metavar="MODEL", help=f"start from {MODEL_HELP}")
    add_setting("--masks", dest="mask_data", metavar="DATA", help="custom masks, such as logos, in any form of --data")
    add_setting("--max-steps", type=int, metavar="N", help="fit the schedule to this many steps")
    add_setting("--max-minutes", type=float, metavar="T", help="fit the schedule to this much time")
    add_setting("--batch-size", type=int, metavar="N", help="for each process, in every stage")
    add_setting("--accumulate", type=int, metavar="N", help="batches in each step")
    add_setting("--precision", choices=("auto", "no", "bf16"), help="mixed precision; auto is bf16 if the GPU has it")
    add_setting("--seed", type=int)
    add(
        "--set",
        dest="changes",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="any setting in docs/training.md",
    )
    add("--resume", action="store_true", help="continue the run in --output")
    add("--push-to-hub", metavar="USER/REPO", help="upload the finished model, privately")


def _add_evaluate_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_output = partial(add, type=resolve_output_path, metavar="DIR")
    add("--data", required=True, help=DATA_HELP)
    add_output("--output", required=True, help="for scores.json, scores.md and sheet.png")
    add("--model", dest="models", action="append", default=[], help=f"{MODEL_HELP}; repeatable")
    add(
        "--masks",
        help="a mask set, or kinds to generate; by default the masks beside the images, or else thin,medium,thick",
    )
    add("--split", default="test")
    add(
        "--portrait",
        action=argparse.BooleanOptionalAction,
        help="tell face models that each image is an aligned portrait; by default yes, except for auto or --size 0",
    )
    add("--count", type=_parse_count, default=300, help="the first N images (default %(default)s)")
    add("--size", type=_parse_count, default=256, help="score center crops of this size; 0 keeps images as they are")
    add("--peer", dest="peers", action="append", default=[], choices=("telea", "patchmatch"), help="score this too")
    add("--outputs", type=Path, metavar="DIR", help="score another tool's results, named as the cases are")
    add("--suffix", default="", help="what that tool appends to each name, such as _migan")
    add_output("--save-cases", help="write the images and masks, for another tool to fill")
    add("--no-fid", dest="fid", action="store_false", help="skip FID")
    add("--face-model", metavar="ONNX", help="a face-embedding model, for the identity distance")
    add("--vgg", default=released.VGG16, help="VGG-16 for LPIPS: a Hub id or a safetensors file")
    add("--device", help=DEVICE_HELP)
    add("--seed", type=_parse_count, default=0, help="of generated masks")
    add("--overwrite", action="store_true", help="replace existing scores and cases")


def _add_export_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default=released.DEFAULT, help=MODEL_HELP)
    add("--output", type=_parse_onnx_path, required=True, metavar="FILE")
    add("--overwrite", action="store_true", help="replace an existing file")


def _add_convert_lama_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, help="LaMa's best.ckpt, or IOPaint's big-lama.pt")
    add("--output", type=resolve_output_path, required=True, metavar="DIR")


def _add_publish_flags(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", help=MODEL_HELP)
    source.add_argument("--space", action="store_true", help="the app with the released models")
    add = parser.add_argument
    add("--repo", required=True, metavar="USER/NAME")
    add("--hardware", help="of the Space, such as cpu-basic; a new one gets zero-a10g (ZeroGPU), which is free")
    add("--public", action="store_true", help="a new repository is private without this")
    add("--dry-run", action="store_true", help="list the files, and upload nothing")
    add("--stage", type=resolve_output_path, metavar="DIR", help="keep the uploaded files in this new directory")


def create_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="inpaint", description="Paint over something in a photo and it is gone.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, handler: str, summary: str, extra: str = "") -> ArgumentParser:
        """`handler` is a `module:function` of this package, and `extra` the optional dependencies that it needs."""
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(handler=handler, extra=extra)
        return subparser

    _add_run_flags(add_command("run", "run:edit_files", "Fill an image, or a directory of them."))
    _add_app_flags(add_command("app", "app:launch_app", "Open the app in a browser."))
    _add_train_flags(add_command("train", "train:train", "Train or fine-tune a model.", "train"))
    _add_evaluate_flags(add_command("evaluate", "evaluate:run_evaluation", "Score models and other tools.", "evaluate"))
    _add_export_flags(add_command("export", "export:export_onnx", "Write a generator as ONNX.", "onnx"))
    _add_convert_lama_flags(add_command("convert-lama", "convert_lama:convert", "Convert a LaMa checkpoint."))
    _add_publish_flags(add_command("publish", "publish:publish", "Upload a model, or the app as a Space, to the Hub."))
    return parser
