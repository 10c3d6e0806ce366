"""What the sites of a masked round tell each other, and the secrets that they keep."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, ValidationError

from fclkit._utils.digests import digest
from fclkit._utils.files import atomic
from fclkit._utils.wording import counted, listed
from fclkit.data.names import require_distinct
from fclkit.errors import FclkitError
from fclkit.sites import history, masks, matching
from fclkit.sites.leverage import Shape
from fclkit.sites.model import FEWEST_SITES, MOST_SITES, Contents, Label, Round, Upload, Width

SECRETS = "keys-1"  # the folder; 1 is the format of the files in it
ROOM = 4  # by this factor, other sites' categories and gaps may widen a table
Key = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Offer(Contents):
    kind = "offer"
    format: Literal[1] = 1
    site: str
    batch: str | None
    keys: tuple[Key, ...] = ()  # public: for the round, and for one after a dropout
    width: Width
    labels: Annotated[list[Label], Field(min_length=1)]
    # These tell whether the total can hide a row. With noise it always can, and they are empty.
    rows: int = 0  # distinct ones
    class_rows: dict[str, int] = Field({})  # of each class, but no more than a round may need
    rare_columns: list[str] = Field([])  # the categories and marks of a gap that one row alone has

    @classmethod
    def of(cls, upload: Upload, rows: history.Rows, min_rows: int | None) -> "Offer":
        total = upload.statistics
        fields = upload.description(
            site=upload.site, batch=upload.batch, width=total.width, labels=total.labels.tolist()
        )
        if upload.privacy:
            return cls(**fields)
        distinct = Counter(rows.labels[np.unique(rows.values, return_index=True)[1]].tolist())
        counts = zip(fields["labels"], history.hashes(total.labels).tolist(), strict=True)
        width = total.width * (ROOM if upload.columns else 1)
        needed = max(Shape.of(upload.recipe, width).class_rows_needed, min_rows or 1)
        sizes = zip(upload.columns or [], total.diagonal.tolist(), strict=False)
        return cls(
            rows=distinct.total(),
            class_rows={name: min(distinct[key], needed) for name, key in counts},
            rare_columns=[n for n, size in sizes if size == 1 and matching.is_derived(n, upload)],
            **fields,
        )


def publish(out: Path, offer: Offer) -> None:
    """Give the offer new keys, keep their secrets, and write it."""
    before = _read(out) if out.exists() and (out.is_dir() or out.stat().st_size) else None
    if before and before.site != offer.site:
        raise FclkitError(f"{out} is the offer of the site {before.site!r}. Give another --out.")
    secrets = {masks.public_key(one).hex(): one for one in (masks.new_secret(), masks.new_secret())}
    with atomic(out) as scratch:
        scratch.write_text(offer.but(keys=tuple(secrets)).model_dump_json(indent=1), "utf-8")
        for key, secret in secrets.items():
            with open(
                _place(key), "xb", opener=lambda path, how: os.open(path, how, 0o600)
            ) as file:
                file.write(secret)
    for key in before.keys if before else ():
        _place(key).unlink(missing_ok=True)


@dataclass(frozen=True)
class Agreement:
    """A round as its offers define it. Every site works out the same one from the same offers."""

    folder: Path
    everyone: dict[str, Offer]  # by site, sorted
    without: list[str]  # the sites that dropped out

    @classmethod
    def read(cls, folder: Path, without: Sequence[str] = ()) -> "Agreement":
        paths = [path for path in sorted(folder.glob("*.json")) if not path.name.startswith(".")]
        if len(paths) > MOST_SITES:
            raise FclkitError(f"{folder} has more offers than the limit of {MOST_SITES:,} sites.")
        offers = sorted(map(_read, paths), key=lambda offer: offer.site)
        names = Counter(offer.site for offer in offers)
        keys = Counter(key for offer in offers for key in offer.keys)
        twice = {site for site, count in names.items() if count > 1}
        twice |= {offer.site for offer in offers for key in offer.keys if keys[key] > 1}
        if twice:
            raise FclkitError(
                f"{folder} has an offer more than once, from {listed(sorted(twice))}. "
                "Keep only the newest offer of each site."
            )
        require_distinct(names, str(folder), "names of sites")
        if unknown := sorted(set(without) - names.keys()):
            raise FclkitError(
                f"{folder} has no offer of {listed(unknown)}. --without takes the names of sites "
                "that dropped out, whose offers must stay in the folder."
            )
        agreement = cls(folder, {offer.site: offer for offer in offers}, sorted(set(without)))
        if len(agreement.offers) < FEWEST_SITES:
            raise FclkitError(
                f"A masked round needs at least {FEWEST_SITES} sites, since one of two could "
                f"subtract its own sums from the total, but this one has {len(agreement.offers)}. "
                f"Put the offers of more sites into {folder}, as .json files."
            )
        agreement._require_alike()
        return agreement

    @cached_property
    def offers(self) -> list[Offer]:
        return [offer for site, offer in self.everyone.items() if site not in self.without]

    @cached_property
    def round(self) -> Round:
        sites = {offer.site: offer.batch for offer in self.offers}
        return Round(id=self._id(self.without), sites=sites)

    @property
    def abandoned(self) -> str | None:
        """After a dropout, the id of the round that had all sites."""
        return self._id([]) if self.without else None

    @cached_property
    def labels(self) -> list[str]:
        return sorted({label for offer in self.offers for label in offer.labels})

    @cached_property
    def columns(self) -> list[str] | None:
        return [*dict.fromkeys(name for one in self.offers for name in one.columns or [])] or None

    @property
    def width(self) -> int:
        return len(self.columns or []) or self.offers[0].width

    @property
    def contents(self) -> Contents:
        """What the total's statistics will be statistics of."""
        return Contents(**self.offers[0].description(columns=self.columns))

    def key(self, offer: Offer) -> str:
        return offer.keys[1 if self.without else 0]

    def require_place(self, site: str | None) -> None:
        """Refuse a site that is not in this round, or that has no secret for it."""
        if site not in self.round.sites:
            raise FclkitError(
                f"The site {site!r} is not in this round, which has {listed([*self.round.sites])}. "
                "Give the --site of your offer."
            )
        if not _place(self.key(self.everyone[site])).exists():
            raise self._used(site)

    def secret(self, site: str) -> bytes:
        return _place(self.key(self.everyone[site])).read_bytes()

    def spend_secret(self, site: str | None) -> None:
        """Two uploads under one mask show their difference. Only one process can delete a file."""
        offer = self.everyone[str(site)]
        try:
            _place(self.key(offer)).unlink()
        except FileNotFoundError:
            raise self._used(offer.site) from None
        _place(offer.keys[0]).unlink(missing_ok=True)  # an abandoned round must stay incomplete

    def require_offered(self, now: Offer, data: str) -> None:
        published = self.everyone[now.site].model_dump(exclude={"keys", "class_rows"})
        found = now.model_dump()
        if changed := [name for name, value in published.items() if found[name] != value]:
            raise FclkitError(
                f"{data} differs from the offer of {now.site!r} in: {', '.join(changed)}. Give "
                "`fclkit client` the data and the options that `fclkit offer` had, or make a new "
                "offer and send it to all sites."
            )

    def require_enough_rows(self, min_rows: int | None) -> None:
        """Nobody has the total's rows, so in place of their leverage this judges their number."""
        first = self.offers[0]
        if min_rows == 1 or first.privacy:
            return
        shape, rows = Shape.of(first.recipe, self.width), sum(one.rows for one in self.offers)
        wanted = max(shape.class_rows_needed, min_rows or 1)
        counts = sum((Counter(one.class_rows) for one in self.offers), Counter[str]())
        holders = Counter(name for one in self.offers for name in one.columns or [])
        small = [label for label in self.labels if counts[label] < wanted]
        rare = [name for one in self.offers for name in one.rare_columns if holders[name] == 1]
        if rows < (needed := shape.rows_needed(len(self.labels))):
            cause = (
                f"It has {counted(rows, 'distinct row')}, and needs {needed:,} for "
                f"{counted(self.width, 'feature')} and {counted(len(self.labels), 'class')}"
            )
        elif small:
            cause = f"The offers show fewer than {wanted} rows in the classes {listed(small)}"
            if min_rows:
                cause += " (an offer counts that far only if it was made with this --min-rows)"
        elif rare:
            cause = f"Only one row at all sites has {listed(rare)}"
        else:
            return
        raise FclkitError(
            f"The total of this round is too small to hide a row, so no upload was written. "
            f"{cause}. Bring in more sites or rows, or add --min-rows 1 to send all the same."
        )

    def _id(self, without: list[str]) -> str:
        return digest([[one.model_dump(mode="json") for one in self.everyone.values()], without])

    def _require_alike(self) -> None:
        first, *others = self.offers
        for offer in others:
            name, against = (f"the offer of {one.site!r}" for one in (offer, first))
            matching.require_same_recipe(name, offer, against, first)
            matching.require_same_features(name, offer.features, against, first)
            if offer.columns and first.columns:
                matching.require_same_columns(name, offer, against, first)
            elif offer.columns or first.columns or offer.width != first.width:
                raise FclkitError(
                    f"The features in {name} and {against} differ in number, or have names in only "
                    "one of them. Give every site the same kind of data, with the same columns."
                )
            if offer.privacy != first.privacy:
                raise FclkitError(
                    f"The privacy differs: {name} has {offer.privacy}, but {against} has "
                    f"{first.privacy}. Give every site the same --epsilon and --delta."
                )
        first.recipe.check_size(self.width, len(self.labels))
        require_distinct(self.labels, "the offers")
        for column in first.categories:
            values = matching.values(self.contents, column)
            require_distinct(values, "the offers", f"values of {column!r}")

    def _used(self, site: str) -> FclkitError:
        again = "" if self.without else " If a site dropped out, add --without and its name."
        return FclkitError(
            f"The secret of the offer of {site!r} in {self.folder} has been used, or is on another "
            f"machine. A secret masks one upload only, so send the one that it made.{again} "
            "For any other new round, every site makes a new offer."
        )


def _read(path: Path) -> Offer:
    try:
        offer = Offer.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except (OSError, ValidationError, FclkitError):
        offer = None
    if not offer or len(offer.keys) != 2:
        raise FclkitError(
            f"{path} is not an offer that this fclkit can read. Move it away, or copy it again "
            "from the site that made it with `fclkit offer`."
        )
    return offer


def _place(key: str) -> Path:
    """Of the secret that belongs to a public key."""
    return history.home(SECRETS) / key
