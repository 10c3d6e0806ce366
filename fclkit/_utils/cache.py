"""`fclkit cache`: what is stored under FCLKIT_CACHE, and how it is cleared."""

import re
from pathlib import Path
from typing import NamedTuple

from fclkit._utils.files import cache_root
from fclkit.errors import unknown


class Kind(NamedTuple):
    pattern: str  # of its files, from the root
    words: str


# The root may be a folder of the user's, so only files that are named as ours count.
KINDS = {
    "results": Kind(r"results/[\w-]+-[0-9a-f]{32}\.\w+", "trained results, and checkpoints"),
    "features": Kind(
        r"(features-\d+/[0-9a-f]{2}/[0-9a-f]{38}|extractors/[0-9a-f]{32})\.[\w.]+",
        "features of images",
    ),
}


def files(kind: str) -> list[Path]:
    if kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    root = cache_root()
    found = (
        path for top in ("results", "features-*", "extractors") for path in root.glob(f"{top}/**/*")
    )
    return [p for p in found if re.fullmatch(KINDS[kind].pattern, p.relative_to(root).as_posix())]


def report() -> str:
    """A line for each kind, and one for the downloaded datasets."""
    lines = [f"The cache is {cache_root()}"]
    downloads = [path for path in (cache_root() / "data").rglob("*") if path.is_file()]
    rows = [(name, files(name), kind.words) for name, kind in KINDS.items()]
    for name, paths, words in [*rows, ("data", downloads, "datasets, which `clear` leaves")]:
        size = sum(path.stat().st_size for path in paths) / 1e6
        lines.append(f"{name:9}{size:10,.1f} MB{len(paths):9,} files   {words}")
    return "\n".join(lines)


def clear(kinds: list[str]) -> str:
    paths = [path for kind in dict.fromkeys(kinds or KINDS) for path in files(kind)]
    size = sum(path.stat().st_size for path in paths) / 1e6
    for path in paths:
        path.unlink(missing_ok=True)
    return f"Removed {len(paths):,} files, {size:,.1f} MB. They are made again when needed."
