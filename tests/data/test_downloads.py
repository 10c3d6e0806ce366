import hashlib
import os
import shutil
import socket
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

import fclkit
from fclkit import FclkitError
from fclkit.data import downloads, named


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FCLKIT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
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
