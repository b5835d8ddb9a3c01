"""Reads LaMa's weights. Its network is CF-CGAN's global generator under other names."""

import re
from pathlib import Path

import torch
from torch import Tensor

from ..errors import InputError
from .cf_cgan import CFCGANModel
from .unpickle import read_tensors


def _convert_state_dict(lama: dict[str, Tensor], blocks: int) -> dict[str, Tensor]:
    """Pop and rename each tensor of `lama`. Its local and global tensors are concatenated, local first."""
    converted = {}

    def move_conv(name: str, *sources: str, dim: int = 0) -> None:
        converted[f"{name}.weight"] = torch.cat([lama.pop(f"{source}.weight") for source in sources], dim)
        if f"{sources[0]}.bias" in lama:
            converted[f"{name}.bias"] = lama.pop(f"{sources[0]}.bias")

    def move_norm(name: str, *sources: str) -> None:
        for part in ("weight", "bias", "running_mean", "running_var"):
            converted[f"{name}.{part}"] = torch.cat([lama.pop(f"{source}.{part}") for source in sources])
        for source in sources:
            converted[f"{name}.num_batches_tracked"] = lama.pop(f"{source}.num_batches_tracked", torch.tensor(0))

    for i, name in enumerate(("stem", "down.0", "down.1"), 1):
        move_conv(f"{name}.0", f"{i}.ffc.convl2l")
        move_norm(f"{name}.1", f"{i}.bn_l")
    move_conv("down.2.0", "4.ffc.convl2l", "4.ffc.convl2g")
    move_norm("down.2.1", "4.bn_l", "4.bn_g")
    for block in range(blocks):
        for layer in range(2):
            name, source = f"body.{block}.{layer}", f"{block + 5}.conv{layer + 1}"
            move_conv(f"{name}.to_local", f"{source}.ffc.convl2l", f"{source}.ffc.convg2l", dim=1)
            move_conv(f"{name}.to_global", f"{source}.ffc.convl2g")
            move_conv(f"{name}.squeeze.0", f"{source}.ffc.convg2g.conv1.0")
            move_norm(f"{name}.squeeze.1", f"{source}.ffc.convg2g.conv1.1")
            move_conv(f"{name}.fourier.mix.0", f"{source}.ffc.convg2g.fu.conv_layer")
            move_norm(f"{name}.fourier.mix.1", f"{source}.ffc.convg2g.fu.bn")
            move_conv(f"{name}.expand", f"{source}.ffc.convg2g.conv2")
            move_norm(f"{name}.norm", f"{source}.bn_l", f"{source}.bn_g")
    for i in range(3):
        move_conv(f"up.{i}.layer.0", f"{blocks + 6 + 3 * i}")
        move_norm(f"up.{i}.layer.1", f"{blocks + 7 + 3 * i}")
    move_conv("head", f"{blocks + 16}")
    return converted


def load_lama(checkpoint: Path) -> CFCGANModel:
    """Return the generator in a Lightning checkpoint, a TorchScript file or a plain state dict."""
    tensors = read_tensors(checkpoint)
    stem = "1.ffc.convl2l.weight"
    prefixes = [name.removesuffix(stem) for name in tensors if name.endswith(f"model.{stem}")]
    if not prefixes:
        raise InputError(f"{checkpoint} holds no LaMa generator with Fourier convolutions")
    prefix = min(prefixes, key=lambda name: ("generator." not in name, len(name)))
    lama = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
    blocks = len({match[1] for name in lama if (match := re.match(r"(\d+)\.conv1\.ffc", name))})
    # LaMa is trained at 256 pixels and generalizes to 512. Above that, its fills are blurred.
    model = CFCGANModel(width=len(lama[stem]) // 2, blocks=blocks, enhancers=0, sample_size=512)
    try:
        model.levels[0].load_state_dict(_convert_state_dict(lama, blocks))
    except KeyError as error:
        raise InputError(f"{checkpoint} lacks LaMa's tensor {error}") from error
    except RuntimeError as error:
        raise InputError(f"{checkpoint} is not shaped like big-lama or lama-fourier: {str(error)[:300]}") from error
    if lama:
        raise InputError(f"{checkpoint} has {len(lama)} tensors that big-lama lacks, such as {min(lama)}")
    model.register_to_config(_converted_from="LaMa")
    return model.eval()
