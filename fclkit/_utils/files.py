"""Where the cache lives, and how a file is written so that it is either whole or untouched."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from fclkit._utils.progress import note
from fclkit.errors import FclkitError

StrPath = str | os.PathLike[str]


def cache_root() -> Path:
    return Path(os.environ.get("FCLKIT_CACHE") or user_cache_path("fclkit")).expanduser()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder of `path`, and turn a failure to write into one message."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise FclkitError(
            f"Could not write {path}: {error.strerror or error}. What was there is untouched. "
            "Free some space or choose another place, then run the same command again."
        ) from error


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        with writing(target):
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(target)
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def locked(path: StrPath) -> Iterator[None]:
    """Be the only process at work on `path`. The system frees the lock of a killed one."""
    target = Path(os.path.realpath(path))
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    with writing(target):
        try:
            lock.acquire(timeout=5)
        except Timeout:
            note(f"Waiting for another process that is working on {target.name}.")
            lock.acquire()
    try:
        for other in target.parent.glob(".*.part"):  # what a killed writer left
            if other.name.rsplit(".", 2)[0] == f".{target.name}":
                other.unlink(missing_ok=True)
        yield
    finally:
        lock.release()
