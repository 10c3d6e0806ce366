"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class FclkitError(ValueError):
    """Something that the user can mend. The message names the cause and the mend."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback.
        return [f"{type(self).__name__}: {self}"]


def unknown(what: str, name: object, choices: Iterable[str]) -> FclkitError:
    """The error for a name that is not among `choices`, with the nearest as a suggestion."""
    choices = list(choices)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return FclkitError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}.")
