"""Data sets on the Hub, also during server errors."""

import io
import itertools

import datasets
import pytest

from inpaint_models.data.sources import iterate_files, open_stream


@pytest.fixture(params=["plain files", "parquet"])
def contents(request, hub, photos):
    """The bytes of the photos in the data set me/photos."""
    files = {path.name: path.read_bytes() for path in sorted(photos.iterdir())}
    contents = list(files.values())
    if request.param == "parquet":
        files = {}
        for shard in range(3):
            rows = [{"bytes": content, "path": None} for content in contents[8 * shard :][:8]]
            table = datasets.Dataset.from_dict({"photo": rows}).cast_column("photo", datasets.Image())
            table.to_parquet(buffer := io.BytesIO())
            files[f"data/train-0000{shard}-of-00003.parquet"] = buffer.getvalue()
    hub.add("me/photos", files)
    return contents


def read_files(stream):
    return [file.read() for file in iterate_files(stream)]


def is_last_shard_request(request):
    return "/resolve/" in request.url.path and request.url.path.endswith(("20.png", "00002-of-00003.parquet"))


def test_files_are_undecoded_and_in_order(contents):
    assert read_files(open_stream("me/photos", "train")) == contents


@pytest.mark.parametrize(("status", "shuffled"), [(500, False), (502, True), (503, True)])
def test_transient_error_loses_and_repeats_no_file(hub, contents, status, shuffled):
    stream, failures = (
        open_stream("me/photos", "train"),
        itertools.repeat(status, 15),
    )  # the Hub's client retries 5 by itself
    hub.outage = lambda request: is_last_shard_request(request) and next(failures, None)
    files = read_files(stream.shuffle(seed=0, buffer_size=4) if shuffled else stream)
    assert (sorted(files), files == contents, next(failures, None)) == (sorted(contents), not shuffled, None)


@pytest.mark.parametrize("status", [500, 503])
def test_retry_does_not_download_other_shards_again(hub, contents, status):
    def list_other_downloads(failure_count):
        stream, failures, paths = open_stream("me/photos", "train"), itertools.repeat(status, failure_count), []
        hub.outage = lambda request: (
            next(failures, None) if is_last_shard_request(request) else paths.append(request.url.path)
        )
        assert read_files(stream) == contents
        return sorted(path for path in paths if "/resolve/" in path)

    assert list_other_downloads(15) == list_other_downloads(0) != []


@pytest.mark.parametrize("status", [403, 503])
def test_persistent_error_is_raised(hub, contents, status):
    stream = open_stream("me/photos", "train")
    hub.outage = lambda request: is_last_shard_request(request) and status
    with pytest.raises(OSError, match=f"(?s)cannot read the data.*{status}"):
        read_files(stream)
