"""`inpaint train` as a script, for `accelerate launch train_accelerate.py --help`."""

import sys

from inpaint_models.commands import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
