"""Words that messages, a run's own tables and the index have in common."""

from collections.abc import Sequence

SOURCES = {"paper": "the paper's", "tuned": "tuned", "ours": "our default", "yours": "yours"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def listing(names: list[str] | tuple[str, ...], most: int = 30) -> str:
    """For a message. The last names stay, as a label column is often there."""
    if len(names) > most:
        names = [*names[: most - 5], f"({len(names) - most:,} more)", *names[-5:]]
    return ", ".join(names)


def listed(values: Sequence[object]) -> str:
    """A few of the user's values, in quotes."""
    return listing([repr(value) for value in values], most=8)


def machine(hardware: str, device: str, threads: int) -> str:
    """What a time was taken on."""
    return f"{hardware}, {counted(threads, 'thread')}" if device == "cpu" else hardware
