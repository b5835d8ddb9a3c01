"""Upgrades the config of a saved model to the current format. Tensor names are the same in every version."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError

FORMAT_VERSION = 2
_CF_CGAN_EXTENSIONS = (
    "compact",
    "aligned",
    "grain",
    "uncertainty",
    "decoder_blocks",
    "prior",
    "prior_revision",
    "sketch",
)


def select_cf_cgan_class(arguments: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the name of the paper's class unless `arguments` enable an extension, and the arguments that it takes."""
    if any(map(arguments.get, _CF_CGAN_EXTENSIONS)):
        return "ExtendedCFCGANModel", dict(arguments)
    return "CFCGANModel", {name: value for name, value in arguments.items() if name not in _CF_CGAN_EXTENSIONS}


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
    version = config.get("_format_version", 1)
    if version > FORMAT_VERSION:
        raise InputError(f"its format is version {version}; upgrade inpaint-models")
    if version == 1 and config.get("_class_name") == "CFCGANModel":
        class_name, arguments = select_cf_cgan_class(config)
        config = {**arguments, "_class_name": class_name}
    if version == 1 and config.get("_class_name") == "PADeepFillModel":  # these now default to `compact`
        config = {"elu": False, "skips": False, "grain": False, **config}
    return {**config, "_format_version": FORMAT_VERSION}
