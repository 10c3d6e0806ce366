"""A site's record of the rows in its uploads. It stays on the site's machine.

Sums do not show whether two uploads have rows in common. So the site keeps a hash of each row,
and a later upload names the earlier ones that it overlaps. A model then takes only one of them.
"""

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

from fclkit._utils.checks import Checked
from fclkit._utils.digests import digest, sha256
from fclkit._utils.files import atomic
from fclkit.errors import FclkitError
from fclkit.sites import stored

FOLDER = "sent-1"  # 1 is the format of the files in it


def home(folder: str = FOLDER) -> Path:
    """Not in the cache, which is safe to delete. Only its owner may read it."""
    root = Path(os.environ.get("FCLKIT_STATE") or user_state_path("fclkit")).expanduser()
    try:
        (root / folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FclkitError(
            f"Could not keep the record of sent rows in {root}: {error.strerror}. Set FCLKIT_STATE "
            "to a private folder that you can write to."
        ) from None
    return root / folder


def hashes(values: Iterable[object]) -> np.ndarray:
    cut = (sha256([str(value).encode(errors="replace")])[:8] for value in values)
    return np.frombuffer(b"".join(cut), np.uint64)


def row_hashes(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`columns` are the hashes of the names. Neither their order nor an all-zero one matters."""
    with np.errstate(over="ignore"):  # in float32, since not every format saves more
        cells = x.astype(np.float32, order="C").view(np.uint32).astype(np.uint64)
    return np.where(x == 0, 0, _mixed(cells ^ columns)).sum(axis=1, dtype=np.uint64)


def _mixed(numbers: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(numbers.ravel(), categorize=False).reshape(numbers.shape)


class Origin(Checked):
    id: str = ""  # of the upload
    stamp: str = ""  # of its file
    site: str | None
    data: str
    out: str
    whole: str  # a hash of all rows of the data, withheld ones too
    is_coarse: bool  # whether every column repeats its values, so that rows can be equal by chance
    is_tested: bool = True  # whether it is plain, and was checked to give no row away
    is_private: bool = False  # whether it has noise, so that its rows have spent their ε

    @property
    def is_kept(self) -> bool:
        """Whether the file is still there. A site deletes an upload that no model took."""
        return stored.peek(self.out).get("stamp") == self.stamp


@dataclass(frozen=True)
class Rows:
    origin: Origin
    values: np.ndarray  # a hash of each row with its label
    keys: np.ndarray  # the same, but without noise the second of two equal rows has another
    labels: np.ndarray  # as hashes

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, **origin: object) -> "Rows":
        values = _mixed(rows ^ labels)
        whole = sha256([np.sort(values).tobytes()]).hex()
        # A further copy of a row may be another sample, but must not spend that row's ε again.
        keys = values if origin["is_private"] else _numbered(values)
        return cls(Origin.checked(whole=whole, **origin), values, keys, labels)

    def __getitem__(self, kept: np.ndarray) -> "Rows":
        return Rows(self.origin, self.values[kept], self.keys[kept], self.labels[kept])

    def among(self, others: Sequence["Rows"]) -> np.ndarray:
        return np.isin(self.keys, np.concatenate([self.keys[:0], *(one.keys for one in others)]))

    def is_of_site(self, other: "Rows") -> bool:
        one, two = self.origin.site, other.origin.site
        return one is not None and two is not None and one.casefold() == two.casefold()

    def overlaps(self, other: "Rows") -> bool:
        """Without a site's name or one file to go by, coarse rows may be equal by chance."""
        shared = self.among([other]).sum()
        if not shared or shared == min(len(self.keys), len(other.keys)):
            return bool(shared)
        if self.is_of_site(other) or self.origin.data == other.origin.data:
            return True
        if not self.origin.is_coarse or self.origin.is_private:
            return True
        # Chance is judged by the repeats within each table, and by dealing all rows out anew.
        repeats = sum(len(one.values) - len(np.unique(one.values)) for one in (self, other))
        dealt = np.random.default_rng(0).permutation(np.concatenate([self.values, other.values]))
        first, second = map(_numbered, np.split(dealt, [len(self.keys)]))
        met = np.isin(first, second).sum()
        return bool(shared > 2 + min(2 * repeats, met + 3 * np.sqrt(met)))

    def remember(self, upload: str, file: Path) -> None:
        """`upload` is the id of the one in `file`, which is about to move to its place."""
        stamp = stored.peek(file)["stamp"]
        origin = self.origin.model_copy(update={"id": upload, "stamp": stamp})
        arrays = {"values": self.values, "keys": self.keys, "labels": self.labels}
        with atomic(home() / f"{digest([upload, origin.site, origin.out])[:32]}.rows") as scratch:
            scratch.write_bytes(
                safetensors.numpy.save(arrays, {"origin": origin.model_dump_json()})
            )


def _numbered(values: np.ndarray) -> np.ndarray:
    return values + pd.Series(values).groupby(values).cumcount().to_numpy(np.uint64)


def earlier(now: Origin) -> Iterator[Rows]:
    """The rows of each upload made here that a new one is compared with.

    Sites of two names have rows of their own. But a row's ε is spent under whichever name.
    """
    for path in sorted(home().glob("*.rows")):
        with safe_open(path, "numpy") as file:
            then = Origin(**json.loads(file.metadata()["origin"]))
            is_other = now.site and then.site and now.site.casefold() != then.site.casefold()
            if then.is_private == now.is_private and (now.is_private or not is_other):
                yield Rows(then, *map(file.get_tensor, ("values", "keys", "labels")))
