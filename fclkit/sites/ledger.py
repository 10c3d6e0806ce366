"""The uploads in a model, so that each counts once."""

from fclkit._utils.wording import counted
from fclkit.closed_form.arrangement import fingerprint, signature
from fclkit.data.names import require_distinct
from fclkit.errors import FclkitError
from fclkit.sites.model import ROUNDING, Entry, Model, Upload, is_near

BACKBONE_ROUNDING = 1e-5  # how far a backbone's float32 may move a signature


class Ledger:
    def __init__(self, model: Model | None) -> None:
        self.entries = list(model.ledger) if model else []
        self.python_signatures = model.python_signatures if model else []

    def admit(self, name: str, upload: Upload) -> bool:
        """Enter the upload, and say whether its rows are new."""
        entry = _entry(upload)
        rounding = ROUNDING if upload.backbone in ("none", "pixels") else BACKBONE_ROUNDING
        own = self._of_site(entry)
        alike = (one for one in own if one.rows == entry.rows)
        twins = (
            one
            for one in alike
            if one.id == entry.id or is_near(entry.signature, one.signature, rounding)
        )
        twin = next(twins, None)
        namesake = self._namesake(entry)
        if twin:
            # A copy may bring the name, or the signature that format 1 did not have.
            names = {"site": entry.site, "batch": entry.batch}
            filled = twin.but(signature=twin.signature or entry.signature)
            is_free = twin.site is None and not (namesake or twin.round)
            self.entries[self.entries.index(twin)] = filled.but(**names) if is_free else filled
            return False
        if any(is_near(entry.signature, other, rounding) for other in self.python_signatures):
            return False
        if namesake:
            site, batch = min(entry.batches & namesake.batches)
            batch = "without a batch name" if batch is None else f"batch {batch!r}"
            raise FclkitError(
                f"{name} is from site {site!r}, {batch}, and so is {_another(namesake)}. Rows in "
                "both would count twice. Send only the new rows, with --only-new and a new --batch."
            )
        sites = {one.site for one in self.entries if one.site}
        if entry.site and entry.site not in sites:
            where = f"{name} and the other uploads"
            require_distinct([*sites, entry.site], where, "names of sites", known=sites)
        for other in own:
            if (
                other.site
                and (other.site, other.rows) == (entry.site, entry.rows)
                and not (other.signature or other.privacy)
            ):
                raise FclkitError(
                    f"{name} has as many rows as an upload of format 1 from the same site, and may "
                    "have the same ones. Name that upload before it, so that they can be compared."
                )
            if other.ids & {*entry.overlaps} or entry.ids & {*other.overlaps}:
                raise FclkitError(
                    f"{name} has rows that are in {_another(other)} too, and they would count "
                    "twice. Make it again with the same --out and --only-new, or --remove the "
                    "other. If they are other samples that happen to be equal, use --all-new."
                )
        self.entries.append(entry)
        return True

    def strike(self, name: str, upload: Upload) -> None:
        entry = _entry(upload)
        copies = [one for one in self._of_site(entry) if one.id == entry.id]
        if not copies:
            but = ", though another upload with its site and batch is" * bool(self._namesake(entry))
            raise FclkitError(
                f"{name} is not in the model{but}. Give the very file that was added."
            )
        self.entries.remove(max(copies, key=lambda one: one.site == entry.site))

    def _of_site(self, entry: Entry) -> list[Entry]:
        """Two sites with names of their own have rows of their own, even if these are equal."""
        return [one for one in self.entries if entry.site is None or one.site in (None, entry.site)]

    def _namesake(self, entry: Entry) -> Entry | None:
        batches = entry.batches
        return next((one for one in self.entries if one.batches & batches), None)


def _another(entry: Entry) -> str:
    size = "" if entry.privacy else f" ({counted(entry.rows, 'row')})"
    return f"another {'round' if entry.round else 'upload'}{size}"


def _entry(upload: Upload) -> Entry:
    return Entry(
        id=fingerprint(upload.statistics, upload.columns),
        rows=upload.statistics.rows,
        site=upload.site,
        batch=upload.batch,
        signature=None if upload.privacy else signature(upload.statistics, upload.columns),
        overlaps=upload.overlaps,
        round=upload.round,
        privacy=upload.privacy,
    )
