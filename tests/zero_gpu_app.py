"""`app.py` for a machine with no GPU. The worker of `spaces` keeps the tensors of its emulated device on the CPU."""

import sys

import spaces.zero.torch
from spaces.zero.torch.patching import cuda_aliases

from inpaint_models.commands import main


def restore_cpu_tensors(callback):
    for alias, tensor in cuda_aliases.items():
        alias.data = tensor


def initialize_device(uuid):
    if uuid == "broken":
        raise RuntimeError("CUDA initialization failed")


spaces.zero.torch.pack = lambda: 0  # it would move the tensors to a file that only CUDA can read back
spaces.zero.torch.init, spaces.zero.torch.move = initialize_device, restore_cpu_tensors
sys.exit(main(["app", *sys.argv[1:]]))
