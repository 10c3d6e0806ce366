"""Where named datasets lie, and how a missing one is fetched."""

import os
import shutil
import tarfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fclkit._utils import progress
from fclkit._utils.files import cache_root, locked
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
        places = [r / download.file for r in roots() if download.unpacks_to]
        file = next(filter(Path.is_file, places), root / download.file)
        if not file.exists():
            _retrieve(download, file)
        elif _pooch().file_hash(file, "md5") != download.md5:  # pooch would replace the user's file
            raise FclkitError(
                f"{file} is damaged or is another file: its MD5 is not {download.md5}. "
                f"Delete it, or replace it with {download.url}."
            )
        if download.unpacks_to:
            _unpack(file, result)


def _pooch() -> Any:
    with warnings.catch_warnings(action="ignore"):  # of widgets, in a notebook without them
        import pooch
    pooch.get_logger().setLevel("WARNING")  # it would print the path
    return pooch


def _retrieve(download: Download, file: Path) -> None:
    pooch = _pooch()
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_S, chunk_size=2**16)
    try:
        pooch.retrieve(
            download.url, f"md5:{download.md5}", file.name, file.parent, None, downloader
        )
    except (OSError, ValueError) as error:
        cause = "what came has the wrong checksum" if type(error) is ValueError else error
        raise FclkitError(
            f"Could not download {download.url} ({cause}). Try again, or fetch that file another "
            f"way and put it at {roots()[0] / download.file}. FCLKIT_DATA names the folder in "
            "which datasets are looked for."
        ) from error


def _unpack(archive: Path, folder: Path) -> None:
    """Not by pooch, whose unpacking can leave half a folder behind."""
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
