"""The `inpaint` command. Only the chosen subcommand is imported, so that help and usage errors are immediate."""

import logging
import sys
from pkgutil import resolve_name

from ..errors import InputError
from .parser import create_parser
from .templates import format_for_command


def main(arguments: list[str] | None = None) -> int:
    flags = vars(create_parser().parse_args(arguments))
    handler, extra = flags.pop("handler"), flags.pop("extra")
    logging.basicConfig(format="%(message)s")
    try:
        return resolve_name(f"{__package__}.{handler}")(**flags) or 0
    except ModuleNotFoundError as error:
        if not extra:
            raise
        print(f"error: {error}. In the project's directory, run: pip install '.[{extra}]'", file=sys.stderr)
    except (InputError, OSError) as error:
        print(f"error: {format_for_command(error, flags)}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1
