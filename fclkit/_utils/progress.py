"""Progress and remarks. Both go to standard error, which nbval and pipes leave alone."""

import sys

from tqdm import tqdm


def bar(total: float | None, description: str, unit: str, initial: float = 0) -> tqdm:
    """A progress bar that stays hidden for short work."""
    return tqdm(
        total=total,
        initial=initial,
        desc=description,
        unit=unit,
        unit_scale=unit == "B",
        delay=3,
        mininterval=0.5 if sys.stderr.isatty() else 5,  # heavy output times papermill out
        ncols=100,
    )


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
