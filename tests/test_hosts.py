"""Threads, forks, and read-only or full file systems."""

import errno
import textwrap

import pytest
from helpers import start_python, wait_for_exit
from numba.core import caching, config

from inpaint_models.pipeline.patchmatch.jit import compile_kernel


def double_value(x):
    return 2 * x


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def test_kernels_run_without_a_writable_cache_directory(monkeypatch):
    def raise_permission_error(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_permission_error)
    assert compile_kernel()(double_value)(3) == 6


def test_kernels_run_on_a_full_disk(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert compile_kernel()(double_value)(3) == 6


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_corrupt_cache_is_replaced(cache_directory, suffix):
    compile_kernel()(double_value)(3)
    (file,) = cache_directory.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:40])
    kernels = [compile_kernel()(double_value) for _ in range(2)]
    assert [kernel(3) for kernel in kernels] == [6, 6]
    assert [len(kernel.stats.cache_hits) for kernel in kernels] == [0, 1]


def test_models_load_in_threads_and_fill_in_forked_processes():
    program = """
        import multiprocessing, numpy as np, skimage.data, torch
        from concurrent.futures import ThreadPoolExecutor
        from inpaint_models import InpaintPipeline

        torch.set_num_threads(2)
        original_initializer = torch.nn.init.kaiming_uniform_
        with ThreadPoolExecutor(4) as executor:
            pipelines = list(executor.map(lambda _: InpaintPipeline.from_pretrained(device="cpu"), range(8)))
        assert not torch.nn.Linear(2, 2).weight.is_meta and torch.nn.init.kaiming_uniform_ is original_initializer

        face_pipeline = InpaintPipeline.from_pretrained("cf-cgan-faces", device="cpu")

        def fill_images(_):
            mask = np.pad(np.ones((100, 100), bool), ((150, 150), (250, 250)))
            eye_mask = np.pad(np.ones((20, 30), bool), ((92, 400), (232, 250)))
            scene = pipelines[0].fill(skimage.data.coffee(), mask)
            face = face_pipeline.fill(skimage.data.astronaut(), eye_mask)
            return scene.photo.pixels.mean(), face.photo.pixels[eye_mask].mean()

        expected = fill_images(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert np.allclose(pool.map_async(fill_images, range(2)).get(300), expected, atol=1)
    """
    wait_for_exit(start_python("-c", textwrap.dedent(program)))
