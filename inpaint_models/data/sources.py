"""Streams of image files from a Hub data set, Parquet files or a directory."""

import glob
import io
import itertools
import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import datasets
from datasets.utils.file_utils import xopen
from huggingface_hub.errors import HfHubHTTPError

from ..errors import InputError
from ..image_io.listing import find_images
from ..utils.prefetch import prefetch_map

logger = logging.getLogger(__name__)
File = Path | io.BytesIO
DOWNLOAD_THREADS = 16  # for a Hub data set of plain files
RETRY_DELAYS = (5, 10, 20, 40, 80)  # seconds. The Hub's client itself retries a server error for only 23 seconds
MAX_SHARDS = 1024  # in a data set of plain files each file is a shard, and selecting one takes linear time


def open_stream(source: str, split: str) -> datasets.IterableDataset:
    """Return rows with one undecoded column, `image`. `split` is ignored if `source` has no splits."""
    path = Path(source)
    if path.is_dir() and not any(path.rglob("*.parquet")):
        # `datasets` would infer splits from the file names and omit the other files.
        files = [str(file) for file in find_images(path)]
        if not files:
            raise InputError(f"there are no photos in {source}")
        stream = datasets.Dataset.from_dict({"image": files}).to_iterable_dataset(min(len(files), 64))
        return stream.cast_column("image", datasets.Image(decode=False))
    if not path.exists() and (path.is_absolute() or source.count("/") != 1 or source.startswith(".")):
        raise InputError(f"{source} is not a directory, a Parquet file or a Hub data set")
    try:
        if path.is_file():
            stream = datasets.load_dataset("parquet", data_files=glob.escape(source), split="train", streaming=True)
        else:
            stream = datasets.load_dataset(
                str(path.resolve()) if path.exists() else source, split=split, streaming=True
            )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot open the data {source}: {error}") from error
    columns = [name for name, feature in (stream.features or {}).items() if isinstance(feature, datasets.Image)]
    if not columns:
        raise InputError(f"{source} has no column of images")
    column = "image" if "image" in columns else columns[0]
    stream = stream.decode(False).select_columns(column)  # this order removes the step that decodes Hub files
    stream = stream if column == "image" else stream.rename_column(column, "image")
    return stream if path.exists() else _add_shard_retries(stream)


def _wait_before_retry(error: HfHubHTTPError, delays: Iterator[int]) -> None:
    """Sleep for the next of `delays`. Raise if there is none, or if `error` is not a server error."""
    status = error.response.status_code
    if status < 500 or (delay := next(delays, None)) is None:
        raise OSError(f"cannot read the data: {error}") from error
    logger.warning("The Hub returned status %d. Retrying in %d seconds.", status, delay)
    time.sleep(delay)


def _add_shard_retries(stream: datasets.IterableDataset) -> datasets.IterableDataset:
    """Return `stream` such that a server error restarts only the failed shard, and keeps any later shuffle buffer."""
    shard_count = min(stream.num_shards, MAX_SHARDS)

    def read_shards(indices: list[int]) -> Iterator[dict[str, Any]]:
        for index in indices:
            row_count, delays = 0, iter(RETRY_DELAYS)
            while True:
                try:
                    with closing(iter(stream.shard(shard_count, index))) as rows:
                        for row in itertools.islice(rows, row_count, None):
                            row_count, delays = row_count + 1, iter(RETRY_DELAYS)
                            yield row
                    break
                except HfHubHTTPError as error:
                    _wait_before_retry(error, delays)

    return datasets.IterableDataset.from_generator(read_shards, gen_kwargs={"indices": list(range(shard_count))})


def _fetch_file(row: dict[str, Any]) -> File:
    image = row["image"] or {"bytes": b""}
    if image["bytes"] is not None:
        return io.BytesIO(image["bytes"])
    if "://" not in image["path"]:
        return Path(image["path"])
    delays = iter(RETRY_DELAYS)
    while True:
        try:
            with xopen(image["path"], "rb") as remote_file:
                return io.BytesIO(remote_file.read())
        except HfHubHTTPError as error:
            _wait_before_retry(error, delays)


def iterate_files(stream: datasets.IterableDataset) -> Generator[File, None, None]:
    """Yield the image file of each row. The caller must close the iterator if it does not exhaust it."""
    with closing(iter(stream)) as rows:
        yield from prefetch_map(_fetch_file, rows, DOWNLOAD_THREADS)
