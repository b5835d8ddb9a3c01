"""The app, as a Hugging Face Space or on your own machine: `python app.py`."""

import sys

from inpaint_models.commands import main

if __name__ == "__main__":
    sys.exit(main(["app", *sys.argv[1:]]))
