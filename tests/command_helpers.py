from helpers import create_test_photo, run_inpaint
from PIL import Image


def write_image(path, height=96):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(create_test_photo(height, height * 4 // 3)).save(path)
    return path


def run_with_mask(image, mask, output, *flags):
    return run_inpaint("run", "--image", image, "--mask", mask, "--output", output, *flags)


def list_files(directory, pattern="*"):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob(pattern) if path.is_file())


def read_files(directory):
    return {name: (directory / name).read_bytes() for name in list_files(directory)}
