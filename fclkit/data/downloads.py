"""Where named datasets lie, and how a missing one is fetched."""

import hashlib
import os
import shutil
import tarfile
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory

from fclkit._utils import progress
from fclkit._utils.digests import digest
from fclkit._utils.files import cache_root, locked, writing
from fclkit.errors import FclkitError

TIMEOUT_S = 30  # of silence, and not of the whole download
TRIES, PAUSE_S = 3, 1  # for each source, counting only the tries in a row that bring nothing new
CHUNK = 2**14
BUSY = (408, 429, 500, 502, 503, 504)  # the answers that are worth another try


@dataclass(frozen=True)
class Download:
    url: str
    md5: str
    unpacks_to: str | None = None  # the one folder in an archive
    folder: str = ""  # below the data root
    fallbacks: tuple[str, ...] = ()  # other addresses of the very same file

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
        elif _md5(file) != download.md5:
            raise FclkitError(
                f"{file} is damaged or is another file: its MD5 is not {download.md5}. "
                f"Delete it, or replace it with {download.url}."
            )
        if download.unpacks_to:
            _unpack(file, result)


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _retrieve(download: Download, file: Path) -> None:
    """Try the sources in turn. Each has a partial file, so a wrong one cannot spoil another's."""
    urls = (download.url, *download.fallbacks)
    partials = {url: file.with_name(f".{file.name}.{digest(url)[:8]}.partial") for url in urls}
    faults = []
    with writing(file):
        for url, partial in partials.items():
            if fault := _complete(url, partial, download.md5):
                faults.append(f"{url} ({fault})")
                continue
            partial.replace(file)
            for other in partials.values():
                other.unlink(missing_ok=True)
            return
    raise FclkitError(
        f"Could not download {' or '.join(faults)}. Try again, which goes on where this stopped, "
        f"or fetch that file another way and put it at {roots()[0] / download.file}. FCLKIT_DATA "
        "names the folder in which datasets are looked for."
    )


def _complete(url: str, partial: Path, md5: str) -> str:
    """Make `partial` the whole file, or say what went wrong. A try that gets further is free."""
    import requests

    furthest, failures, fault = _size(partial), 0, ""
    while failures < TRIES:
        time.sleep(failures * PAUSE_S)
        is_resumed = partial.exists()
        try:
            _append(url, partial)
        except requests.RequestException as error:
            fault = str(error)
            if error.response is not None and error.response.status_code not in BUSY:
                break
            failures = 0 if _size(partial) > furthest else failures + 1
            furthest = max(furthest, _size(partial))
            continue
        if _md5(partial) == md5:
            return ""
        partial.unlink()
        fault, failures = "what came has the wrong checksum", failures + 1
        if not is_resumed:  # otherwise the earlier bytes may have been at fault
            break
    return fault


def _append(url: str, partial: Path) -> None:
    """Ask for the bytes that `partial` lacks. A server may send the whole file instead."""
    import requests

    headers = {"Range": f"bytes={_size(partial)}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_S) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and partial.exists():
            return  # nothing is lacking
        response.raise_for_status()
        with partial.open(
            "ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb"
        ) as f:
            length = response.headers.get("Content-Length", "")
            total = f.tell() + int(length) if length.isdigit() else None
            with progress.bar(total, url.rpartition("/")[2], "B", f.tell()) as bar:
                for chunk in response.iter_content(CHUNK):
                    bar.update(f.write(chunk))
            if f.tell() < (total or 0):  # urllib3 notices that itself only from version 2
                raise requests.ConnectionError("the connection broke off")


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _unpack(archive: Path, folder: Path) -> None:
    """Unpack beside `folder` and then rename, so that an interruption leaves no half of it."""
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
