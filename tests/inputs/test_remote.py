"""Sources at URLs: in fsspec's memory, on a web server, and on an S3 server, all on loopback."""

import gzip
import http.client
import io
import threading
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import bigLSH
from bigLSH.errors import Disconnected, NotFound


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def memory():
    files = fsspec.filesystem("memory")
    yield files
    files.store.clear()
    files.pseudo_dirs[:] = [""]


def test_formats_folders_and_globs(load, memory, tmp_path, points):
    pq.write_table(pa.table({"v": list(points)}), tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", x=points)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = points
    zarr.create_array(tmp_path / "a.zarr", data=points, chunks=(30, 8))
    memory.put(f"{tmp_path}/", "/in", recursive=True)
    memory.pipe(
        {"/parts/10.npy.gz": gzip.compress(npy(points[60:])), "/parts/2.npy": npy(points[:60])}
    )
    for name in ("in/a.parquet", "in/a.npz", "in/a.h5", "in/a.zarr", "parts", "parts/*.npy*"):
        assert load(f"memory://{name}", start=47).rows == points[47:].tolist()
    before = load("memory://parts").source.fingerprint
    assert load("memory://parts").source.fingerprint == before
    memory.pipe("/parts/2.npy", npy(points[:5]))
    assert load("memory://parts").source.fingerprint != before
    with pytest.raises(NotFound):
        load("memory://parts/absent.npy")


@pytest.mark.parametrize("path", ["memory://a.lsh", "s3://bucket/a.lsh", "simplecache::s3://b/a"])
def test_an_index_is_not_at_a_url(tmp_path, monkeypatch, points, path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bigLSH.Error, match="local"):
        bigLSH.build(points, path)
    assert not list(tmp_path.iterdir())


def test_a_web_server_that_sends_no_ranges(load, write, tmp_path, points):
    pytest.importorskip("aiohttp")
    write("a.npy", npy(points))
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as address:
        got = load(f"{address}/a.npy?token=secret", start=47)
        assert (got.rows, got.source.files) == (points[47:].tolist(), [f"{address}/a.npy"])
        with pytest.raises(NotFound):
            load(f"{address}/absent.npy")


@pytest.fixture
def s3(monkeypatch):
    """An S3 server behind a relay, which cuts every answer short once `allowed` bytes have gone."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3fs = pytest.importorskip("s3fs")
    link = SimpleNamespace(allowed=float("inf"), sent=0, largest=0)

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPConnection(*server.get_host_and_port())) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                answer = upstream.getresponse()
                data = answer.read()
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            data = data[: max(0, min(len(data), link.allowed - link.sent))]
            link.sent, link.largest = link.sent + len(data), max(link.largest, len(data))
            self.wfile.write(data)

        do_GET = do_HEAD = do_PUT = relay

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    server.start()
    with serving(Relay) as address:
        config = {"key": "test", "secret": "test", "endpoint_url": address}
        config["config_kwargs"] = {"retries": {"max_attempts": 0}}
        monkeypatch.setitem(fsspec.config.conf, "s3", config)
        link.files = s3fs.S3FileSystem(
            **config | {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
        )
        yield link
    server.stop()


@pytest.mark.parametrize("form", ["npy", "parquet"])
def test_a_cut_connection_commits_nothing_and_the_build_resumes(s3, tmp_path, form):
    points = np.random.default_rng(0).random((3000, 2048), np.float32)
    data = npy(points)
    if form == "parquet":
        table = pa.table({"v": pa.FixedSizeListArray.from_arrays(points.ravel(), 2048)})
        pq.write_table(table, buffer := io.BytesIO(), row_group_size=200, use_dictionary=False)
        data = buffer.getvalue()
    s3.files.makedirs(f"{form}-bucket")
    s3.files.pipe(f"{form}-bucket/in/a.{form}", data)
    build = partial(bigLSH.build, f"s3://{form}-bucket/in", tmp_path / "i", memory="48MB")
    s3.allowed = 0.8 * len(data)
    with pytest.raises(Disconnected, match="run this again"):
        build()
    with pytest.raises(bigLSH.Error):
        bigLSH.open(tmp_path / "i")
    s3.allowed, s3.sent = float("inf"), 0
    with build() as index:
        assert np.array_equal(index.get(range(3000)), points)
    assert s3.sent < 0.7 * len(data)
    assert s3.largest < len(data) / 3
