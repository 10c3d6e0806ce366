"""A site's record of the rows in its uploads. It stays on the site's machine.

Sums do not show whether two uploads have rows in common. So the site keeps a hash of each row,
and a later upload names the earlier ones that it overlaps. A model then takes only one of them.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
from platformdirs import user_state_path
from safetensors import safe_open

from fclkit._utils.checks import Record
from fclkit._utils.digests import digest
from fclkit._utils.files import atomic

FOLDER = "sent-1"  # 1 is the format of the files in it


def home() -> Path:
    """Not in the cache, which is safe to delete. Only its owner may read it."""
    root = Path(os.environ.get("FCLKIT_STATE") or user_state_path("fclkit")).expanduser()
    (root / FOLDER).mkdir(mode=0o700, parents=True, exist_ok=True)
    return root / FOLDER


def hashes(values: Iterable[object]) -> np.ndarray:
    cut = (hashlib.sha256(str(value).encode(errors="replace")).digest()[:8] for value in values)
    return np.frombuffer(b"".join(cut), np.uint64)


def row_hashes(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`columns` are the hashes of the names. Neither their order nor an all-zero one matters."""
    # To 10 digits, since a spreadsheet does not save all 17.
    cells = (np.ascontiguousarray(x, np.float64).view(np.uint64) + 2**19) >> 20
    return np.where(x == 0, 0, _mixed(cells ^ columns)).sum(axis=1, dtype=np.uint64)


def _mixed(numbers: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(numbers.ravel(), categorize=False).reshape(numbers.shape)


class Origin(Record):
    id: str = ""  # of the upload
    site: str | None
    data: str
    out: str
    whole: str  # a hash of all rows of the data, withheld ones too
    repeats: int  # how many rows equal an earlier one
    is_coarse: bool  # whether every column repeats its values, so that rows can be equal by chance


@dataclass(frozen=True)
class Rows:
    origin: Origin
    keys: np.ndarray  # one for each row; the second of two equal rows has another
    labels: np.ndarray  # as hashes

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, **origin: object) -> "Rows":
        keys = _mixed(rows ^ labels)
        earlier = pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64)
        whole = hashlib.sha256(np.sort(keys).tobytes()).hexdigest()
        known = Origin.checked(whole=whole, repeats=int(earlier.astype(bool).sum()), **origin)
        return cls(known, keys + earlier, labels)

    def __getitem__(self, kept: np.ndarray) -> "Rows":
        return Rows(self.origin, self.keys[kept], self.labels[kept])

    def among(self, others: Sequence["Rows"]) -> np.ndarray:
        return np.isin(self.keys, np.concatenate([self.keys[:0], *(one.keys for one in others)]))

    def overlaps(self, other: "Rows") -> bool:
        """Without a site's name or one file to go by, a few equal coarse rows are coincidence."""
        one, two, shared = self.origin, other.origin, self.among([other]).sum()
        is_same = one.data == two.data or (one.site is not None and one.site == two.site)
        by_chance = 2 * (one.repeats + two.repeats + 1) if one.is_coarse and not is_same else 0
        return bool(shared > by_chance or shared == min(len(self.keys), len(other.keys)))

    def gives_away(self, other: "Rows", least: int) -> bool:
        """Whether this follows `other`, and the difference of the two has a class of few rows."""
        one, two = self.origin, other.origin
        added, gone = self.labels[~self.among([other])], other.labels[~other.among([self])]
        is_sequel = (
            one.site == two.site and Path(one.out).parent == Path(two.out).parent
            if one.site
            else one.data == two.data and not len(gone)
        )
        sizes = np.unique(np.concatenate([added, gone]), return_counts=True)[1]
        return is_sequel and one.whole != two.whole and bool((sizes < least).any())

    def remember(self, upload: str) -> None:
        origin = self.origin.model_copy(update={"id": upload})
        arrays = {"keys": self.keys, "labels": self.labels}
        with atomic(home() / f"{digest([upload, origin.site, origin.out])[:32]}.rows") as scratch:
            scratch.write_bytes(
                safetensors.numpy.save(arrays, {"origin": origin.model_dump_json()})
            )


def earlier(site: str | None) -> Iterator[Rows]:
    """The rows of each upload made here, but for those of sites with another name."""
    for path in sorted(home().glob("*.rows")):
        with safe_open(path, "numpy") as file:
            origin = Origin(**json.loads(file.metadata()["origin"]))
            if None in (site, origin.site) or site == origin.site:
                yield Rows(origin, file.get_tensor("keys"), file.get_tensor("labels"))
