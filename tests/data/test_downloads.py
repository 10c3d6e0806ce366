import hashlib
import os
import random
import shutil
import socket
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

import fclkit
from fclkit import FclkitError
from fclkit.data import downloads, named


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FCLKIT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "PAUSE_S", 0)
    return tmp_path / "data"


@pytest.fixture
def served(tmp_path, root, monkeypatch, write_images, request):
    """A miniature imagenet-r on a server on this machine: the path of its archive."""
    site = tmp_path / "site"
    write_images(site / "imagenet-r", "a/1.png", "a/2.png", "b/1.png", "b/2.png")
    kind = getattr(request, "param", "tar")
    archive = site / shutil.make_archive(str(site / "r"), kind, site, "imagenet-r")
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        point_at(monkeypatch, server.server_port, archive)
        yield archive
        server.shutdown()


def point_at(monkeypatch, port, archive):
    md5 = hashlib.md5(archive.read_bytes()).hexdigest()
    download = downloads.Download(f"http://127.0.0.1:{port}/{archive.name}", md5, "imagenet-r")
    official = replace(named.OFFICIAL["imagenet-r"], downloads=(download,))
    monkeypatch.setitem(named.OFFICIAL, "imagenet-r", official)


def load():
    return fclkit.load("imagenet-r", "pixels")


@pytest.mark.parametrize("served", ["tar", "gztar", "zip"], indirect=True)
def test_a_missing_dataset_is_downloaded_once(served, root):
    first = load()
    served.unlink()
    assert first.class_names == ("a", "b")
    assert load().fingerprint == first.fingerprint
    assert (root / "imagenet-r/a/1.png").exists()


@pytest.mark.parametrize("unset", [True, False])
def test_without_a_writable_root_it_goes_to_the_cache(
    served, root, monkeypatch, empty_cache, unset
):
    if unset:
        monkeypatch.delenv("FCLKIT_DATA")
    else:
        monkeypatch.setattr(os, "access", lambda path, mode: False)  # chmod does not stop root
    load()
    assert (empty_cache / "data/imagenet-r").is_dir()
    assert not root.exists()


def test_a_wrong_checksum_leaves_nothing_behind(served, root):
    served.write_bytes(b"<html>Sign in</html>")
    with pytest.raises(FclkitError, match="wrong checksum"):
        load()
    assert [path for path in root.iterdir() if path.suffix != ".lock"] == []


def test_the_mend_that_a_failed_download_names_works(served, root):
    content = served.read_bytes()
    served.unlink()
    with pytest.raises(FclkitError) as refusal:
        load()
    assert f"put it at {root / 'r.tar'}" in str(refusal.value)
    (root / "r.tar").write_bytes(content[:-1])
    with pytest.raises(FclkitError, match=r"r\.tar is damaged"):
        load()
    (root / "r.tar").write_bytes(content)
    assert load().class_names == ("a", "b")


def test_a_silent_server_is_given_up_on(served, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(monkeypatch, silent.getsockname()[1], served)
        with pytest.raises(FclkitError, match="timed out"):
            load()


def test_a_file_that_is_no_archive_is_kept_as_it_is(served, root):
    (download,) = named.OFFICIAL["imagenet-r"].downloads
    downloads.fetch(replace(download, unpacks_to=None, folder="MNIST/raw"))
    assert (root / "MNIST/raw/r.tar").read_bytes() == served.read_bytes()


CONTENT = random.Random(0).randbytes(10 * downloads.CHUNK)


class Flaky(BaseHTTPRequestHandler):
    """Serves CONTENT, and spoils each answer in the way that the server's `script` says next."""

    def do_GET(self):
        asked = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        self.server.asked.append((self.path, asked // downloads.CHUNK))
        action = self.server.script.pop(0) if self.server.script else "good"
        if isinstance(action, int) or asked == len(CONTENT):
            self.send_error(action if isinstance(action, int) else 416)
            return
        is_whole = action.startswith("whole")
        body = (
            b"<html>Sign in</html>"
            if action == "whole page"
            else CONTENT[0 if is_whole else asked :]
        )
        self.send_response(200 if is_whole else 206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: 2 * downloads.CHUNK] if action.endswith(("cut", "stall")) else body)
        if action == "stall":
            self.rfile.read()  # until the client gives up


@pytest.fixture
def flaky(root):
    """Fetches from a server with this script. Returns each request's path and first chunk."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        first, second = (f"http://127.0.0.1:{server.server_port}/{site}/file" for site in "ab")
        download = downloads.Download(first, hashlib.md5(CONTENT).hexdigest(), fallbacks=(second,))

        def fetch(*script):
            server.script, server.asked = list(script), []
            downloads.fetch(download)
            assert [path.name for path in root.iterdir() if path.suffix != ".lock"] == ["file"]
            assert (root / "file").read_bytes() == CONTENT
            return " ".join(f"{path[1]}{chunk}" for path, chunk in server.asked)

        yield fetch
        server.shutdown()


@pytest.mark.parametrize(
    ("script", "requests"),
    [
        (["cut"] * 4, "a0 a2 a4 a6 a8"),
        (["cut", 503, 503], "a0 a2 a2 a2"),
        (["cut", "whole"], "a0 a2"),
        (["whole cut"] * 4, "a0 a2 a2 a2 b0"),
        ([404], "a0 b0"),
        (["whole page"], "a0 b0"),
    ],
)
def test_a_download_outlasts_a_flaky_server(flaky, script, requests):
    assert flaky(*script) == requests


def test_a_stall_loses_nothing(flaky, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_S", 0.5)
    assert flaky("stall").startswith("a0 a2")


@pytest.mark.parametrize(
    ("kept", "requests"),
    [(None, "a4"), (CONTENT, "a10"), (bytes(downloads.CHUNK), "a1 a0")],
    ids=["part", "whole", "damaged"],
)
def test_the_next_command_goes_on_where_the_last_one_stopped(flaky, root, kept, requests):
    with pytest.raises(FclkitError, match=r"a/file \(503.* or .*b/file \(what came"):
        flaky("cut", "cut", 503, 503, 503, "whole page")
    (partial_file,) = root.glob(".*.partial")
    if kept:
        partial_file.write_bytes(kept)
    assert flaky() == requests
