"""Names of datasets, labels and columns: which there are, and when two are the same."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from fclkit._utils.digests import digest
from fclkit._utils.wording import listing
from fclkit.errors import FclkitError, unknown

NAMES = ("digits", "mnist", "cifar10", "cifar100", "tiny-imagenet", "imagenet-r", "banking77")
ON_PIXELS = ("digits", "mnist")  # by default, these pass no backbone
TEXT = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
XLSX, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
TABLES = (*TEXT, *(f"{suffix}.gz" for suffix in TEXT), *XLSX, *PARQUET)  # their files' endings
SPLIT = ("train", "val", "test")  # the parts, in the order in which they are read
PARTS = {  # what a folder, a file or a cell may call each part
    name + ending: names[0]
    for names in (
        ("train", "training"),
        ("test", "testing"),
        ("val", "valid", "validation", "dev"),
    )
    for name in names
    for ending in ("", "_set", "_data", "_images")
}
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # text that an int64 writes the same again
MISSING = "(missing)"  # the column NAME=(missing) marks the rows that have no NAME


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


def named_source(dataset: str, backbone: object) -> str:
    """The `source` of a named dataset as it was loaded. Stored results rest on this form."""
    return digest([dataset, backbone])


def tidy(text: str) -> str:
    """A label or a column's name without the spaces around it, and with accents in one form."""
    return unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").strip()


def canonical(text: str) -> str:
    """A label or a category, tidied, and 1 for the 1.0 that pandas writes for it."""
    whole = re.fullmatch(r"(?:-?(0)|(-?[1-9][0-9]*))[.,]0", text := tidy(text))
    return whole[1] or whole[2] if whole else text


def look_alikes(labels: Iterable[str]) -> list[list[str]]:
    """Groups of labels that may be one class in several spellings, such as 7, 7.00 and 007."""
    groups = defaultdict(list)
    for label in dict.fromkeys(labels):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
        if number := re.fullmatch(r"(?:\+|(-))?(?=[.,]?\d)(\d*)(?:[.,](\d*))?", plain):
            sign, whole, fraction = number.groups("")
            plain = f"{sign}{whole.lstrip('0')}.{fraction.rstrip('0')}"
        groups[plain].append(label)
    return [group for group in groups.values() if len(group) > 1]


def require_distinct(
    labels: Iterable[str], where: str, what: str = "labels", known: Iterable[str] = ()
) -> None:
    """Refuse labels that look alike, since only their author knows whether they are the same.

    A stored model may have such labels already. Those are `known`, and stay.
    """
    allowed = set(known)
    if groups := [group for group in look_alikes(sorted(labels)) if not allowed >= set(group)]:
        alike = listing([" and ".join(map(repr, group)) for group in groups])
        raise FclkitError(
            f"These {what} in {where} look alike: {alike}. If they mean the same, spell them the "
            "same. If not, rename one, so that they differ in more than case, spaces, zeros or a "
            "full stop."
        )
