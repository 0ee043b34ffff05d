"""URLs as inputs. Every test runs in `Server.environment`, which leaves no way to another host."""

import collections
import itertools
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image

import tensortool as tt
from tensortool.errors import FileError, OptionError
from tensortool.system import remote
from tensortool.system.streams import location
from tests.batch.dask_processes import LoopbackCluster
from tests.cli.test_pyramid import add_labels, write_image
from tests.support.posix import needs_posix
from tests.support.server import REGION, Server

VALUES = np.random.default_rng(0).integers(1, 60000, (512, 512), np.uint16)
SECRET = "s3cr3t"
RANGED = ["a.npy", "tiled.tif", "plain.tif", "shards.zarr"]
NAMES = [*RANGED, "a.zarr", "two.zarr", "a.png", "a.npz"]


def write(name, values=VALUES):
    path = Path("www/data", name)
    if name.endswith(".zarr"):
        zarr.create_array(
            path,
            data=values,
            chunks=(128, 128),
            shards=(256, 512) if name == "shards.zarr" else None,
            zarr_format=2 if name == "two.zarr" else 3,
            overwrite=True,
        )
    elif name == "tiled.tif":
        tifffile.imwrite(path, values, tile=(64, 64), compression="zlib")
    elif name == "pages.tif":
        tifffile.imwrite(path, values, photometric="minisblack", metadata=None, compression="zlib")
    else:
        tt.save(path, values)
    return path


@pytest.fixture(autouse=True)
def server(cli, tmp_path, monkeypatch):
    (tmp_path / "www/data").mkdir(parents=True)
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    remote._bucket_store.cache_clear()
    with Server(tmp_path / "www") as running:
        for name, value in running.environment().items():
            monkeypatch.setenv(name, value)
        yield running


def signed(server, name):
    return f"{server.url}/data/{name}?sig={SECRET}%2B".replace("//", f"//me:{SECRET}@")


def is_values(request):
    """Tell a request for values from one for a header or for a store's metadata."""
    is_header = request.range and request.range.startswith("bytes=0-")
    return "/c/" in request.path or not (is_header or ".zarr" in request.path)


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("scheme", ["http", "s3", "gs"])
def test_a_url_gives_the_values_of_its_file(server, scheme, name):
    write(name)
    url = f"{server.url}/data/{name}" if scheme == "http" else f"{scheme}://data/{name}"
    assert np.array_equal(tt.load(url).array, VALUES)


@pytest.mark.parametrize("name", [*RANGED, "a.zarr"])
def test_only_what_is_needed_is_fetched(server, name):
    write(name)
    part = tt.load(signed(server, name), slice={0: slice(390, 400), 1: slice(0, 100)})
    assert np.array_equal(part.array, VALUES[390:400, :100])
    assert sum(server.sizes) < VALUES.nbytes / 6
    assert {(each.query, each.authorization) for each in server.requests} == {
        (f"sig={SECRET}%2B", "Basic bWU6czNjcjN0")
    }


@pytest.mark.parametrize("name", ["a.npy", "tiled.tif", "a.zarr", "shards.zarr"])
def test_several_parts_are_fetched_at_a_time(server, name):
    values = VALUES.reshape(8, -1) if name == "a.npy" else VALUES
    write(name, values)
    server.delay = 0.05
    part = tt.load(f"s3://data/{name}", slice={1: slice(0, 60)})
    assert np.array_equal(part.array, values[:, :60])
    assert server.most_waiting > 2


def test_a_thumbnail_takes_under_a_tenth_of_a_cog(server, cli):
    values = np.tile(VALUES, (4, 4))
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0)}
    size = {"width": 2048, "height": 2048, "count": 1, "dtype": "uint16", "blocksize": 128}
    with rasterio.open("www/data/cog.tif", "w", "COG", compress="deflate", **size, **grid) as file:
        file.write(values, 1)
    job = "resize --long-side 128 --draft"
    assert (
        cli(job, f"{server.url}/data/cog.tif").stdout == cli(job, "www/data/cog.tif").stdout != b""
    )
    assert sum(server.sizes) < os.path.getsize("www/data/cog.tif") / 10


def test_a_thumbnail_of_an_image_takes_only_its_coarse_level(server, cli):
    levels = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [8**n] * 2}]}
        for n in (0, 1)
    ]
    axes = [{"name": name, "type": "space"} for name in "yx"]
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": levels}]}
    group = zarr.open_group("www/data/a.zarr", attributes={"ome": ome})
    group.create_array("0", data=np.tile(VALUES, (4, 4)), chunks=(128, 128))
    group.create_array("1", data=VALUES[::2, ::2])
    job = "resize --size 16 --draft"
    assert cli(job, signed(server, "a.zarr")) == cli(job, "www/data/a.zarr")._replace(status=0)
    assert sum(server.sizes) < group["0"].nbytes / 10


def test_a_remote_images_labels_are_found_by_their_list(server, cli):
    write_image("www/data/image.zarr", VALUES, "yx")
    add_labels("www/data/image.zarr", "cells", np.full(VALUES.shape, 9, "uint8"))
    result = cli("pyramid --no-labels --levels 2 -o out.zarr", signed(server, "image.zarr"))
    assert result.status == 0, result.stderr
    assert (zarr.open_array("out.zarr/labels/cells/1")[...] == 9).all()


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *(("a.zarr", fault) for fault in (401, 403, 429, 500, 503, "cut")),
        *itertools.product(["tiled.tif", "shards.zarr"], [403, "cut"]),
    ],
)
def test_a_failed_request_is_repeated_and_then_fails_the_file(server, cli, name, fault):
    write(name)
    tries = collections.Counter()

    def twice(request):
        tries[request] += 1
        return fault if tries[request] <= 2 else None

    server.fault = twice
    assert np.array_equal(tt.load(signed(server, name)).array, VALUES)
    server.fault = lambda request: fault if is_values(request) else None
    result = cli("resize --size 9 --lenient -v -o out.npy", signed(server, name))
    assert (result.status, os.listdir()) == (1, ["www"])
    assert ("ends early" if fault == "cut" else f"the server answers {fault}") in result.stderr
    assert SECRET not in result.stderr


@pytest.mark.parametrize("name", ["pages.tif", "two.zarr", "a.npz"])
def test_no_failed_request_goes_unnoticed(server, name):
    values = VALUES.reshape(4, 128, 512) if name == "pages.tif" else VALUES[:128, :256]
    write(name, values)
    assert np.array_equal(tt.load(signed(server, name)).array, values)
    for failing in set(server.requests):
        server.fault = {failing: 500}.get
        with pytest.raises(FileError, match="answers 500"):
            tt.load(signed(server, name))


def test_silence_fails_the_file(server, monkeypatch):
    write("a.zarr")
    monkeypatch.setattr(remote, "TIMEOUT", 0.2)
    monkeypatch.setattr(remote, "PAUSES", (0,))
    server.fault = lambda request: "silence" if request.path.endswith("c/1/1") else None
    with pytest.raises(FileError, match="does not answer in time"):
        tt.load("s3://data/a.zarr")


def test_a_chunk_that_is_not_found_is_the_fill_value(server):
    (write("a.zarr") / "c/0/0").unlink()
    expected = VALUES.copy()
    expected[:128, :128] = 0
    assert np.array_equal(tt.load(signed(server, "a.zarr")).array, expected)


@pytest.mark.parametrize("name", ["two.zarr", "shards.zarr"])
@pytest.mark.parametrize("kept", [0, 5000])
def test_a_chunk_that_is_stored_cut_fails(server, name, kept):
    os.truncate(write(name) / ("0.0" if name == "two.zarr" else "c/0/0"), kept)
    with pytest.raises(tt.TensorToolError):
        tt.load(signed(server, name))


@pytest.mark.parametrize("name", RANGED)
@pytest.mark.parametrize("fault", ["short", "other range", "gzip", "no ranges"])
def test_a_wrong_answer_gives_no_values(server, name, fault):
    write(name)
    server.fault = lambda request: fault if is_values(request) else None
    with pytest.raises(FileError, match=r"ends early|range|gzip"):
        tt.load(signed(server, name), slice={0: slice(300, 400), 1: slice(0, 100)})


@pytest.mark.parametrize("name", ["a.npy", "tiled.tif", "a.png", "a.zarr"])
@pytest.mark.parametrize("fault", ["no ranges", "redirect"])
def test_a_plain_or_redirecting_server_is_read(server, name, fault):
    write(name)
    folder = "moved/data" if fault == "redirect" else "data"
    server.fault = lambda request: fault if request.path.startswith(f"/{folder}") else None
    assert np.array_equal(tt.load(f"{server.url}/{folder}/{name}").array, VALUES)


@pytest.mark.parametrize("name", ["a.npy", "plain.tif", "shards.zarr"])
def test_an_object_that_changes_fails(server, name):
    path = write(name)

    def change(request):
        if is_values(request) and "=-" not in request.range:
            os.utime(path / "c/1/0" if path.is_dir() else path, (1, 1))

    server.fault = change
    with pytest.raises(FileError, match="changed"):
        tt.load(signed(server, name), slice={0: slice(300, 400), 1: slice(0, 100)})


def test_a_store_that_is_removed_is_not_taken_for_an_empty_one(server):
    write("a.zarr")
    server.fault = lambda request: 404 if any(map(is_values, server.requests)) else None
    with pytest.raises(FileError, match="removed"):
        tt.load(signed(server, "a.zarr"))


def test_groups_are_listed_by_the_bucket_or_their_metadata(server, cli):
    zarr.open_group("www/data/group").create_array("x", data=VALUES)
    assert np.array_equal(tt.load("s3://data/group/").array, VALUES)
    assert "--key" in cli("info", signed(server, "group")).stderr
    assert np.array_equal(tt.load(signed(server, "group"), key="x").array, VALUES)
    with pytest.warns(UserWarning, match="onsolidated"):
        zarr.consolidate_metadata("www/data/group")
    assert np.array_equal(tt.load(signed(server, "group")).array, VALUES)


@pytest.mark.parametrize("key", ["", "/0"])
def test_an_image_is_described_as_on_a_disk(server, cli, key):
    cli("resize --size 64 --layout HW -o www/data/a.ome.zarr", write("a.npy"))
    here, there = (
        cli("resize --size 9 -o", f"{n}.npy", path)
        for n, path in enumerate([f"www/data/a.ome.zarr{key}", signed(server, f"a.ome.zarr{key}")])
    )
    assert here == there
    assert Path("0.npy").read_bytes() == Path("1.npy").read_bytes()


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_bucket_is_asked_with_the_keys_given_or_with_none(server, monkeypatch, scheme):
    write("a.png", VALUES[:9])
    tt.load(f"{scheme}://data/a.png")
    assert (f"/{REGION}/s3/" if scheme == "s3" else "dummy") in server.requests.pop().authorization
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_BEARER_TOKEN"):
        monkeypatch.delenv(name)
    remote._bucket_store.cache_clear()
    tt.load(f"{scheme}://data/a.png")
    assert [(each.path, each.authorization) for each in server.requests] == [("/data/a.png", None)]


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("info URL", 0),
        ("info --json URL", 0),
        ("compare --json URL www/data/a.tif", 0),
        ("identify URL URL", 0),
        ("resize URL --size 9 -o out/ --dry-run", 0),
        ("resize URL --size 9 -o out.npy --dry-run", 0),
        ("resize URL LOST --size 9 -o out/ --report -", 1),
        ("resize --files-from list --size 9 -o out --report -", 1),
        ("resize URL --size-from URL -o out.npy", 0),
        ("upsample URL --like LOST -o out/", 1),
        ("prepare URL URL --size 9 -o out.npy --report -", 0),
        ("compare URL URL URL", 2),
        ("resize URL --size URL", 2),
        ("resize URL --size 9 -o URL", 2),
        ("resize --files-from URL --size 9 -o out", 1),
    ],
)
def test_keys_are_never_shown(server, cli, command, status):
    Image.fromarray(VALUES[:20, :20]).save("www/data/a.tif")
    urls = {"URL": signed(server, "a.tif"), "LOST": signed(server, "b.tif")}
    Path("list").write_text("\n".join(urls.values()))
    result = cli(*(urls.get(word, word) for word in command.split()), "-v")
    assert result.status == status, result.stderr
    assert SECRET not in str([result, *Path().rglob("*")])


def test_keys_are_not_in_a_traceback(server):
    server.fault = lambda request: 403
    with pytest.raises(FileError) as caught:
        tt.load(signed(server, "a.npy"))
    error = caught.value
    while error:
        assert SECRET not in "".join(traceback.format_exception(error))
        error = error.__context__


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("HTTPS://me:a@b@host:1/x@2.tif?a=b@c#d", "https://host:1/x@2.tif"),
        ("s3://id:se/cr+et@bucket/x", "s3://bucket/x"),
        ("http://host:80/a@b", "http://host:80/a@b"),
        ("http://[::1]/a@b", "http://[::1]/a@b"),
        ("C://a?b", "C://a?b"),
        ("./s3://a?b", "./s3://a?b"),
    ],
)
def test_the_text_of_a_url(given, shown):
    assert str(location(given)) == shown


def test_urls_that_differ_only_in_their_query_are_two_inputs(server, cli):
    urls = (f"{server.url}/get.npy?id={n}" for n in (1, 2))
    assert "would both be written" in cli("resize --size 9 -o out", *urls).stderr


def test_a_list_keeps_its_folders_inside_the_output_and_resumes(server, cli):
    Path("www/data/sub").mkdir()
    first, _ = write("a b.npy"), write("sub/b.npy")
    names = ("a%20b.npy", "sub/b.npy", "..%2F..%2Fc.npy", "../../../d.npy")
    Path("list").write_text("\n".join(signed(server, name) for name in names))
    job = "resize --files-from list --size 9 -o out --report - --skip-existing"
    listed = cli(job, "--dry-run").stdout.decode().splitlines()
    assert all(
        Path(line.split(" -> ")[1]).resolve().is_relative_to(Path.cwd() / "out") for line in listed
    )
    Path("list").write_text("\n".join(signed(server, name) for name in names[:2]))
    assert cli(job).status == 0
    os.utime(first, (4e9, 4e9))
    lines = map(json.loads, cli(job).stdout.splitlines())
    assert {Path(line["output"]).as_posix(): line["status"] for line in lines} == {
        "out/a b.npy": "ok",
        "out/sub/b.npy": "skipped",
    }


@pytest.mark.parametrize(
    "command",
    [
        "resize --size 9 -o s3://data/out/",
        "resize --size 9 -o gs://data/out.zarr",
        "resize --size 9 -o out.npy --report s3://data/log",
        "adaptive-maxpool --size 9 -o out.npy --indices s3://data/where/",
        "adaptive-maxpool --size 9 -o out.npy --peaks s3://data/peaks/",
        "compare www/data/a.npy --diff s3://data/diff.png",
    ],
)
def test_a_url_is_no_output(server, cli, command):
    result = cli(command, write("a.npy"))
    assert "outputs are local" in result.stderr
    assert (result.status, os.listdir(), server.requests) == (2, ["www"], [])


def test_a_url_is_not_saved_to():
    with pytest.raises(OptionError, match=r"^s3://data/a\.npy is a URL"):
        tt.save(f"s3://data/a.npy?{SECRET}", VALUES)


def test_a_missing_extra_is_named_and_a_local_job_needs_none():
    start = (
        "import sys; sys.modules['obstore'] = None; from tensortool.__main__ import main; main()"
    )
    result = python("-c", start, "info", str(write("a.npy")), "s3://data/a.npy")
    assert "512" in result.stdout
    assert "'.[remote]'" in result.stderr


@needs_posix("fork")
def test_a_fork_fails_rather_than_hangs():
    write("a.npy")
    load = "tt.load('s3://data/a.npy')"
    result = python(
        "-c", f"import os, tensortool as tt; {load}; os.wait() if os.fork() else {load}"
    )
    assert "spawn" in result.stderr


def test_processes_and_a_cluster_fetch_for_themselves(server, cli, tmp_path_factory):
    names = ["a.npy", "tiled.tif", "shards.zarr"]
    urls = [signed(server, write(name).name) for name in names]
    server.fault = lambda request: None if SECRET in request.query else 403
    job = "resize --size 300 --layout HW --format npy"
    assert cli(job, "www/data/a.npy", "-o", "expected.npy").status == 0
    assert python("-m", "tensortool", *job.split(), *urls, "-o", "out/pool").returncode == 0
    with LoopbackCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_workers(1)
        job += f" --scheduler {cluster.address}"
        assert cli(job, *urls[:2], "-o", "out/files").status == 0
        for url in urls[1:]:
            assert cli(job, url, "--max-memory", "1M", "-o", "out/bands/").status == 0
    outputs = [path.read_bytes() for path in Path("out").rglob("*.npy")]
    assert outputs == [Path("expected.npy").read_bytes()] * 7
