"""Where named datasets lie, and how a missing one is fetched."""

import hashlib
import os
import shutil
import tarfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO
from urllib.request import urlopen

from fclkit._utils import progress
from fclkit._utils.files import atomic, cache_root, locked
from fclkit.errors import FclkitError

TIMEOUT_S = 8


@dataclass(frozen=True)
class Download:
    url: str
    md5: str
    unpacks_to: str | None = None  # the one folder in an archive
    folder: str = ""  # below the data root

    @property
    def file(self) -> Path:
        return Path(self.folder, self.url.rpartition("/")[2])


def roots() -> list[Path]:
    """The places to look in, first the user's."""
    chosen = os.environ.get("FCLKIT_DATA")
    return [*([Path(chosen).expanduser()] if chosen else []), cache_root() / "data"]


def _writable_root() -> Path:
    root = roots()[0]
    nearest = next(place for place in (root, *root.absolute().parents) if place.exists())
    return root if nearest.is_dir() and os.access(nearest, os.W_OK) else roots()[-1]


def fetch(download: Download) -> None:
    """Put the file, or the folder that it unpacks to, below a root. Both appear whole or never."""
    root = _writable_root()
    result = root / (download.unpacks_to or download.file)
    with locked(result):
        if result.exists():
            return
        file = next((r / download.file for r in roots() if (r / download.file).is_file()), None)
        if file is None:
            file = root / download.file
            with atomic(file) as scratch, scratch.open("wb") as sink:
                _receive(download, sink)
        elif _md5(file) != download.md5:
            raise FclkitError(
                f"{file} is damaged or is another file: its MD5 is not {download.md5}. "
                f"Delete it, or replace it with {download.url}."
            )
        if download.unpacks_to:
            _unpack(file, result)
        elif file != result:
            with atomic(result) as scratch:
                shutil.copyfile(file, scratch)


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _receive(download: Download, sink: BinaryIO) -> None:
    md5 = hashlib.md5(usedforsecurity=False)
    try:
        with (
            urlopen(download.url, timeout=TIMEOUT_S) as response,
            progress.bar(response.length, download.file.name, "B") as bar,
        ):
            while block := response.read(1 << 16):
                sink.write(block)
                md5.update(block)
                bar.update(len(block))
        if md5.hexdigest() != download.md5:
            raise HTTPException("what came has the wrong checksum")
    except (OSError, HTTPException) as error:
        raise FclkitError(
            f"Could not download {download.url} ({getattr(error, 'reason', error)}). Try again, "
            f"or fetch that file another way and put it at {roots()[0] / download.file}. "
            "FCLKIT_DATA names the folder in which datasets are looked for."
        ) from error


def _unpack(archive: Path, folder: Path) -> None:
    progress.note(f"Unpacking {archive.name}.")
    # Newer Pythons warn without a filter, and those before 3.11.4 have none.
    options = (
        {"filter": "data"} if hasattr(tarfile, "data_filter") and archive.suffix != ".zip" else {}
    )
    try:
        with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
            shutil.unpack_archive(archive, scratch, **options)  # type: ignore[arg-type]
            Path(scratch, folder.name).rename(folder)
    except OSError as error:
        raise FclkitError(
            f"Could not unpack {archive} into {folder.parent}: {error.strerror or error}. "
            "Free some space or point FCLKIT_DATA elsewhere, then run the same command again."
        ) from error
