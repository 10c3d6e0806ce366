"""What `dataset=` may be. Free of torch and NumPy, so that a wrong value is refused at once."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from fclkit.errors import FclkitError, unknown

NAMES = ("digits", "mnist", "cifar10", "cifar100", "tiny-imagenet", "imagenet-r")


def check_dataset(value: object) -> str:
    """A built-in name or an existing path. A name wins over a folder of that name: write ./name."""
    if isinstance(value, str) and value in NAMES:
        return value
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise FclkitError(f"dataset must be a path or one of {', '.join(NAMES)}, not {value!r}.")
    path = os.path.expanduser(value)  # noqa: PTH111 (pathlib would drop a leading ./)
    if os.path.exists(path):  # noqa: PTH110 (pathlib raises on a name that is too long)
        return os.path.join(os.curdir, path) if path in NAMES else path  # noqa: PTH118
    if set(path) & set("./\\"):
        raise FclkitError(f"There is no file or folder {path}. Check the path.")
    raise FclkitError(f"{unknown('dataset', value, NAMES)} Or give the path of a file or folder.")


def tidy(text: str) -> str:
    """A label or a column's name without the spaces around it, and with accents in one form."""
    return unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").strip()


def look_alikes(labels: Iterable[str]) -> list[list[str]]:
    """Groups of labels that may be one class in several spellings, such as 7, 7.0 and 007."""
    groups = defaultdict(list)
    for label in labels:
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        groups[re.sub(r"^0+(?=\d)|(?<=\d)[.,]0+$|\.$", "", plain)].append(label)
    return [group for group in groups.values() if len(group) > 1]
