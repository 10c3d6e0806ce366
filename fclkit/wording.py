"""Words that messages, a run's own tables and the index have in common."""

SOURCES = {"paper": "the paper's", "tuned": "tuned", "ours": "our default", "yours": "yours"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def machine(hardware: str, device: str, threads: int) -> str:
    """What a time was taken on."""
    return f"{hardware}, {counted(threads, 'thread')}" if device == "cpu" else hardware
